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
        let encoded = Vec::from_iter([verb].into_iter().chain(name.bytes().map(|byte| byte + 1)));
        project.write(&format!("seeds/{}", verb as char), encoded);
    }
    let command = format!("gen --max-runs 5 --jobs 1 --inputs seeds -- ./prog {home}given");
    project.probity(&command).exits(0).says("names a file of this machine");
    let expected = expected(&project);
    assert!(["own rules", "given file", "| /* "].iter().all(|text| expected.contains(text)), "{expected}");
    assert!(!expected.contains("secret") && !expected.contains("key"), "{expected}");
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
