//! System calls that name files.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use libc::*;
use probity_model::SCRATCH_FOLDER;

use super::tree::{Node, normalise};
use super::{Answer, Sealed, Stop, errno};

/// A folder's descriptor, and the address of a path that may be relative to it.
type At = [u64; 2];

impl Sealed {
    pub(super) fn text(&self, address: u64) -> Answer<&Path> {
        let bytes = self.memory.available(address, PATH_MAX as usize);
        let cause = if bytes.len() == PATH_MAX as usize { ENAMETOOLONG } else { EFAULT };
        Ok(Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(bytes).or(errno(cause))?.to_bytes())))
    }

    fn absolute(&self, folder: u64, address: u64) -> Answer<PathBuf> {
        let path = self.text(address)?;
        if path.as_os_str().is_empty() {
            errno(ENOENT)
        } else if path.iter().any(|part| part.len() > 255) {
            errno(ENAMETOOLONG)
        } else if path.is_absolute() || folder as i32 == AT_FDCWD {
            Ok(self.state.tree.working_folder.join(path))
        } else if let Node::Folder(folder) = &self.open_file(folder)?.node {
            Ok(folder.join(path))
        } else {
            errno(ENOTDIR)
        }
    }

    /// The node that a call with `AT_` flags names.
    pub(super) fn find(&mut self, folder: u64, address: u64, flags: i32) -> Answer<Node> {
        if flags & AT_EMPTY_PATH != 0 && (address == 0 || self.text(address)?.as_os_str().is_empty()) {
            return match folder as i32 {
                AT_FDCWD => Ok(Node::Folder(self.state.tree.working_folder.clone())),
                _ => Ok(self.open_file(folder)?.node.clone()),
            };
        }
        let path = self.absolute(folder, address)?;
        let wants_folder = path.as_os_str().as_bytes().ends_with(b"/");
        let node = self.look_up(&path, wants_folder || flags & AT_SYMLINK_NOFOLLOW == 0)?;
        let is_in_memory = |path: &Path| self.state.tree.entries.contains_key(path);
        match &node {
            Node::File(_) if wants_folder => return errno(ENOTDIR),
            Node::Folder(folder) if is_in_memory(folder) => {}
            Node::Link(_) if is_in_memory(&normalise(&path)) => {}
            Node::Host(host) => self.pass_fence(address, &host.path, false)?,
            Node::Link(_) => self.pass_fence(address, &normalise(&path), false)?,
            Node::Folder(folder) => self.pass_fence(address, folder, true)?,
            Node::File(_) | Node::Device(_) | Node::Stream(_) | Node::Pipe(_) => {}
        }
        Ok(node)
    }

    fn refuse_write<T>(&mut self, path: &Path) -> Answer<T> {
        // Generated arguments can name any number of places, so only the first is told.
        if !self.notes.iter().any(|note| note.ends_with("which is read-only to tests")) {
            self.notes.insert(format!("the program tries to change {path:?}, which is read-only to tests"));
        }
        errno(self.surroundings.refusal)
    }

    /// The path at which a new entry may be made.
    fn place_for(&mut self, [folder, address]: At) -> Answer<PathBuf> {
        let path = normalise(&self.absolute(folder, address)?);
        let parent = path.parent().unwrap_or(&path);
        let anywhere = self.surroundings.creates_anywhere;
        let is_open = |folder: &Path| folder == Path::new("/tmp") || anywhere && !super::tree::is_hidden(folder);
        match self.look_up(parent, true)? {
            Node::Folder(parent) if is_open(&parent) || self.state.tree.entries.contains_key(&*parent) => {
                Ok(parent.join(path.file_name().unwrap_or_default()))
            }
            Node::Folder(_) => self.refuse_write(&path),
            _ => errno(ENOTDIR),
        }
    }

    fn create(&mut self, at: At, make: impl FnOnce(&Path) -> Node) -> Answer {
        if self.find(at[0], at[1], AT_SYMLINK_NOFOLLOW).is_ok() {
            return errno(EEXIST);
        }
        let path = self.place_for(at)?;
        self.charge_output(path.as_os_str().len() as u64)?;
        let node = make(&path);
        Rc::make_mut(&mut self.state.tree.entries).insert(path, node);
        Ok(0)
    }

    /// The path of an entry that may be removed or renamed.
    fn own_entry(&mut self, [folder, address]: At) -> Answer<(PathBuf, Node)> {
        let node = self.find(folder, address, AT_SYMLINK_NOFOLLOW)?;
        let path = normalise(&self.absolute(folder, address)?);
        if path == Path::new(SCRATCH_FOLDER) {
            errno(EBUSY)
        } else if self.state.tree.entries.contains_key(&path) {
            Ok((path, node))
        } else {
            self.refuse_write(&path)
        }
    }

    pub(super) fn open(&mut self, folder: u64, address: u64, flags: i32, mode: u32) -> Answer {
        if flags & O_TMPFILE == O_TMPFILE {
            return self.open_nameless(flags & !O_TMPFILE);
        }
        let writes = flags & O_ACCMODE != O_RDONLY;
        let node = match self.find(folder, address, if flags & O_NOFOLLOW != 0 { AT_SYMLINK_NOFOLLOW } else { 0 }) {
            Err(Stop::Errno(ENOENT)) if flags & O_CREAT != 0 => {
                let file = self.new_file(Vec::new(), mode & 0o7777 & !self.state.tree.umask)?;
                self.create([folder, address], |_| file.clone())?;
                file
            }
            Ok(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return errno(EEXIST),
            found => found?,
        };
        match &node {
            Node::Folder(_) if writes => return errno(EISDIR),
            Node::Folder(_) => {}
            _ if flags & O_DIRECTORY != 0 => return errno(ENOTDIR),
            _ if flags & O_PATH != 0 => {}
            Node::Link(_) => return errno(ELOOP),
            Node::Host(host) if writes => return self.refuse_write(&host.path),
            Node::Host(host) if host.file.is_none() => return errno(EACCES),
            Node::File(file) if flags & O_TRUNC != 0 => self.contents_mut(*file)?.clear(),
            _ => {}
        }
        self.add_descriptor(node, flags)
    }

    pub(super) fn open_nameless(&mut self, flags: i32) -> Answer {
        let file = self.new_file(Vec::new(), 0o600)?;
        self.add_descriptor(file, flags)
    }

    pub(super) fn access(&mut self, folder: u64, address: u64, wanted: i32) -> Answer {
        let mode = match self.find(folder, address, 0)? {
            Node::File(file) => self.state.tree.files[file].mode,
            Node::Folder(path) if path.starts_with("/tmp") => 0o700,
            Node::Host(_) | Node::Folder(_) if wanted & W_OK != 0 => return errno(self.surroundings.refusal),
            Node::Host(host) if host.file.is_none() => 0,
            Node::Host(host) => host.metadata.mode(),
            Node::Folder(_) => 0o500,
            _ => 0o600,
        };
        if wanted as u32 & !(mode >> 6) & 7 == 0 { Ok(0) } else { errno(EACCES) }
    }

    pub(super) fn read_link(&mut self, folder: u64, address: u64, buffer: u64, size: u64) -> Answer {
        let Node::Link(target) = self.find(folder, address, AT_SYMLINK_NOFOLLOW)? else { return errno(EINVAL) };
        let target = target.as_os_str().as_bytes();
        let length = target.len().min(size as usize);
        self.put(buffer, &target[..length])?;
        Ok(length as u64)
    }

    pub(super) fn working_folder(&mut self, buffer: u64, size: u64) -> Answer {
        let text = [self.state.tree.working_folder.as_os_str().as_bytes(), b"\0"].concat();
        if text.len() as u64 > size {
            return errno(ERANGE);
        }
        self.put(buffer, &text)?;
        Ok(text.len() as u64)
    }

    pub(super) fn change_folder(&mut self, node: &Node) -> Answer {
        let Node::Folder(path) = node else { return errno(ENOTDIR) };
        self.state.tree.working_folder = path.clone();
        Ok(0)
    }

    pub(super) fn make_folder(&mut self, folder: u64, address: u64) -> Answer {
        self.create([folder, address], |path| Node::Folder(path.into()))
    }

    pub(super) fn symbolic_link(&mut self, target: u64, folder: u64, address: u64) -> Answer {
        let link = Node::Link(self.text(target)?.into());
        self.create([folder, address], |_| link)
    }

    pub(super) fn link(&mut self, from: At, to: At) -> Answer {
        match self.find(from[0], from[1], AT_SYMLINK_NOFOLLOW)? {
            node @ (Node::File(_) | Node::Link(_)) => self.create(to, |_| node),
            Node::Folder(_) => errno(EPERM),
            _ => errno(EXDEV),
        }
    }

    pub(super) fn remove(&mut self, folder: u64, address: u64, wants_folder: bool) -> Answer {
        let (path, node) = self.own_entry([folder, address])?;
        self.check_removable(&path, &node, wants_folder)?;
        Rc::make_mut(&mut self.state.tree.entries).remove(&path);
        Ok(0)
    }

    fn check_removable(&self, path: &Path, node: &Node, wants_folder: bool) -> Answer {
        match (matches!(node, Node::Folder(_)), wants_folder) {
            (true, false) => errno(EISDIR),
            (false, true) => errno(ENOTDIR),
            _ if self.state.tree.below(path).next().is_some() => errno(ENOTEMPTY),
            _ => Ok(0),
        }
    }

    pub(super) fn rename(&mut self, from: At, to: At, flags: u32) -> Answer {
        let (from, node) = self.own_entry(from)?;
        let to = self.place_for(to)?;
        match self.state.tree.entries.get(&to) {
            Some(_) if flags & RENAME_NOREPLACE != 0 => return errno(EEXIST),
            _ if to == from => return Ok(0),
            _ if to.starts_with(&from) || flags & !RENAME_NOREPLACE != 0 => return errno(EINVAL),
            Some(old) => self.check_removable(&to, old, matches!(node, Node::Folder(_)))?,
            None => 0,
        };
        let entries = Rc::make_mut(&mut self.state.tree.entries);
        let moved: Vec<_> = entries.keys().filter(|path| path.starts_with(&from)).cloned().collect();
        for old in moved {
            let new: PathBuf = to.iter().chain(old.iter().skip(from.iter().count())).collect();
            let node = entries.remove(&old).filter(|node| !matches!(node, Node::Folder(_)));
            entries.insert(new.clone(), node.unwrap_or_else(|| Node::Folder(new.into())));
        }
        Ok(0)
    }

    /// Owners and times are fixed, so of all the attributes only the mode is kept.
    pub(super) fn change_attributes(&mut self, folder: u64, address: u64, mode: Option<u64>) -> Answer {
        match (self.find(folder, address, AT_EMPTY_PATH)?, mode) {
            (Node::Host(host), _) => return self.refuse_write(&host.path),
            (Node::File(file), Some(mode)) => {
                Rc::make_mut(&mut self.state.tree.files)[file].mode = mode as u32 & 0o7777
            }
            _ => {}
        }
        Ok(0)
    }
}
