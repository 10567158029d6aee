//! Keeps track of the program's memory, so that the translator knows what is code and which code can change.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering;

use libc::*;
use rustc_hash::FxHashMap;

use super::process::Engine;
use super::thread::Thread;
use super::{Answer, Stop, pass};
use crate::host::{self, Area};
use crate::image::{Image, Space};
use crate::layout::{ENGINE_DATA, page_up};
use crate::memory::{Backing, Region, Regions, Source};
use crate::modules::Modules;

const DATA: i32 = PROT_READ | PROT_WRITE;
const ACCESS: i32 = DATA | PROT_EXEC;

pub struct Mappings {
    pub regions: Regions,
    pub modules: Modules,
    /// From the start of the heap to the program's break. The real break is the host's.
    pub heap: Range<u64>,
    /// Of the main thread.
    pub stack_top: u64,
    /// The sizes of the attached System V segments, by address.
    segments: FxHashMap<u64, u64>,
}

impl Mappings {
    pub fn new() -> Self {
        let modules = Modules::new(Box::new(|_| Vec::new()));
        Self { regions: Regions::default(), modules, heap: 0..0, stack_top: 0, segments: FxHashMap::default() }
    }

    pub fn add(&mut self, range: &Range<u64>, protection: i32, from_file: bool) {
        self.record(range, protection, if from_file { Backing::File } else { Backing::Lazy }, from_file);
    }

    /// Anonymous memory is `Lazy` until it is first writable, and `Fresh` from then on.
    fn record(&mut self, range: &Range<u64>, protection: i32, backing: Backing, from_file: bool) {
        let (start, end, protection) = (range.start, range.end, protection & ACCESS);
        let backing = if backing == Backing::Lazy && protection & PROT_WRITE != 0 { Backing::Fresh } else { backing };
        self.regions.insert(Region { start, end, protection, backing, from_file });
    }

    pub fn map_anywhere(&mut self, size: u64) -> Option<u64> {
        let range = Area::anywhere(page_up(size), DATA).ok()?.keep();
        self.add(&range, DATA, false);
        Some(range.start)
    }

    pub fn unmap(&mut self, range: &Range<u64>) {
        host::unmap(range);
        self.regions.remove(range);
    }

    pub fn set_break(&mut self, wanted: u64) -> u64 {
        let (old_end, new_end) = (page_up(self.heap.end), page_up(wanted));
        if wanted < self.heap.start {
            return self.heap.end;
        } else if new_end < old_end {
            self.unmap(&(new_end..old_end));
        } else if new_end > old_end {
            let Ok(area) = Area::at(old_end..new_end, DATA) else { return self.heap.end };
            self.add(&area.keep(), DATA, false);
        }
        self.heap.end = wanted;
        wanted
    }
}

impl Space for Mappings {
    fn place(&mut self, _: &Path, size: u64, fixed: Option<u64>) -> Option<u64> {
        let area =
            fixed.map_or_else(|| Area::anywhere(size, PROT_NONE), |start| Area::at(start..start + size, PROT_NONE));
        Some(area.ok()?.keep().start)
    }

    fn map(&mut self, range: &Range<u64>, protection: i32, source: Source) -> bool {
        self.add(range, protection, matches!(source, Source::File(..)));
        match source {
            Source::File(file, offset) => host::map_file(range, readable(protection), file, offset).is_ok(),
            _ => host::map_zeros(range, readable(protection)).is_ok(),
        }
    }

    fn write_zeros(&mut self, range: &Range<u64>) {
        crate::unchecked::Unchecked.write(range.start, &vec![0; (range.end - range.start) as usize]).ok();
    }

    fn add_module(&mut self, path: &Path, image: &Image, bias: u64) {
        self.modules.add(&path.canonicalize().unwrap_or_else(|_| path.into()), image, bias);
    }
}

/// The translator must be able to read code.
fn readable(protection: i32) -> i32 {
    if protection & PROT_EXEC != 0 { protection | PROT_READ } else { protection }
}

fn pages(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(page_up(length))
}

/// Each call is made with the engine held, so that the records change in the same order as the memory.
impl Thread {
    /// Forgets the translations of any file's code in the range, and of the rest of that file, which links to them.
    fn forget_code(&self, engine: &mut Engine, range: &Range<u64>) {
        let Mappings { regions, modules, .. } = &engine.mappings;
        for code in regions.within(range).filter(Region::is_fixed_code) {
            let module = modules.find(code.start).map(|(_, module)| module.range.start.0..module.range.end.0);
            engine.cache.forget(&module.unwrap_or(code.range()));
            self.process.code_version.fetch_add(1, Ordering::Release);
        }
    }

    pub(super) fn map(&mut self, [hint, length, protection, flags, number, offset]: [u64; 6]) -> Answer {
        let has = |flag: i32| flags as i32 & flag != 0;
        if has(MAP_FIXED) && hint < ENGINE_DATA.end && ENGINE_DATA.start < pages(hint, length).end {
            return Err(Stop::Errno(ENOMEM));
        }
        let engine = &mut *self.engine();
        let start = pass(SYS_mmap, [hint, length, readable(protection as i32) as u64, flags, number, offset])?;
        let range = pages(start, length);
        self.forget_code(engine, &range);
        let is_file_code = protection as i32 & PROT_EXEC != 0 && !has(MAP_ANONYMOUS) && !has(MAP_SHARED);
        // The file is opened anew, as reading would move the program's own offset.
        let link = format!("/proc/thread-self/fd/{}", number as i32);
        let module = is_file_code.then(|| {
            let image = Image::read(&File::open(&link).ok()?).ok()?;
            let (bias, path) = (image.bias_of_code(offset, start)?, Path::new(&link).read_link().ok()?);
            Some(engine.mappings.modules.add(&path, &image, bias))
        });
        let backing = match (has(MAP_ANONYMOUS), has(MAP_SHARED)) {
            (true, false) => Backing::Lazy,
            (true, true) => Backing::Shared,
            (false, _) => Backing::File,
        };
        engine.mappings.record(&range, protection as i32, backing, module.flatten().is_some());
        Ok(start)
    }

    pub(super) fn unmap(&mut self, arguments @ [start, length, ..]: [u64; 6]) -> Answer {
        let engine = &mut *self.engine();
        pass(SYS_munmap, arguments)?;
        self.forget_code(engine, &pages(start, length));
        engine.mappings.regions.remove(&pages(start, length));
        Ok(0)
    }

    pub(super) fn attach_segment(&mut self, arguments @ [id, _, flags, ..]: [u64; 6]) -> Answer {
        let engine = &mut *self.engine();
        // SAFETY: the structure is all integers.
        let mut status: shmid_ds = unsafe { std::mem::zeroed() };
        // Whoever may attach a segment may also ask for its size.
        pass(SYS_shmctl, [id, IPC_STAT as u64, &raw mut status as u64, 0, 0, 0])?;
        let (start, size) = (pass(SYS_shmat, arguments)?, status.shm_segsz as u64);
        let writing = if flags as i32 & SHM_RDONLY == 0 { PROT_WRITE } else { 0 };
        let running = if flags as i32 & SHM_EXEC != 0 { PROT_EXEC } else { 0 };
        self.forget_code(engine, &pages(start, size));
        engine.mappings.record(&pages(start, size), PROT_READ | writing | running, Backing::Shared, false);
        engine.mappings.segments.insert(start, size);
        Ok(start)
    }

    pub(super) fn detach_segment(&mut self, arguments @ [start, ..]: [u64; 6]) -> Answer {
        let mappings = &mut self.engine().mappings;
        pass(SYS_shmdt, arguments)?;
        if let Some(size) = mappings.segments.remove(&start) {
            mappings.regions.remove(&pages(start, size));
        }
        Ok(0)
    }

    pub(super) fn protect(&mut self, number: i64, [start, length, protection, key, ..]: [u64; 6]) -> Answer {
        let engine = &mut *self.engine();
        pass(number, [start, length, readable(protection as i32) as u64, key, 0, 0])?;
        let (range, protection) = (pages(start, length), protection as i32);
        if protection & (PROT_EXEC | PROT_WRITE) != PROT_EXEC {
            self.forget_code(engine, &range);
        }
        for mut old in engine.mappings.regions.within(&range).collect::<Vec<_>>() {
            if protection & PROT_GROWSDOWN != 0 {
                old.start = engine.mappings.regions.find(old.start).map_or(old.start, |whole| whole.start);
            }
            engine.mappings.record(&old.range(), protection, old.backing, old.from_file);
        }
        Ok(0)
    }

    pub(super) fn remap(&mut self, arguments @ [old, old_length, new_length, flags, ..]: [u64; 6]) -> Answer {
        let engine = &mut *self.engine();
        let start = pass(SYS_mremap, arguments)?;
        let (protection, backing) = engine
            .mappings
            .regions
            .find(old)
            .map_or((DATA, Backing::Fresh), |region| (region.protection, region.backing));
        self.forget_code(engine, &pages(old, old_length));
        self.forget_code(engine, &pages(start, new_length));
        if flags as i32 & MREMAP_DONTUNMAP == 0 {
            engine.mappings.regions.remove(&pages(old, old_length));
        }
        engine.mappings.record(&pages(start, new_length), protection, backing, false);
        Ok(start)
    }
}
