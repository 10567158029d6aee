//! System calls that map memory.

use std::fmt::Write;
use std::ops::Range;

use libc::*;

use super::tree::{Device, HostFile, Node};
use super::{Answer, Sealed, errno};
use crate::image::Image;
use crate::layout::{self, PAGE, STACK, page_up};
use crate::memory::Source;

/// This much heap is mapped beyond the snapshot's break, so that a run's first `malloc` costs no system call.
const HEAP_AHEAD: u64 = 1 << 20;
/// Linux refuses at once to commit more than the machine has. This stands for that size on every machine.
const LARGEST_REQUEST: u64 = 16 << 30;
const ACCESS: i32 = PROT_READ | PROT_WRITE | PROT_EXEC;

#[derive(Clone, Default)]
pub struct Heap {
    area: Range<u64>,
    program_break: u64,
    mapped_end: u64,
    /// Up to here the heap stays mapped whatever the break.
    kept_end: u64,
}

fn pages(start: u64, length: u64) -> Answer<Range<u64>> {
    match start.checked_add(page_up(length)) {
        Some(end) if start.is_multiple_of(PAGE) => Ok(start..end),
        _ => errno(EINVAL),
    }
}

impl Sealed {
    pub fn place_heap(&mut self, area: Range<u64>) {
        self.state.heap = Heap { program_break: area.start, mapped_end: area.start, kept_end: area.start, area };
    }

    pub(super) fn map_heap_ahead(&mut self) {
        let heap = &mut self.state.heap;
        let ahead = heap.mapped_end..heap.mapped_end + HEAP_AHEAD;
        if self.memory.is_free(&ahead) {
            self.memory.map_data(&ahead);
            heap.mapped_end = ahead.end;
        }
        heap.kept_end = heap.mapped_end;
    }

    pub(super) fn set_break(&mut self, wanted: u64) -> u64 {
        let heap = &mut self.state.heap;
        let (old, end) = (heap.program_break, page_up(wanted).max(heap.kept_end));
        let growth = heap.mapped_end..end;
        if !heap.area.contains(&wanted) || wanted.saturating_sub(old) > LARGEST_REQUEST {
            return old;
        } else if growth.is_empty() {
            if end < heap.mapped_end {
                self.memory.unmap(&(end..heap.mapped_end));
            }
        } else if self.memory.is_free(&growth) {
            self.memory.map_data(&growth);
        } else {
            return old;
        }
        (heap.program_break, heap.mapped_end) = (wanted, end);
        if wanted < old {
            // `calloc` counts on memory that comes from the kernel being zero.
            self.memory.zero(&(page_up(wanted)..page_up(old).min(end)));
            self.record_overwritten(&(page_up(wanted)..page_up(old)));
        }
        wanted
    }

    pub(super) fn map_memory(
        &mut self,
        hint: u64,
        length: u64,
        access: i32,
        flags: i32,
        number: u64,
        offset: u64,
    ) -> Answer {
        let node =
            (flags & MAP_ANONYMOUS == 0).then(|| self.open_file(number)).transpose()?.map(|open| open.node.clone());
        let commits = access & PROT_WRITE != 0 && flags & MAP_NORESERVE == 0;
        if length == 0 || !offset.is_multiple_of(PAGE) {
            return errno(EINVAL);
        } else if commits && length > LARGEST_REQUEST {
            return errno(ENOMEM);
        }
        let host = if let Some(Node::Host(host)) = &node { Some(&**host) } else { None };
        let range = self.place_mapping(hint, page_up(length), flags, host.filter(|_| offset == 0))?;
        let access = access & ACCESS;
        self.context.fuel -= 5000;
        self.record_overwritten(&range);
        match &node {
            None | Some(Node::Device(Device::Zero)) => self.memory.map(&range, access, Source::Zeros),
            Some(Node::Host(host)) => {
                let Some(file) = &host.file else { return errno(EACCES) };
                self.memory.map(&range, access, Source::File(file, offset));
                if access & PROT_EXEC != 0 {
                    let image = Image::read(file).ok();
                    let module = image.and_then(|image| Some((image.bias_of_code(offset, range.start)?, image)));
                    // Code from a file of another kind has no lasting place either.
                    self.memory.code_changed |=
                        module.is_none_or(|(bias, image)| self.modules.add(&host.path, &image, bias));
                }
            }
            Some(Node::File(file)) => {
                let rest = self.contents(*file)?.get(offset as usize..).unwrap_or_default();
                let bytes = rest[..rest.len().min((range.end - range.start) as usize)].to_vec();
                self.memory.map(&range, access, Source::Bytes(&bytes));
                if self.is_input(*file) {
                    self.record_input(range.start, offset as usize, bytes.len(), length as usize);
                }
                if flags & MAP_SHARED != 0 && access & PROT_WRITE != 0 {
                    self.note("writes through a shared mapping do not reach its file inside the seal".into());
                }
            }
            Some(_) => return errno(ENODEV),
        }
        Ok(range.start)
    }

    fn place_mapping(&mut self, hint: u64, size: u64, flags: i32, host: Option<&HostFile>) -> Answer<Range<u64>> {
        if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 {
            let range = pages(hint, size)?;
            return match () {
                _ if !layout::is_for_guest(&range) => errno(ENOMEM),
                _ if flags & MAP_FIXED == 0 && self.memory.regions().within(&range).next().is_some() => errno(EEXIST),
                _ => Ok(range),
            };
        }
        // A dynamic linker first maps the whole span of a library.
        let is_library = |host: &&HostFile| {
            let image = host.file.as_ref().and_then(|file| Image::read(file).ok());
            image.is_some_and(|image| image.span.end - image.span.start == size)
        };
        let wished = match host.filter(is_library) {
            Some(library) => self.modules.place(&library.path, size),
            None => pages(hint, size).ok().filter(|range| !layout::MODULES.contains(&range.start)),
        };
        let free = wished.filter(|range| self.memory.is_free(range)).or_else(|| self.memory.find_free(size));
        free.map_or(errno(ENOMEM), Ok)
    }

    pub(super) fn unmap_memory(&mut self, start: u64, length: u64) -> Answer {
        let range = pages(start, length)?;
        if range.is_empty() {
            return errno(EINVAL);
        }
        self.memory.unmap(&range);
        self.record_overwritten(&range);
        Ok(0)
    }

    pub(super) fn protect(&mut self, start: u64, length: u64, access: i32) -> Answer {
        let range = pages(start, length)?;
        self.context.fuel -= 5000;
        if range.is_empty() || self.memory.protect(&range, access & ACCESS) { Ok(0) } else { errno(ENOMEM) }
    }

    pub(super) fn advise(&mut self, start: u64, length: u64, advice: i32) -> Answer {
        let range = pages(start, length)?;
        if advice == MADV_DONTNEED {
            self.memory.zero(&range);
            self.record_overwritten(&range);
        }
        Ok(0)
    }

    pub(super) fn remap(&mut self, start: u64, old_length: u64, new_length: u64, flags: i32) -> Answer {
        let (old, new) = (pages(start, old_length)?, pages(start, new_length)?);
        if old.is_empty() || new.is_empty() || flags & !MREMAP_MAYMOVE != 0 {
            return errno(EINVAL);
        }
        let Some(access) = self.memory.regions().find(start).map(|region| region.protection) else {
            return errno(EFAULT);
        };
        if new.end <= old.end {
            return if new.end < old.end {
                self.unmap_memory(new.end, old.end - new.end).map(|_| start)
            } else {
                Ok(start)
            };
        }
        if new_length <= LARGEST_REQUEST && self.memory.is_free(&(old.end..new.end)) {
            self.memory.map(&(old.end..new.end), access, Source::Zeros);
            return Ok(start);
        }
        if flags & MREMAP_MAYMOVE == 0 {
            return errno(ENOMEM);
        }
        // Room is left behind it, so that a block that keeps growing is seldom copied.
        let room = self.memory.find_free(page_up(new_length).saturating_mul(4)).map_or(0, |room| room.start);
        let moved = self.map_memory(room, new_length, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, 0, 0)?;
        for from in old.clone().step_by(PAGE as usize) {
            let page = self.memory.bytes(from, PAGE as usize)?.to_vec();
            if page != [0; PAGE as usize] {
                self.put(moved + (from - start), &page)?;
            }
        }
        self.context.fuel -= old_length as i64 / 4;
        self.protect(moved, new_length, access)?;
        self.unmap_memory(start, old_length).map(|_| moved)
    }

    /// The text of `/proc/self/maps`, from which runtimes learn where their stack ends.
    pub(super) fn describe_mappings(&self) -> String {
        let mut text = String::new();
        let regions = &self.memory.regions().0;
        for run in regions.chunk_by(|one, next| one.end == next.start && one.protection == next.protection) {
            let (start, end) = (run[0].start, run[run.len() - 1].end);
            let letters = [(PROT_READ, 'r'), (PROT_WRITE, 'w'), (PROT_EXEC, 'x')];
            let access =
                String::from_iter(letters.map(|(bit, letter)| if run[0].protection & bit != 0 { letter } else { '-' }));
            let name = if end == STACK.end { "[stack]" } else { "" };
            writeln!(text, "{start:08x}-{end:08x} {access}p 00000000 00:00 0 {name}").ok();
        }
        text
    }
}
