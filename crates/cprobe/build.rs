//! Compiles the part of the runtime that is the same in every unit, so that the user's compiler need not.

use std::env::var_os;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    let mut gcc = Command::new("gcc");
    gcc.args(["runtime/attach.c", "-Os", "-Wall", "-Wextra", "-Wl,-T,runtime/attach.ld,--build-id=none"]);
    // It runs at any address, and before any library is ready.
    gcc.args(["-fPIE", "-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-mgeneral-regs-only", "-o"]);
    gcc.arg(var_os("OUT_DIR").map(|folder| std::path::Path::new(&folder).join("attach")).expect("cargo sets OUT_DIR"));
    assert!(gcc.status().expect("building probity needs gcc").success(), "runtime/attach.c did not compile");
}
