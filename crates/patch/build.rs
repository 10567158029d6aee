//! Compiles the runtime that goes inside instrumented programs.

use std::path::PathBuf;
use std::process::Command;

/// No libc, no data, no vector registers, and no address of its own.
const FLAGS: &str = "-Os -Wall -Wextra -ffreestanding -nostdlib -static -fPIE -fvisibility=hidden -mgeneral-regs-only \
    -fno-stack-protector -fno-stack-clash-protection -fcf-protection=none -fno-asynchronous-unwind-tables \
    -fno-jump-tables -fno-strict-aliasing -Wl,--build-id=none -T runtime/flat.ld";

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    let output = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("runtime");
    let sources = ["runtime/entries.S", "runtime/probes.c", "runtime/store.c"];
    let status = Command::new("gcc").args(FLAGS.split_whitespace()).args(sources).arg("-o").arg(output).status();
    assert!(status.expect("building probity needs gcc").success(), "the probe runtime did not compile");
}
