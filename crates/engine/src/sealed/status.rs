//! What files and folders say of themselves.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use libc::*;
use rustc_hash::FxBuildHasher;

use super::clock::START_OF_TIME;
use super::identity::USER_ID;
use super::tree::{Node, is_hidden};
use super::{Answer, Sealed, errno};

const BLOCK_SIZE: u64 = 4096;
const MEMORY_DEVICE: u64 = 0x2a;

struct Status {
    device: u64,
    inode: u64,
    mode: u64,
    size: u64,
    modified: u64,
    /// The minor number of a device whose major is 1.
    minor: Option<u64>,
}

impl Sealed {
    fn status(&mut self, folder: u64, address: u64, flags: i32) -> Answer<Status> {
        let node = self.find(folder, address, flags)?;
        let (mut device, mut modified, mut minor) = (MEMORY_DEVICE, START_OF_TIME, None);
        let (inode, mode) = match &node {
            Node::File(file) => (1000 + *file as u64, S_IFREG | self.state.tree.files[*file].mode),
            Node::Host(host) => {
                (device, modified) = (host.metadata.dev(), host.metadata.mtime() as u64);
                (host.metadata.ino(), host.metadata.mode())
            }
            Node::Folder(path) => (FxBuildHasher.hash_one(path) >> 32, S_IFDIR | 0o755),
            Node::Link(target) => (FxBuildHasher.hash_one(target) >> 33, S_IFLNK | 0o777),
            Node::Device(which) => (*minor.insert(*which as u64), S_IFCHR | 0o666),
            Node::Stream(stream) => (20 + *stream as u64, S_IFIFO | 0o600),
            Node::Pipe(pipe) => ((1 << 32) + *pipe as u64, S_IFIFO | 0o600),
        };
        Ok(Status { device, inode, mode: mode.into(), size: self.size_of(&node)?, modified, minor })
    }

    pub(super) fn stat(&mut self, folder: u64, address: u64, result: u64, flags: i32) -> Answer {
        let Status { device, inode, mode, size, modified, minor } = self.status(folder, address, flags)?;
        let special = minor.map_or(0, |minor| 1 << 8 | minor);
        let blocks = size.next_multiple_of(BLOCK_SIZE) / 512;
        let head = [device, inode, 1, mode | USER_ID << 32, USER_ID, special, size, BLOCK_SIZE, blocks];
        let times = [modified, 0, modified, 0, modified, 0, 0, 0, 0];
        self.put_words(result, [head, times].as_flattened())?;
        Ok(0)
    }

    pub(super) fn statx(&mut self, folder: u64, address: u64, flags: i32, result: u64) -> Answer {
        let Status { device, inode, mode, size, modified, minor } = self.status(folder, address, flags)?;
        let (known, blocks) = (u64::from(STATX_BASIC_STATS), size.next_multiple_of(BLOCK_SIZE) / 512);
        let head = [known | BLOCK_SIZE << 32, 0, 1 | USER_ID << 32, USER_ID | mode << 32, inode, size, blocks, 0];
        let times = [modified, 0, 0, 0, modified, 0, modified, 0];
        let device = u64::from(major(device)) | u64::from(libc::minor(device)) << 32;
        let devices = [minor.map_or(0, |minor| 1 | minor << 32), device, 0, 0, 0, 0, 0, 0];
        self.put_words(result, [head, times, devices, [0; 8]].as_flattened())?;
        Ok(0)
    }

    pub(super) fn file_system(&mut self, result: u64) -> Answer {
        let (many, longest_name) = (1 << 20, 255);
        let kind = TMPFS_MAGIC as u64;
        self.put_words(
            result,
            &[kind, BLOCK_SIZE, many, many, many, many, many, 0, longest_name, BLOCK_SIZE, 0, 0, 0, 0, 0],
        )?;
        Ok(0)
    }

    fn names_in(&mut self, folder: &Path) -> Rc<[OsString]> {
        let mut names = BTreeSet::<OsString>::from([".".into(), "..".into()]);
        let in_memory = self.state.tree.below(folder).filter(|(path, _)| path.parent() == Some(folder));
        names.extend(in_memory.filter_map(|(path, _)| path.file_name().map(Into::into)));
        if !is_hidden(folder) {
            names.extend(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name()));
        }
        self.context.fuel -= 1000 * names.len() as i64;
        names.into_iter().collect()
    }

    /// `getdents64`, in the order of the names.
    pub(super) fn list_folder(&mut self, number: u64, buffer: u64, room: u32) -> Answer {
        let open = self.open_file(number)?.clone();
        let Node::Folder(folder) = &open.node else { return errno(ENOTDIR) };
        self.pass_fence_to_list(folder);
        let names = open.listing.filter(|_| open.offset != 0).unwrap_or_else(|| self.names_in(folder));
        let (mut records, mut next) = (Vec::new(), open.offset);
        for name in names.iter().skip(next as usize) {
            let length = (20 + name.len()).next_multiple_of(8);
            let end = records.len() + length;
            if end > room as usize {
                break;
            }
            next += 1;
            // Any inode but 0, the offset of the next record, this one's length, and its type.
            records.extend([next, next].map(u64::to_le_bytes).as_flattened());
            records.extend((length as u16).to_le_bytes());
            records.push(DT_UNKNOWN);
            records.extend(name.as_bytes());
            records.resize(end, 0);
        }
        self.context.fuel -= records.len() as i64;
        self.put(buffer, &records)?;
        let open = self.open_file_mut(number)?;
        (open.offset, open.listing) = (next, Some(names));
        Ok(records.len() as u64)
    }
}
