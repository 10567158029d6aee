//! Links the runtimes of C++ and of unwinding statically. Loading them took a third of the start-up time, and probity
//! starts itself again for each sandbox, worker and watched process.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for library in ["stdc++", "gcc_eh"] {
        println!("cargo::rustc-link-lib=static:-bundle={library}");
    }
}
