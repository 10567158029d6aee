//! The table of file descriptors.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::rc::Rc;

use libc::*;
use probity_model::Target;

use super::polling::Interest;
use super::tree::{Device, INPUT, Node};
use super::{Answer, Sealed, errno};

pub const MOST_DESCRIPTORS: usize = 1024;

/// What `open` makes, and duplicated descriptors share.
#[derive(Clone)]
pub struct OpenFile {
    pub node: Node,
    pub offset: u64,
    pub flags: i32,
    /// A folder's names as they were when its listing began, so that a change to it moves none of them.
    pub listing: Option<Rc<[OsString]>>,
}

impl OpenFile {
    fn new(node: Node, flags: i32) -> Self {
        Self { node, offset: 0, flags, listing: None }
    }

    pub fn can_read(&self) -> bool {
        self.flags & O_ACCMODE != O_WRONLY
    }

    pub fn can_write(&self) -> bool {
        self.flags & O_ACCMODE != O_RDONLY
    }
}

#[derive(Clone, Copy)]
struct Descriptor {
    open: usize,
    close_on_exec: bool,
}

#[derive(Clone)]
pub struct Descriptors {
    table: Vec<Option<Descriptor>>,
    open: Vec<Option<OpenFile>>,
    pub pipes: Vec<VecDeque<u8>>,
    /// By an `epoll` descriptor and one that it watches.
    pub watched: BTreeMap<[u32; 2], Interest>,
}

impl Descriptors {
    pub fn new(target: &Target) -> Self {
        let stdin = if target.input_is_file() { Node::Device(Device::Null) } else { Node::File(INPUT) };
        let standard = [(stdin, O_RDONLY), (Node::Stream(0), O_WRONLY), (Node::Stream(1), O_WRONLY)];
        Self {
            table: (0..3).map(|open| Some(Descriptor { open, close_on_exec: false })).collect(),
            open: standard.into_iter().map(|(node, flags)| Some(OpenFile::new(node, flags))).collect(),
            pipes: Vec::new(),
            watched: BTreeMap::new(),
        }
    }

    /// Whether the pipe has an open end that is accepted.
    pub fn has_end(&self, pipe: usize, accept: fn(&OpenFile) -> bool) -> bool {
        self.open.iter().flatten().any(|open| matches!(open.node, Node::Pipe(other) if other == pipe) && accept(open))
    }

    fn get(&self, number: u64) -> Answer<Descriptor> {
        self.table.get(number as u32 as usize).copied().flatten().map_or(errno(EBADF), Ok)
    }

    fn lowest_free(&self, least: usize) -> Answer<usize> {
        let free = (least..MOST_DESCRIPTORS).find(|&number| self.table.get(number).is_none_or(Option::is_none));
        free.map_or(errno(EMFILE), Ok)
    }

    fn set(&mut self, number: usize, descriptor: Option<Descriptor>) -> u64 {
        if let Some(old) = put(&mut self.table, number, descriptor)
            && descriptor.is_none_or(|new| new.open != old.open)
        {
            self.watched.retain(|pair, _| !pair.contains(&(number as u32)));
            if self.table.iter().flatten().all(|other| other.open != old.open) {
                self.open[old.open] = None;
            }
        }
        number as u64
    }
}

fn put<T>(slots: &mut Vec<Option<T>>, index: usize, value: Option<T>) -> Option<T> {
    if index >= slots.len() {
        slots.resize_with(index + 1, || None);
    }
    std::mem::replace(&mut slots[index], value)
}

impl Sealed {
    pub(super) fn open_file(&self, number: u64) -> Answer<&OpenFile> {
        let descriptors = &self.state.descriptors;
        descriptors.open[descriptors.get(number)?.open].as_ref().map_or(errno(EBADF), Ok)
    }

    pub(super) fn open_file_mut(&mut self, number: u64) -> Answer<&mut OpenFile> {
        let index = self.state.descriptors.get(number)?.open;
        self.state.descriptors.open[index].as_mut().map_or(errno(EBADF), Ok)
    }

    pub(super) fn add_descriptor(&mut self, node: Node, flags: i32) -> Answer {
        let descriptors = &mut self.state.descriptors;
        let number = descriptors.lowest_free(0)?;
        let open = descriptors.open.iter().position(Option::is_none).unwrap_or(descriptors.open.len());
        let lasting = flags & !(O_CLOEXEC | O_CREAT | O_EXCL | O_TRUNC | O_NOCTTY);
        put(&mut descriptors.open, open, Some(OpenFile::new(node, lasting)));
        Ok(descriptors.set(number, Some(Descriptor { open, close_on_exec: flags & O_CLOEXEC != 0 })))
    }

    pub(super) fn close(&mut self, number: u64) -> Answer {
        self.state.descriptors.get(number)?;
        self.state.descriptors.set(number as u32 as usize, None);
        Ok(0)
    }

    pub(super) fn close_range(&mut self, first: u32, last: u32, flags: u32) -> Answer {
        let numbers = first as usize..(last as usize + 1).min(self.state.descriptors.table.len());
        for number in numbers.filter(|_| flags & CLOSE_RANGE_CLOEXEC == 0) {
            self.state.descriptors.set(number, None);
        }
        Ok(0)
    }

    pub(super) fn duplicate_to(&mut self, old: u64, new: u64, flags: i32) -> Answer {
        let descriptor = Descriptor { close_on_exec: flags & O_CLOEXEC != 0, ..self.state.descriptors.get(old)? };
        if new as u32 as usize >= MOST_DESCRIPTORS {
            return errno(EBADF);
        }
        Ok(self.state.descriptors.set(new as u32 as usize, Some(descriptor)))
    }

    pub(super) fn fcntl(&mut self, number: u64, command: i32, argument: u64) -> Answer {
        const SETTABLE: i32 = O_APPEND | O_NONBLOCK;
        let descriptor = self.state.descriptors.get(number)?;
        match command {
            F_DUPFD | F_DUPFD_CLOEXEC => {
                let new = self.state.descriptors.lowest_free(argument as u32 as usize)?;
                self.duplicate_to(number, new as u64, if command == F_DUPFD { 0 } else { O_CLOEXEC })
            }
            F_GETFD => Ok(descriptor.close_on_exec.into()),
            F_SETFD => self.duplicate_to(number, number, if argument & 1 != 0 { O_CLOEXEC } else { 0 }).map(|_| 0),
            F_GETFL => Ok(self.open_file(number)?.flags as u64),
            F_SETFL => {
                let flags = &mut self.open_file_mut(number)?.flags;
                *flags = *flags & !SETTABLE | argument as i32 & SETTABLE;
                Ok(0)
            }
            F_GETLK | F_OFD_GETLK => Ok(self.put(argument, &(F_UNLCK as i16).to_le_bytes()).map(|()| 0)?),
            F_SETLK | F_SETLKW | F_OFD_SETLK | F_OFD_SETLKW => Ok(0),
            _ => errno(EINVAL),
        }
    }

    fn new_pipe(&mut self, contents: &[u8]) -> Answer<Node> {
        self.charge_output(64)?;
        let pipes = &mut self.state.descriptors.pipes;
        pipes.push(contents.to_vec().into());
        Ok(Node::Pipe(pipes.len() - 1))
    }

    pub(super) fn pipe(&mut self, result: u64, flags: i32) -> Answer {
        let pipe = self.new_pipe(&[])?;
        let ends = self.add_descriptor(pipe.clone(), flags)? | self.add_descriptor(pipe, flags | O_WRONLY)? << 32;
        self.put_words(result, &[ends])?;
        Ok(0)
    }

    /// An `eventfd` is a pipe of 8-byte counts here: a reader gets each on its own, not their sum.
    pub(super) fn event_counter(&mut self, count: u64, flags: i32) -> Answer {
        let pipe = self.new_pipe(&count.to_le_bytes()[..if count == 0 { 0 } else { 8 }])?;
        self.add_descriptor(pipe, flags & (O_CLOEXEC | O_NONBLOCK) | O_RDWR)
    }
}
