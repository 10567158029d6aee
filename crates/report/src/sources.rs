//! Finds the source files again when a suite was made in another checkout, as it is for a suite in CI.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use probity_coverage::restore_path;

/// The extensions of files that are shown wherever they lie, as the sources of a build in another folder are.
const CODE: &str = "c h cc cpp cxx c++ hh hpp hxx h++ inl ipp tcc inc rs go s y yy l ll";

/// Where the source files are now.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    root: PathBuf,
    /// The folder that `root` was when the program was compiled.
    old_root: Option<PathBuf>,
    /// More folders whose files may be shown, with links resolved.
    embedded: Vec<PathBuf>,
}

impl Sources {
    /// `root` is the project's folder, with links resolved, and `files` are paths as the compiler recorded them.
    ///
    /// The old root is the folder from which most of the lost files are found again below the new one. There is none if
    /// any file is in its place below `root`. One that is in its place elsewhere is lost only if the user named `root`.
    pub fn new<'a>(root: PathBuf, is_named: bool, files: impl IntoIterator<Item = &'a str>) -> Self {
        let mut votes = BTreeMap::<&Path, usize>::new();
        for file in files.into_iter().map(Path::new) {
            match restore_path(file).canonicalize() {
                Ok(real) if real.starts_with(&root) && (file.is_absolute() || !is_named) => {
                    return Self { root, ..Self::default() };
                }
                Ok(_) if !is_named => continue,
                _ => {}
            }
            let leads_there =
                |old: &&Path| file.strip_prefix(old).is_ok_and(|rest| restore_path(root.join(rest)).is_file());
            file.ancestors().skip(1).filter(leads_there).for_each(|old| *votes.entry(old).or_default() += 1);
        }
        let old_root = votes.into_iter().min_by_key(|&(_, votes)| Reverse(votes)).map(|(old, _)| old.into());
        Self { root, old_root, ..Self::default() }
    }

    /// Lets the files below this folder be read too. Its links must be resolved.
    pub fn embed(&mut self, folder: PathBuf) {
        self.embedded.push(folder);
    }

    /// The project's folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The file's path on this machine, or the recorded one if it is nowhere.
    pub fn locate(&self, file: &str) -> PathBuf {
        let rest = self.old_root.as_ref().and_then(|old| Path::new(file).strip_prefix(old).ok());
        let moved = rest.map(|rest| restore_path(self.root.join(rest))).filter(|moved| moved.is_file());
        moved.unwrap_or_else(|| restore_path(file))
    }

    /// The file's path from the root; a whole path if it lies elsewhere.
    pub fn relative(&self, file: &str) -> String {
        let path = self.locate(file);
        let real = path.canonicalize().unwrap_or_default();
        let inside = path.strip_prefix(&self.root).or_else(|_| real.strip_prefix(&self.root));
        inside.unwrap_or(&path).to_string_lossy().into()
    }

    /// Whether the file is there, but may not be shown. Someone else's suite can name any file, such as a key, or the
    /// token in `.git/config`.
    pub fn is_withheld(&self, file: &str) -> bool {
        self.locate(file).canonicalize().is_ok_and(|real| !self.may_show(&real))
    }

    fn may_show(&self, real: &Path) -> bool {
        let is_visible = |rest: &Path| !rest.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_code =
            real.extension().is_some_and(|found| CODE.split(' ').any(|known| found.eq_ignore_ascii_case(known)));
        is_code
            || self.embedded.iter().chain([&self.root]).any(|folder| real.strip_prefix(folder).is_ok_and(is_visible))
    }

    /// The file's contents, unless it is withheld.
    pub fn read(&self, file: &str) -> Option<Vec<u8>> {
        let path = self.locate(file).canonicalize().ok().filter(|real| self.may_show(real))?;
        probity_base::read_source(&path)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn files_are_found_in_another_checkout_but_not_mistaken_for_namesakes() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("src")).unwrap();
        ["util.c", "src/util.c", "src/main.c"].iter().for_each(|name| fs::write(root.join(name), "").unwrap());

        let moved = Sources::new(root.clone(), false, ["/gone/app/src/util.c", "/gone/app/src/main.c"]);
        assert_eq!(moved.relative("/gone/app/src/util.c"), "src/util.c");
        let own = root.join("src/main.c");
        let in_place = Sources::new(root, false, ["/gone/library/util.c", own.to_str().unwrap()]);
        assert_eq!(in_place.relative("/gone/library/util.c"), "/gone/library/util.c");
    }
}
