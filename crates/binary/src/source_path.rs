//! The paths of source files, and which of them belong to the toolchain.

pub use probity_coverage::normalise;

/// Whether the file is part of a compiler or of a language's standard library.
pub fn is_toolchain(path: &str) -> bool {
    const FOLDERS: [&str; 4] = ["/include/c++/", "/lib/gcc/", "/lib/clang/", "/lib/rustlib/"];
    path.starts_with("/rustc/")
        || path.starts_with("/rust/deps/")
        || FOLDERS.iter().any(|folder| path.contains(folder))
        || is_installed_header(path) && path.contains("/bits/")
}

/// Such a header is the system's where it only lends inline code, but it can also be a whole library under test.
pub fn is_installed_header(path: &str) -> bool {
    path.starts_with("/usr/include/")
}
