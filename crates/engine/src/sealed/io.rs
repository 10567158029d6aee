//! Reading and writing.

use std::os::unix::fs::FileExt;

use libc::*;
use probity_model::{Bound, GuestAddress, Outcome};

use super::descriptors::OpenFile;
use super::signals::Sender;
use super::tree::{Device, Node};
use super::{Answer, Effect, Sealed, Stop, errno};

/// A buffer's address and length.
type Buffer = [u64; 2];

/// Endless devices give at most this much at a time, as the kernel may.
const LONGEST_DEVICE_READ: usize = 1 << 20;

impl Sealed {
    pub(super) fn charge_output(&mut self, bytes: u64) -> Answer<()> {
        self.state.output_left =
            self.state.output_left.checked_sub(bytes).ok_or(Stop::End(Outcome::Passed(Bound::Output)))?;
        Ok(())
    }

    pub(super) fn vectors(&self, address: u64, count: u64) -> Answer<Vec<Buffer>> {
        if count > UIO_MAXIOV as u64 {
            return errno(EINVAL);
        }
        (0..count).map(|index| Ok(self.memory.words(address.wrapping_add(16 * index))?)).collect()
    }

    /// Runs a transfer over each buffer in turn, from `at` or else from the descriptor's offset, which then moves.
    fn transfer(
        &mut self,
        number: u64,
        buffers: &[Buffer],
        at: Option<u64>,
        one: fn(&mut Self, &OpenFile, Buffer) -> Answer<usize>,
    ) -> Answer {
        let mut open = self.open_file(number)?.clone();
        if let Some(at) = at {
            open.offset = self.checked_offset(&open.node, at as i64)?;
        }
        let mut total = 0;
        for &buffer in buffers {
            let done = match one(self, &open, buffer) {
                Err(Stop::Retry | Stop::Errno(_)) if total > 0 => 0,
                done => done? as u64,
            };
            total += done;
            open.offset += done;
            if done < buffer[1] {
                break;
            }
        }
        self.context.fuel -= total as i64 / 16;
        if at.is_none() {
            self.open_file_mut(number)?.offset = open.offset;
        }
        Ok(total)
    }

    pub(super) fn read_file(&mut self, number: u64, buffers: &[Buffer], at: Option<u64>) -> Answer {
        self.transfer(number, buffers, at, Self::read_one)
    }

    pub(super) fn write_file(&mut self, number: u64, buffers: &[Buffer], at: Option<u64>) -> Answer {
        let open = self.open_file(number)?;
        if open.flags & O_APPEND != 0 && matches!(open.node, Node::File(_)) {
            self.seek(number, 0, SEEK_END)?;
        }
        self.transfer(number, buffers, at, |this, open, [address, length]| {
            // The bytes cannot stay borrowed while the kernel's state changes.
            let bytes = this.memory.bytes(address, length.min(this.state.output_left + 1) as usize)?.to_vec();
            this.write_one(open, &bytes)
        })
    }

    fn read_one(&mut self, open: &OpenFile, [address, wanted]: Buffer) -> Answer<usize> {
        if !open.can_read() {
            return errno(EBADF);
        }
        let wanted = wanted as usize;
        let left = |size: u64| (size.saturating_sub(open.offset) as usize).min(wanted);
        match &open.node {
            Node::File(file) => {
                let length = left(self.contents(*file)?.len() as u64);
                let offset = open.offset as usize;
                if length > 0 {
                    self.record_overwritten(&(address..address.saturating_add(length as u64)));
                    let contents = self.state.tree.files[*file].contents.as_deref().unwrap_or(&self.input);
                    self.memory.bytes_mut(address, length)?.copy_from_slice(&contents[offset..offset + length]);
                }
                if self.is_input(*file) {
                    self.record_input(address, offset, length, wanted);
                }
                Ok(length)
            }
            Node::Host(host) => {
                let buffer = self.output(address, left(host.metadata.len()))?;
                host.file.as_ref().and_then(|file| file.read_at(buffer, open.offset).ok()).map_or(errno(EIO), Ok)
            }
            Node::Device(Device::Null) => Ok(0),
            Node::Device(Device::Random) => Ok(self.fill_randomly(address, wanted as u64)? as usize),
            Node::Device(Device::Zero | Device::Full) => {
                let buffer = self.output(address, wanted.min(LONGEST_DEVICE_READ))?;
                buffer.fill(0);
                Ok(buffer.len())
            }
            Node::Pipe(pipe) => {
                if self.would_block(open) && wanted > 0 {
                    return if open.flags & O_NONBLOCK != 0 { errno(EAGAIN) } else { Err(Stop::Retry) };
                }
                if open.can_write() {
                    self.note_edge(*pipe, false);
                }
                let pipe = &mut self.state.descriptors.pipes[*pipe];
                let bytes: Vec<u8> = pipe.drain(..wanted.min(pipe.len())).collect();
                self.put(address, &bytes)?;
                Ok(bytes.len())
            }
            Node::Folder(_) => errno(EISDIR),
            Node::Stream(_) | Node::Link(_) => errno(EBADF),
        }
    }

    /// Tells an interpreter which bytes of the input went to the address, and whether more were wanted.
    pub(super) fn record_input(&mut self, address: u64, offset: usize, length: usize, wanted: usize) {
        if length > 0 {
            self.record(Effect::Input { to: GuestAddress(address), offset, length });
        }
        if length < wanted {
            self.record(Effect::EndOfInput { wanted: wanted - length });
        }
    }

    pub(super) fn fill_randomly(&mut self, address: u64, length: u64) -> Answer {
        let mut random = self.state.random.fork();
        let buffer = self.output(address, (length as usize).min(LONGEST_DEVICE_READ))?;
        random.fill(buffer);
        Ok(buffer.len() as u64)
    }

    fn write_one(&mut self, open: &OpenFile, bytes: &[u8]) -> Answer<usize> {
        if !open.can_write() {
            return errno(EBADF);
        }
        match open.node {
            Node::Device(Device::Full) => return errno(ENOSPC),
            Node::Stream(1) if self.stderr_stop.is_some_and(|stop| stop < self.streams[1].len() + bytes.len()) => {
                return Err(Stop::End(Outcome::Passed(Bound::Output)));
            }
            Node::Stream(stream) => {
                self.charge_output(bytes.len() as u64)?;
                self.streams[stream].extend_from_slice(bytes);
            }
            Node::Pipe(pipe) if !self.state.descriptors.has_end(pipe, OpenFile::can_read) => {
                self.signal_thread(self.state.threads.current().id, SIGPIPE, Sender::Kill)?;
                return errno(EPIPE);
            }
            Node::Pipe(pipe) => {
                self.charge_output(bytes.len() as u64)?;
                self.state.descriptors.pipes[pipe].extend(bytes);
                self.note_edge(pipe, true);
            }
            Node::File(file) if !bytes.is_empty() => {
                let end = open.offset.saturating_add(bytes.len() as u64);
                self.truncate(open.node.clone(), end.max(self.contents(file)?.len() as u64))?;
                self.contents_mut(file)?[open.offset as usize..end as usize].copy_from_slice(bytes);
            }
            _ => {}
        }
        Ok(bytes.len())
    }

    pub(super) fn truncate(&mut self, node: Node, size: u64) -> Answer {
        let Node::File(file) = node else { return errno(EINVAL) };
        self.charge_output(size.saturating_sub(self.contents(file)?.len() as u64))?;
        self.contents_mut(file)?.resize(size as usize, 0);
        Ok(0)
    }

    pub(super) fn send_file(&mut self, to: u64, from: u64, offset_address: u64, most: u64) -> Answer {
        let (source, sink) = (self.open_file(from)?.clone(), self.open_file(to)?.clone());
        let (Node::File(file), 0) = (source.node, offset_address) else { return errno(EINVAL) };
        let rest = self.contents(file)?.get(source.offset as usize..).unwrap_or_default();
        let bytes = rest[..rest.len().min(most as usize)].to_vec();
        let sent = self.write_one(&sink, &bytes)? as u64;
        self.open_file_mut(from)?.offset += sent;
        self.open_file_mut(to)?.offset += sent;
        Ok(sent)
    }

    fn checked_offset(&self, node: &Node, offset: i64) -> Answer {
        match node {
            Node::Stream(_) | Node::Pipe(_) => errno(ESPIPE),
            _ => offset.try_into().or(errno(EINVAL)),
        }
    }

    pub(super) fn seek(&mut self, number: u64, distance: i64, whence: i32) -> Answer {
        let open = self.open_file(number)?.clone();
        let offset = match whence {
            SEEK_SET => Some(distance),
            SEEK_CUR => distance.checked_add(open.offset as i64),
            SEEK_END => distance.checked_add(self.size_of(&open.node)? as i64),
            SEEK_DATA | SEEK_HOLE => match self.size_of(&open.node)? as i64 {
                size if distance >= size => return errno(ENXIO),
                size => Some(if whence == SEEK_DATA { distance } else { size }),
            },
            _ => None,
        };
        let offset = self.checked_offset(&open.node, offset.unwrap_or(-1))?;
        self.open_file_mut(number)?.offset = offset;
        Ok(offset)
    }

    pub(super) fn ioctl(&mut self, number: u64, request: u32, argument: u64) -> Answer {
        let open = self.open_file(number)?.clone();
        match request as Ioctl {
            FIOCLEX => self.fcntl(number, F_SETFD, 1),
            FIONCLEX => self.fcntl(number, F_SETFD, 0),
            FIONBIO => {
                let nonblocking = if self.memory.int(argument)? != 0 { O_NONBLOCK } else { 0 };
                self.fcntl(number, F_SETFL, (open.flags & !O_NONBLOCK | nonblocking) as u64)
            }
            FIONREAD => {
                let waiting = match open.node {
                    Node::Pipe(pipe) => self.state.descriptors.pipes[pipe].len() as u64,
                    _ => self.size_of(&open.node)?.saturating_sub(open.offset),
                };
                self.put(argument, &(waiting as u32).to_le_bytes())?;
                Ok(0)
            }
            _ => errno(ENOTTY),
        }
    }
}
