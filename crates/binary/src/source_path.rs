//! The paths of source files, and which of them belong to the toolchain.

/// Removes `.` and `..`, so that one file has one name whichever folder it was compiled from.
pub fn normalise(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." && parts.last().is_some_and(|&last| last != "..") {
            parts.pop();
        } else {
            parts.push(part);
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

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
