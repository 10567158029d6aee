//! Puts probes into a running process, and takes them out again. In between it is not traced.
//!
//! The runtime patches a copy of the code, which is then written over the real one page by page. Each page is right on
//! its own, so the process is unharmed if probity dies halfway.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use probity_binary::Selection;
use probity_coverage::legend::{FIRED, WITHHELD};
use probity_coverage::{Store, StoreError};
use rustix::process::{Pid, PidfdFlags};

use super::memory::{Memory, status};
use super::modules::{Module, WorkArea, code_files, note_skipped, work_areas};
use super::remote::{self, RUNTIME_SIZE, Remote};
use super::stopped::Stopped;
use super::sys;
use crate::plan::format::{self, Footprint, Head};
use crate::plan::{Moment, PAGE, Prepared};
use crate::{Error, Interruptions, Unsupported};

/// A process with probes in it. If this is dropped they stay, and go on recording.
pub struct Attachment {
    pid: i32,
    /// Readable once the process has ended.
    handle: OwnedFd,
}

/// A module that is about to get probes.
struct Target {
    module: Module,
    files: Prepared,
    sites: u64,
    footprints: Vec<Footprint>,
    /// For each byte of the text, whether a thread must not go on from there.
    is_covered: Vec<bool>,
}

impl Attachment {
    /// Puts probes into the modules that the process has loaded, in place of any that are there.
    pub fn new(pid: i32, store: &Store, selection: &Selection) -> Result<Self, Error> {
        let pid = status(pid, "Tgid").and_then(|leader| leader.parse().ok()).ok_or(Error::NoProcess(pid))?;
        let handle = Pid::from_raw(pid).and_then(|id| rustix::process::pidfd_open(id, PidfdFlags::empty()).ok());
        let attachment = Attachment { pid, handle: handle.ok_or(Error::NoProcess(pid))? };
        let link = PathBuf::from(format!("/proc/{pid}/exe"));
        let program = link.read_link().unwrap_or_default();
        if let Some(reason) = Unsupported::of(&link) {
            return Err(reason.at(&program));
        }
        let memory = remove_probes(pid)?;
        // Planning takes a while, so the process runs meanwhile.
        let mut targets = Vec::new();
        for mapping in code_files(&memory.mappings()?).filter(|mapping| selection.includes(&mapping.path)) {
            match Module::at(&memory, mapping).and_then(|module| module.map(|it| Target::new(it, store)).transpose()) {
                Ok(target) => targets.extend(target),
                Err(error) if mapping.path == program => return Err(error),
                Err(error) => note_skipped(store, &mapping.path, &error),
            }
        }
        if targets.is_empty() {
            return Err(Error::NothingToMeasure(pid));
        }
        install(pid, &targets, store).map(|()| attachment)
    }

    /// Waits for the time to pass, an interruption, or the end of the process.
    pub fn wait(&self, time: Option<Duration>, interruptions: &Interruptions) {
        interruptions.wait(self.handle.as_fd(), time.map(|time| Instant::now() + time));
    }

    /// Takes the probes out, if the process is still there.
    pub fn detach(self) -> Result<(), Error> {
        // Its number may belong to another process by now.
        let has_ended = || sys::poll([self.handle.as_fd()], Some(Duration::ZERO));
        match (!has_ended()).then(|| remove_probes(self.pid)) {
            Some(Err(error)) if !has_ended() && !matches!(error, Error::NoProcess(_)) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Target {
    fn new(module: Module, store: &Store) -> Result<Self, Error> {
        let files = module.prepare(store, Moment::WhileRunning)?;
        let plan = fs::read(&files.plan).map_err(StoreError::reading(&files.plan))?;
        let damaged = || StoreError::Damaged { path: files.plan.clone() };
        let (head, footprints) = Head::read(&plan).zip(format::footprints(&plan)).ok_or_else(damaged)?;
        let mut is_covered = vec![false; module.code().len()];
        for Footprint { inside, .. } in &footprints {
            is_covered.get_mut(inside.start as usize..inside.end as usize).ok_or_else(damaged)?.fill(true);
        }
        Ok(Target { module, files, sites: head.sites, footprints, is_covered })
    }

    fn covers(&self, address: u64) -> bool {
        self.is_covered.get(address.wrapping_sub(self.module.text()) as usize) == Some(&true)
    }

    /// Makes the flags, for the process's user, and marks the probes that lie under a thread as not to be installed.
    fn withhold(&self, places: &[u64], pid: i32) -> io::Result<()> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&self.files.flags)?;
        let owner = fs::metadata(format!("/proc/{pid}"))?.uid();
        if owner != 0 && rustix::process::geteuid().is_root() {
            std::os::unix::fs::fchown(&file, Some(owner), None)?;
        }
        let mut flags = fs::read(&self.files.flags)?;
        if flags.is_empty() {
            flags.resize(self.sites as usize + 1, 0);
            file.write_all_at(&flags, 0)?;
        }
        let offsets: Vec<_> =
            places.iter().filter(|&&at| self.covers(at)).map(|at| (at - self.module.text()) as u32).collect();
        let in_the_way = self.footprints.iter().filter(|site| offsets.iter().any(|at| site.inside.contains(at)));
        let withheld: Vec<_> = in_the_way.flat_map(|site| site.flags.clone()).collect();
        for (&flag, index) in flags.iter().zip(0..).filter(|&(&flag, _)| flag != FIRED) {
            let wanted = if withheld.contains(&index) { WITHHELD } else { 0 };
            if flag != wanted {
                file.write_all_at(&[wanted], index.into())?;
            }
        }
        Ok(())
    }

    fn install(&self, remote: &mut Remote, runtime: u64, places: &[u64], pid: i32) -> Result<(), Error> {
        let (memory, text, code) = (remote.memory, self.module.text(), self.module.code());
        if memory.read(text, code.len()).ok().as_deref() != Some(code) {
            return Err(Unsupported::Changed.at(&self.module.path));
        }
        self.withhold(places, pid).map_err(StoreError::writing(&self.files.flags))?;
        let copy = remote.allocate(code.len() as u64).map_err(Error::Install)?;
        memory.write(copy, code)?;
        let installed = remote.install(runtime, &self.files, self.module.bias, copy.wrapping_sub(text));
        let patched = memory.read(copy, code.len())?;
        remote.free(copy, code.len() as u64)?;
        installed.and_then(|()| Ok(memory.update(text, &patched)?))
    }
}

fn install(pid: i32, targets: &[Target], store: &Store) -> Result<(), Error> {
    let mut process = Stopped::new(pid)?;
    let places = process.clear(|address| targets.iter().any(|target| target.covers(address)))?;
    let memory = process.memory()?;
    let room = remote::find_room(&memory, &memory.mappings()?)?;
    let mut failures: Vec<(&Path, Error)> = Remote::borrow(&memory, &mut process.events, room, |remote| {
        let runtime = remote.map_runtime()?;
        let failures = targets
            .iter()
            .filter_map(|target| Some((&*target.module.path, target.install(remote, runtime, &places, pid).err()?)));
        let failures = failures.collect();
        remote.free(runtime, RUNTIME_SIZE)?;
        Ok(failures)
    })?;
    if failures.len() == targets.len() {
        return Err(failures.swap_remove(0).1);
    }
    failures.iter().for_each(|(path, error)| note_skipped(store, path, error));
    Ok(())
}

/// Takes out whatever probes a process has, and gives its memory.
fn remove_probes(pid: i32) -> Result<Memory, Error> {
    let mut process = Stopped::new(pid)?;
    let memory = process.memory()?;
    let areas = work_areas(&memory, &memory.mappings()?)?;
    if areas.is_empty() {
        return Ok(memory);
    }
    if areas.iter().any(|area| !area.head.is_removable) {
        return Err(Error::AlreadyProbed(pid));
    }
    let mut slots = Vec::new();
    for area in &areas {
        let footprints =
            format::footprints(&memory.read(area.range.start, area.head.size as usize)?).unwrap_or_default();
        slots.extend(footprints.iter().filter_map(|site| Some(area.text.start + u64::from(site.slot?))));
    }
    slots.sort_unstable();
    let is_ours =
        |address| slots.binary_search(&address).is_ok() || areas.iter().any(|area| area.range.contains(&address));
    if !process.clear(is_ours)?.is_empty() {
        return Err(Error::Busy(pid));
    }
    let memory = process.memory()?;
    let room = remote::find_room(&memory, &memory.mappings()?)?;
    Remote::borrow(&memory, &mut process.events, room, |remote| {
        areas.iter().try_for_each(|area| remove(remote, area))
    })?;
    Ok(memory)
}

fn remove(remote: &mut Remote, area: &WorkArea) -> Result<(), Error> {
    let memory = remote.memory;
    // The module may have been unloaded.
    for mapping in code_files(&memory.mappings()?).filter(|mapping| area.serves(mapping)) {
        let Some(module) = Module::at(memory, mapping)?.filter(|module| module.text() == area.text.start) else {
            continue;
        };
        memory.update(module.text(), module.code())?;
        if !module.extent.is_writable {
            let start = area.text.start / PAGE * PAGE;
            let rights = (libc::PROT_READ | libc::PROT_EXEC) as u64;
            remote.system_call(libc::SYS_mprotect, [start, area.text.end - start, rights, 0, 0])?;
        }
    }
    Ok(remote.free(area.range.start, area.range.end - area.range.start)?)
}
