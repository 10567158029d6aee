//! Paths with spaces and bytes that are not UTF-8, and a checkout whose line endings git has converted.

use crate::project::{COMMANDS, Project};

#[test]
fn every_name_may_hold_a_space_and_any_byte() {
    let project = Project::new(COMMANDS, "");
    let script = r#"
        set -ex
        n=$(printf 'a b\351')
        mkdir "$n" && mv prog.c "$n/$n.c" && cd "$n" && gcc -w -g "$n.c" -o "$n" && cp "$n" "$n.new" && echo >"$n.txt"
        probity gen --max-runs 200 --jobs 1 --file "$n.txt" --against "./$n.new" -o "$n.suite" -- "./$n"
        probity merge "$n.suite" -o "$n.merged"
        probity test "$n.merged" --program "$n.new" --junit "$n.xml"
        probity export "$n.suite" -o "$n.export"
        "./$n.export/run.sh"
        probity report "$n.suite" --format drcov -o "$n.drcov"
        probity report "$n.suite" -o "$n.html"
        grep -q 'no digit.*stderr' "$n.html"
        probity report "$n.suite" -o "$n.info"
        test -f "$(LC_ALL=C sed -n 's/^SF://p' "$n.info")"
        probity trace -o "$n.trace" --function main -- "./$n" </dev/null || test $? = 1
        probity trace --show "$n.trace" | grep -q 'char line.32.'"#;
    project.shell(script).exits(0);
}

#[test]
fn an_export_runs_after_git_has_converted_line_endings() {
    let project = Project::new(COMMANDS, "");
    project.probity("gen --max-runs 200 --jobs 1 -- ./prog").exits(0);
    project.probity("export -o export").exits(0);
    let git = "git -c core.autocrlf=true -c core.safecrlf=false";
    project
        .shell(&format!("{git} init -q && {git} add export prog && {git} checkout-index -a --prefix=copy/"))
        .exits(0);
    project.shell("copy/export/run.sh").exits(0).says("ok 1");
}
