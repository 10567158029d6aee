//! Links the runtimes of C++ and of unwinding statically. Loading them took a third of the start-up time, and probity
//! starts itself again for each sandbox, worker and watched process.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Some distributions pack the static library apart from g++, which then prints just the bare name.
    let found = Command::new("g++").arg("-print-file-name=libstdc++.a").output();
    if found.is_ok_and(|found| found.stdout.starts_with(b"/")) {
        for library in ["stdc++", "gcc_eh"] {
            println!("cargo::rustc-link-lib=static:-bundle={library}");
        }
    }
}
