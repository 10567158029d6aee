//! Compiles the driver of fuzzing harnesses, and the empty program that hosts it for a library.

use std::path::PathBuf;
use std::process::Command;

const FILES: [(&str, &str); 2] =
    [("libprobity-harness.so", "-shared -fPIC runtime/harness.c -ldl"), ("probity-harness", "runtime/host.c")];

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (name, flags) in FILES {
        let mut gcc = Command::new("gcc");
        gcc.args(["-O2", "-Wall", "-Wextra", "-s", "-o"]).arg(folder.join(name)).args(flags.split(' '));
        assert!(gcc.status().expect("building probity needs gcc").success(), "{name} did not compile");
    }
}
