//! A suite passes on another machine, and tells nothing about this one.

use crate::project::Project;

fn expected(project: &Project) -> String {
    String::from_utf8_lossy(&Vec::from_iter(project.files("probity-suite/expected").into_values().flatten())).into()
}

#[test]
fn a_case_that_names_a_file_of_the_machine_makes_no_test() {
    let source = r#"#include <stdio.h>
        #include <sys/stat.h>
        int main(void) {
            char name[200] = "", line[50] = "", root[] = "/";
            struct stat found;
            fgets(name, sizeof name, stdin);
            if (name[0] == '/' && !name[1]) puts("slash");
            stat(root, &found);
            FILE *file = fopen(name + 1, "r");
            if (name[0] == '<' && file && fgets(line, sizeof line, file)) puts(line);
        }"#;
    let project = Project::new(source, "");
    project.write("private", "secret");
    project.write("seeds/a", "");
    project.write("seeds/b", "/");
    project.write("seeds/c", format!("<{}", project.path("private").display()));
    project.probity("gen --max-runs 3 --jobs 1 --inputs seeds -- ./prog").exits(0).says("names a file of this machine");
    // The program asks for `/` by itself, so an input may hold that.
    assert!(expected(&project).contains("slash") && !expected(&project).contains("secret"));

    project.write("seeds/c", "<private");
    std::fs::remove_dir_all(project.path("probity-suite")).unwrap();
    project.probity("gen --max-runs 3 --jobs 1 --inputs seeds --file private -- ./prog").exits(0);
    assert!(expected(&project).contains("secret"));
}

#[test]
fn a_name_in_a_mapped_input_is_no_constant_of_the_program() {
    let source = r#"#include <fcntl.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(int argc, char **argv) {
            char line[50];
            int input = open(argv[1], O_RDONLY), size = lseek(input, 0, SEEK_END);
            if (!size) return puts("empty"), 0;
            FILE *file = fopen(mmap(0, size, PROT_READ, MAP_PRIVATE, input, 0), "r");
            if (file && fgets(line, sizeof line, file)) puts(line);
        }"#;
    let project = Project::new(source, "");
    project.write("private", "secret");
    project.write("seeds/a", "");
    project.write("seeds/b", project.path("private").display().to_string());
    let generated = project.probity("gen --max-runs 3 --jobs 1 --inputs seeds -- ./prog @@");
    generated.exits(0).says("names a file of this machine");
    assert!(expected(&project).contains("empty") && !expected(&project).contains("secret"));
}

#[test]
fn a_name_that_the_program_adds_to_is_noticed_and_its_crash_still_counts() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <sys/stat.h>
        int main(void) {
            char name[200] = "", path[210], line[50] = "";
            struct stat found;
            fgets(name, sizeof name, stdin);
            if (name[1] == '/' && !stat("/", &found)) puts("division");
            sprintf(path, "./%s.txt", name);
            FILE *file = fopen(path, "r");
            if (file && fgets(line, sizeof line, file) && line[0] == '!') abort();
            puts(line);
        }"#;
    let project = Project::new(source, "");
    for (name, text) in [("private", "secret"), ("deadly", "!")] {
        project.write(&format!("{name}.txt"), text);
        project.write(&format!("seeds/{name}"), format!("../..{}", project.path(name).display()));
    }
    project.write("seeds/a", "6/0");
    project.probity("gen --max-runs 3 --jobs 1 --inputs seeds -- ./prog").exits(1).says(" 1 defect ");
    assert!(expected(&project).contains("division") && !expected(&project).contains("secret"));
}

#[test]
fn what_depends_on_speed_the_user_or_the_kind_of_sandbox_is_unchecked() {
    let source = r#"#include <stdio.h>
        #include <time.h>
        #include <unistd.h>
        int main(void) {
            time_t start = time(0);
            int user = getuid();
            printf("read %d\n", getchar());
            printf("took %ld s\n", (long)(time(0) - start));
            printf("user %d\n", user);
            if (time(0) > start + 1) fputs("still working\n", stderr);
            fputs("done\n", stderr);
            if (!fopen("/probity-may-not-write", "w")) printf("refused: %m\n");
        }"#;
    let project = Project::new(source, "");
    project.probity("gen --max-runs 1 --jobs 1 -- ./prog").exits(0);
    let expected = expected(&project);
    assert!(expected.contains("| read -1\n") && expected.ends_with("stderr\n| done\n"), "{expected}");
    assert_eq!(expected.matches("? line").count(), 3, "{expected}");
}

#[test]
fn a_name_that_the_program_decodes_makes_no_test_but_its_own_files_do() {
    let source = r#"#include <dirent.h>
        #include <stdio.h>
        #include <string.h>
        #define show(folder, name) { \
            char path[400], line[50]; \
            sprintf(path, "%s%s", folder, name); \
            FILE *file = fopen(path, "r"); \
            if (file && fgets(line, sizeof line, file)) puts(line); \
        }
        int main(int argc, char **argv) {
            char name[200] = "";
            int verb = getchar();
            for (int at = 0, c; at < 199 && (c = getchar()) >= 0; at++) name[at] = c - 1;
            DIR *folder = verb == 'l' ? opendir(name) : 0;
            for (struct dirent *entry; folder && (entry = readdir(folder));) puts(entry->d_name);
            if (verb == 's') show(name, "");
            if (verb == 'o') show(HOME, "/rules.txt");
            if (verb == 'g') show(argv[1], name);
            if (verb == 'i') show("/usr/include/", name);
        }"#;
    let project = Project::new("int main(void) {}", "");
    let home = project.path("").display().to_string();
    project.build(source, &format!("-DHOME=\"{}\"", home.trim_end_matches('/')));
    for (name, text) in [("private/key", "secret"), ("rules.txt", "own rules"), ("given/a", "given file")] {
        project.write(name, text);
    }
    let [key, private] = ["private/key", "private"].map(|name| format!("{home}{name}"));
    for (verb, name) in [(b's', &*key), (b'l', &private), (b'o', ""), (b'g', "/a"), (b'i', "stdio.h")] {
        write_encoded(&project, &char::from(verb).to_string(), verb, name);
    }
    let command = format!("gen --max-runs 5 --jobs 1 --inputs seeds -- ./prog {home}given");
    project.probity(&command).exits(0).says("names a file of this machine");
    let expected = expected(&project);
    assert!(["own rules", "given file", "| /* "].iter().all(|text| expected.contains(text)), "{expected}");
    assert!(!expected.contains("secret") && !expected.contains("key"), "{expected}");
}

/// Adds a seed for a program that reads a verb, and then a name in which each byte is one too high.
fn write_encoded(project: &Project, seed: &str, verb: u8, name: &str) {
    let encoded = Vec::from_iter([verb].into_iter().chain(name.bytes().map(|byte| byte + 1)));
    project.write(&format!("seeds/{seed}"), encoded);
}

#[test]
fn a_name_from_a_constant_folder_and_a_format_makes_a_test_and_a_hang_counts_behind_any_file() {
    let source = r#"#include <stdio.h>
        #include <string.h>
        int main(void) {
            char name[200] = "", path[400] = "", line[50] = "";
            int verb = getchar();
            for (int at = 0, c; at < 199 && (c = getchar()) >= 0; at++) name[at] = c - 1;
            if (verb == 'l') sprintf(path, "%s/level%c.txt", HOME "/data", *name);
            if (verb == 'm') sprintf(path, HOME "/words/%s/menu.po", name);
            if (verb == 'n') sprintf(path, "%s%s%s%s", HOME "/data", "/tile", name, ".map");
            if (verb == 'a') sprintf(path, "%s/%s", HOME "/data", name);
            if (verb == 's') strcpy(path, name);
            FILE *file = fopen(path, "r");
            if (file && fgets(line, sizeof line, file)) while (*line == '!');
            if (verb == 'l' && *line) printf("level %s\n", line);
            else if (verb == 'm' && *line) printf("menu %s\n", line);
            else if (verb == 'n' && *line) printf("tile %s\n", line);
            else if (verb == 'a' && *line) printf("any %s\n", line);
            else if (verb == 's' && *line) printf("some %s\n", line);
        }"#;
    let project = Project::new("int main(void) {}", "");
    let home = project.path("").display().to_string();
    project.build(source, &format!("-DHOME=\"{}\"", home.trim_end_matches('/')));
    let cases = [
        (b'l', "b", "data/levelb.txt", "own"),
        (b'm', "fr", "words/fr/menu.po", "own"),
        (b'n', "12", "data/tile12.map", "own"),
        (b'a', "diary.txt", "data/diary.txt", "secret"),
        (b'a', "7391", "data/7391", "secret"),
        (b's', &format!("{home}other/levelb.txt"), "other/levelb.txt", "secret"),
        (b's', &format!("{home}data/levelc.txt"), "data/levelc.txt", "secret"),
        (b's', &format!("{home}endless"), "endless", "! secret"),
    ];
    for (index, (verb, name, file, text)) in cases.into_iter().enumerate() {
        project.write(file, text);
        write_encoded(&project, &index.to_string(), verb, name);
    }
    project.shell("chmod -R a+rX data words other && chmod 600 data/levelc.txt").exits(0);
    let generated = project.probity("gen --max-runs 9 --jobs 1 --timeout 0.2 --inputs seeds -- ./prog");
    generated.exits(1).says(" 1 defect ").says("--env NAME=FOLDER");
    assert_eq!(project.defects()[0]["kind"], "hang");
    let expected = expected(&project);
    assert!(["level own", "menu own", "tile own"].iter().all(|text| expected.contains(text)), "{expected}");
    project.shell("grep -r secret probity-suite").exits(1);
}

#[test]
fn a_module_that_a_script_mentions_makes_a_test_but_its_neighbours_do_not() {
    let interpreter = r#"#include <stdio.h>
        #include <string.h>
        #define show(path) (file = fopen(path, "r")) && fgets(line, sizeof line, file) && puts(line)
        int main(int argc, char **argv) {
            char name[200] = "", line[50];
            FILE *file;
            int verb = getchar();
            for (int at = 0, c; at < 199 && (c = getchar()) >= 0; at++) name[at] = c - 1;
            if (verb == 'a' && show(name)) {
                strcpy(strrchr(name, '/'), line + 5);
                if (show(name)) return 1;
            }
            if (verb == 'b' && show(name)) return 2;
        }"#;
    let project = Project::new(interpreter, "");
    let app = project.path("app").display().to_string();
    project.write("app/tool.py", "import helper, notes");
    project.write("app/helper.py", "load /inner/__init__.py");
    project.write("app/inner/__init__.py", "inner module");
    write_encoded(&project, "a", b'a', &format!("{app}/helper.py"));
    for (seed, file) in [("b", "app/passwords.py"), ("c", "app/notes.txt"), ("d", "other/helper.py")] {
        project.write(file, "secret");
        write_encoded(&project, seed, b'b', &project.path(file).display().to_string());
    }
    project.shell("chmod -R a+rX app other").exits(0);
    project.probity(&format!("gen --max-runs 5 --jobs 1 --inputs seeds -- ./prog {app}/tool.py")).exits(0);
    let expected = expected(&project);
    assert!(expected.contains("inner module") && !expected.contains("secret"), "{expected}");
}

#[test]
fn a_status_that_depends_on_the_kind_of_sandbox_is_unchecked_but_not_one_of_a_deadline() {
    let source = r#"#include <errno.h>
        #include <stdio.h>
        #include <time.h>
        int main(void) {
            time_t start = time(0);
            if (getchar() == 'w') return fopen("/probity-may-not-write", "w") ? 0 : errno;
            return time(0) > start + 1 ? 9 : 7;
        }"#;
    let project = Project::new(source, "");
    project.write("seeds/a", "w");
    project.write("seeds/b", "r");
    project.probity("gen --max-runs 2 --jobs 1 --inputs seeds -- ./prog").exits(0);
    let expected = expected(&project);
    assert!(expected.contains("status unchecked") && expected.contains("status 7"), "{expected}");
}

#[test]
fn a_file_that_a_child_process_would_read_makes_no_test() {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        int main(void) {
            char line[300] = "";
            fgets(line, sizeof line, stdin);
            if (strncmp(line, "cat /", 5) == 0 && strlen(line) > 20) puts("a file"), system(line);
            else if (strcmp(line, "echo harmless") == 0) puts("a word"), system(line);
        }"#;
    let project = Project::new(source, "");
    project.write("diary-of-the-user", "secret");
    project.write("seeds/a", format!("cat {}", project.path("diary-of-the-user").display()));
    project.write("seeds/b", "echo harmless");
    project.probity("gen --max-runs 2 --jobs 1 --inputs seeds -- ./prog").exits(0).says("diary-of-the-user");
    let expected = expected(&project);
    assert!(
        expected.contains("| harmless") && !expected.contains("| secret") && !expected.contains("\\ secret"),
        "{expected}"
    );
}
