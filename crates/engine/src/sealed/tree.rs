//! The file tree that the program sees: a writable part in memory, laid over the machine's files.
//!
//! As in the sandbox that replays the tests, only `/tmp` and the scratch folder within it can be written.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use libc::{EACCES, ELOOP, ENOENT, ENOTDIR};
use probity_model::{INPUT_NAME, SCRATCH_FOLDER, Target};
use rustc_hash::FxHashMap;

use super::{Answer, Effect, Sealed, Stop, errno};

/// The input's index among the files in memory.
pub const INPUT: usize = 0;
const MOST_LINKS: usize = 40;
/// Each holds a descriptor of the host.
const MOST_HOST_FILES: usize = 256;

#[derive(Clone)]
pub enum Node {
    /// An index into [`Tree::files`].
    File(usize),
    Host(Rc<HostFile>),
    Folder(Rc<Path>),
    Link(Rc<Path>),
    Device(Device),
    /// Standard output (0) or standard error (1).
    Stream(usize),
    /// An index into the pipes of the descriptor table.
    Pipe(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Device {
    Null = 3,
    Zero = 5,
    Full = 7,
    Random = 9,
}

/// A regular file of the machine, open for reading only.
pub struct HostFile {
    pub path: PathBuf,
    pub metadata: Metadata,
    /// `None` if it may not be read.
    pub file: Option<File>,
}

#[derive(Clone)]
pub struct MemoryFile {
    /// `None` for the input, until the program changes it.
    pub contents: Option<Rc<Vec<u8>>>,
    pub mode: u32,
}

#[derive(Clone)]
pub struct Tree {
    pub entries: Rc<BTreeMap<PathBuf, Node>>,
    pub files: Rc<Vec<MemoryFile>>,
    pub working_folder: Rc<Path>,
    pub umask: u32,
}

/// What the host said of each path, and whether a last link was followed. When it is full it is
/// emptied, so a later run may see a change on the host.
#[derive(Default)]
pub struct HostFiles(FxHashMap<(PathBuf, bool), Result<Node, i32>>);

impl Tree {
    pub fn new(target: &Target) -> Self {
        let scratch = Path::new(SCRATCH_FOLDER);
        let mut files = vec![MemoryFile { contents: None, mode: 0o644 }];
        let mut entries = BTreeMap::from([(scratch.into(), Node::Folder(scratch.into()))]);
        for fixture in &target.fixtures {
            let path = normalise(&scratch.join(&fixture.name));
            for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(scratch)) {
                entries.insert(folder.into(), Node::Folder(folder.into()));
            }
            entries.insert(path, Node::File(files.len()));
            files.push(MemoryFile { contents: Some(Rc::new(fixture.contents.clone())), mode: 0o644 });
        }
        if target.input_is_file() {
            entries.insert(scratch.join(INPUT_NAME), Node::File(INPUT));
        }
        Self { entries: Rc::new(entries), files: Rc::new(files), working_folder: scratch.into(), umask: 0o022 }
    }

    /// The entries in memory below a folder, at any depth.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
        let after = (std::ops::Bound::Excluded(folder), std::ops::Bound::Unbounded);
        self.entries.range::<Path, _>(after).take_while(move |(path, _)| path.starts_with(folder))
    }
}

/// Removes `.` and `..` from an absolute path, by its text alone.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// Whether the machine's files at this path are hidden: they are the scratch folder's, or differ from run to run.
pub fn is_hidden(path: &Path) -> bool {
    [SCRATCH_FOLDER, "/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder))
}

impl Sealed {
    /// Whether the program has written, made or removed anything since its start.
    pub fn has_changed_files(&self) -> bool {
        let (now, first) = (&self.state.tree, &self.first_tree);
        !Rc::ptr_eq(&now.entries, &first.entries) || !Rc::ptr_eq(&now.files, &first.files)
    }

    /// The node at an absolute path.
    pub(super) fn look_up(&mut self, path: &Path, follow: bool) -> Answer<Node> {
        let mut path = path.to_path_buf();
        for _ in 0..MOST_LINKS {
            match self.look_up_once(&path, follow)? {
                Node::Link(target) if follow => path = normalise(&path).with_file_name(&*target),
                node => return Ok(node),
            }
        }
        errno(ELOOP)
    }

    fn look_up_once(&mut self, path: &Path, follow: bool) -> Answer<Node> {
        let normal = normalise(path);
        let entries = &self.state.tree.entries;
        if let Some(node) = entries.get(&normal) {
            return Ok(node.clone());
        }
        match normal.ancestors().find_map(|folder| entries.get(folder)) {
            Some(Node::Folder(_)) => errno(ENOENT),
            Some(_) => errno(ENOTDIR),
            None if is_hidden(&normal) => self.special_file(&normal),
            // The host must resolve `..` after its own links, but knows no scratch folder to leave.
            None => self.host_node(if path.starts_with(SCRATCH_FOLDER) { &normal } else { path }, follow),
        }
    }

    fn special_file(&mut self, path: &Path) -> Answer<Node> {
        let parts: Vec<_> = path.iter().skip(1).map(|part| OsStr::to_str(part).unwrap_or_default()).collect();
        let descriptor = |number| self.open_file(number).map(|open| open.node.clone()).or(errno(ENOENT));
        match parts[..] {
            ["dev", "null"] => Ok(Node::Device(Device::Null)),
            ["dev", "zero"] => Ok(Node::Device(Device::Zero)),
            ["dev", "full"] => Ok(Node::Device(Device::Full)),
            ["dev", "random" | "urandom"] => Ok(Node::Device(Device::Random)),
            ["dev", "tty"] => errno(libc::ENXIO),
            ["dev", "stdin"] => descriptor(0),
            ["dev", "stdout"] => descriptor(1),
            ["dev", "stderr"] => descriptor(2),
            ["dev", "fd", number] | ["proc", "self", "fd", number] => descriptor(number.parse().or(errno(ENOENT))?),
            ["proc", "self", "exe"] => Ok(Node::Link(self.program.as_path().into())),
            ["proc", "self", "maps"] => self.new_file(self.describe_mappings().into_bytes(), 0o444),
            ["proc", "self", "environ"] => self.new_file(self.environment.clone(), 0o400),
            ["dev" | "proc" | "sys"] | ["proc", "self"] => Ok(Node::Folder(path.into())),
            _ => errno(ENOENT),
        }
    }

    fn host_node(&mut self, path: &Path, follow: bool) -> Answer<Node> {
        let known = &mut self.host_files.0;
        if known.len() >= MOST_HOST_FILES {
            known.clear();
        }
        let answer = known
            .entry((path.into(), follow))
            .or_insert_with(|| read_host_node(path, follow).map_err(|error| error.raw_os_error().unwrap_or(ENOENT)));
        answer.clone().map_err(Stop::Errno)
    }

    pub(super) fn new_file(&mut self, contents: Vec<u8>, mode: u32) -> Answer<Node> {
        self.charge_output(256 + contents.len() as u64)?;
        let files = Rc::make_mut(&mut self.state.tree.files);
        files.push(MemoryFile { contents: Some(Rc::new(contents)), mode });
        Ok(Node::File(files.len() - 1))
    }

    /// A file's bytes. This is the one way to observe the input.
    pub(super) fn contents(&self, file: usize) -> Answer<&[u8]> {
        match &self.state.tree.files[file].contents {
            Some(contents) => Ok(contents),
            None if self.has_input => Ok(&self.input),
            None => Err(Stop::NeedsInput),
        }
    }

    pub(super) fn is_input(&self, file: usize) -> bool {
        self.state.tree.files[file].contents.is_none()
    }

    pub(super) fn contents_mut(&mut self, file: usize) -> Answer<&mut Vec<u8>> {
        let input = self.is_input(file).then(|| self.contents(file).map(<[u8]>::to_vec)).transpose()?;
        let contents = &mut Rc::make_mut(&mut self.state.tree.files)[file].contents;
        Ok(Rc::make_mut(contents.get_or_insert_with(|| Rc::new(input.unwrap_or_default()))))
    }

    pub(super) fn size_of(&mut self, node: &Node) -> Answer {
        Ok(match node {
            Node::File(file) => {
                let size = self.contents(*file)?.len() as u64;
                if self.is_input(*file) {
                    self.record(Effect::EndOfInput { wanted: 0 });
                }
                size
            }
            Node::Host(host) => host.metadata.len(),
            Node::Link(target) => target.as_os_str().len() as u64,
            Node::Folder(_) => 4096,
            Node::Device(_) | Node::Stream(_) | Node::Pipe(_) => 0,
        })
    }
}

fn read_host_node(path: &Path, follow: bool) -> std::io::Result<Node> {
    let metadata = if follow { path.metadata() } else { path.symlink_metadata() }?;
    if metadata.is_symlink() {
        return Ok(Node::Link(path.read_link()?.into()));
    }
    let real = path.canonicalize()?;
    // Opening a device, a socket or a pipe can have effects, and reading one can block.
    if is_hidden(&real) || !metadata.is_dir() && !metadata.is_file() {
        return Err(std::io::Error::from_raw_os_error(EACCES));
    }
    if metadata.is_dir() {
        return Ok(Node::Folder(real.into()));
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&real).ok();
    Ok(Node::Host(Rc::new(HostFile { path: normalise(path), metadata, file })))
}
