//! Writes a copy of an executable or library that carries its probes with it.
//!
//! The copy gains the runtime and a plan, in segments after its own, and starts in the runtime. Its code and tables
//! keep their bytes and addresses, so exceptions, jump tables and debuggers work as before.

mod early;
mod manifest;

use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, U32, U64, elf, pod};
use probity_binary::{Binary, PT_REWRITTEN};

use self::early::Early;
use crate::plan::format::{Head, SPARE_SIZE};
use crate::plan::{Extent, Moment, PAGE, Plan};
use crate::runtime::RUNTIME;
use crate::{Error, Unsupported};

type Segment = elf::ProgramHeader64<LE>;

const NEW_SEGMENTS: usize = 5;
/// Before Linux 5.18, a program's headers must lie as far into the file as into its memory. That leaves a hole in the
/// file as large as its zeroed data, which is worth it up to this size.
const MOST_HOLE: u64 = 64 << 20;

/// What rewriting did.
#[derive(Clone, Copy, Debug)]
pub struct Rewritten {
    /// The blocks of the code under test.
    pub blocks: usize,
    /// Those that the probes can show.
    pub measured_blocks: usize,
}

/// How the new file gets to the runtime.
struct Start {
    is_program: bool,
    /// The code that ran first before.
    resume: Option<u64>,
    /// For a library, its `DT_INIT` entry in the file.
    entry: Option<Range<usize>>,
    /// For a program whose code can run before its entry point.
    early: Option<Early>,
}

/// Writes `output`, atomically.
pub fn rewrite(input: &Path, output: &Path) -> Result<Rewritten, Error> {
    if let Some(reason) = Unsupported::of(input) {
        return Err(reason.at(input));
    }
    let binary = Binary::open(input)?;
    let extent = Extent::of(&binary).map_err(|reason| reason.at(input))?;
    let start = Start::of(&binary).ok_or_else(|| Unsupported::NoInitialiser.at(input))?;
    let plan = Plan::new(&binary, &extent, Moment::AtLoad);
    let write = || {
        if output.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mode = input.metadata()?.permissions().mode() & 0o777;
        let changes = changes(&binary, &extent, &start, &plan)?;
        let size = changes
            .iter()
            .map(|(offset, bytes)| offset + bytes.len() as u64)
            .fold(binary.data().len() as u64, u64::max);
        probity_base::replace_with(output, mode, size, |draft| {
            draft.write_all_at(binary.data(), 0)?;
            changes.iter().try_for_each(|(offset, bytes)| draft.write_all_at(bytes, *offset))
        })
    };
    write().map_err(|cause| Error::Write { path: output.into(), cause })?;
    Ok(Rewritten { blocks: plan.blocks, measured_blocks: plan.measured_blocks })
}

impl Start {
    fn of(binary: &Binary) -> Option<Start> {
        let is_flagged = binary.dynamic(elf::DT_FLAGS_1).unwrap_or(0) & u64::from(elf::DF_1_PIE) != 0;
        // Some libraries can also be run, and are still meant as libraries.
        let can_run = binary.segments(elf::PT_INTERP).next().is_some() && binary.dynamic(elf::DT_SONAME).is_none();
        if binary.header().e_type(LE) == elf::ET_EXEC || is_flagged || can_run {
            return Some(Start {
                is_program: true,
                resume: Some(binary.entry().0),
                entry: None,
                early: Early::of(binary),
            });
        }
        let is_wanted =
            |entry: &elf::Dyn64<LE>| [elf::DT_INIT, elf::DT_NULL].map(u64::from).contains(&entry.d_tag.get(LE));
        let mut entries = binary.dynamic_entries().skip_while(|(_, entry)| !is_wanted(entry));
        // Linkers leave spare entries after the last, one of which must still end the list.
        let ((start, _), (end, _)) = (entries.next()?, entries.next()?);
        Some(Start { is_program: false, resume: binary.dynamic(elf::DT_INIT), entry: Some(start..end), early: None })
    }
}

/// What is written over and after the old file: new segment headers and the runtime, then the manifest.
fn changes(binary: &Binary, extent: &Extent, start: &Start, plan: &Plan) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let (header, old_segments) = (binary.header(), binary.all_segments());
    let size = binary.data().len() as u64;
    let first_load = old_segments.iter().position(|segment| segment.p_type(LE) == elf::PT_LOAD).unwrap_or(0);
    let base = old_segments[first_load].p_vaddr(LE).wrapping_sub(old_segments[first_load].p_offset(LE));
    let (free_offset, free_address) = (size.next_multiple_of(PAGE), extent.whole.end.next_multiple_of(PAGE));
    let level = free_offset.max(free_address.wrapping_sub(base));
    let is_level = start.is_program && level - free_offset <= MOST_HOLE && base % PAGE == 0;
    let (offset, address) = if is_level { (level, level.wrapping_add(base)) } else { (free_offset, free_address) };

    let count = old_segments.len() + NEW_SEGMENTS;
    let headers_size = (count * size_of::<Segment>()) as u64;
    let runtime_at = headers_size.next_multiple_of(16);
    let relocations_at = (runtime_at + RUNTIME.code.len() as u64).next_multiple_of(PAGE);
    let manifest_at = (relocations_at + start.early.as_ref().map_or(0, Early::size)).next_multiple_of(16);
    let entries = start.entry.clone().or_else(|| start.early.as_ref().map(Early::entries));
    let in_head = entries.as_ref().filter(|entries| entries.start < PAGE as usize);
    let head = in_head.map_or(0, |entries| entries.end).max(PAGE.min(size) as usize);
    let changed = entries.filter(|entries| entries.start >= head).unwrap_or(head..head);
    // glibc passes the environment to a library's initialiser.
    let gets_environment = start.is_program || needs_glibc(binary);
    let module = binary.module_file();
    let area_size = Head::read(&plan.table).map_or(0, |head| head.area_size);
    let mirror = |area| area + area_size - PAGE;
    let last_word = |area| area + area_size - SPARE_SIZE;
    let manifest = |area| {
        let (manifest, has_started) = (address + manifest_at, start.early.as_ref().map(|_| last_word(area)));
        let places = manifest::Places { manifest, area, mirror: mirror(area), resume: start.resume, has_started };
        manifest::write(&module, plan, &places, head, changed.clone(), gets_environment)
    };
    // Its size does not depend on the addresses in it.
    let area = (address + manifest_at + manifest(0).len() as u64).next_multiple_of(PAGE);
    let manifest = manifest(area);

    let mut segments = old_segments.to_vec();
    for table in segments.iter_mut().filter(|segment| segment.p_type(LE) == elf::PT_PHDR) {
        *table = segment(elf::PT_PHDR, elf::PF_R, offset, address, headers_size);
    }
    let after_loads =
        segments.iter().rposition(|segment| segment.p_type(LE) == elf::PT_LOAD).map_or(0, |last| last + 1);
    let data_size = manifest_at - relocations_at + manifest.len() as u64;
    let new: [Segment; NEW_SEGMENTS] = [
        segment(elf::PT_LOAD, elf::PF_R | elf::PF_X, offset, address, runtime_at + RUNTIME.code.len() as u64),
        segment(elf::PT_LOAD, elf::PF_R, offset + relocations_at, address + relocations_at, data_size),
        Segment { p_filesz: U64::new(LE, 0), ..segment(elf::PT_LOAD, elf::PF_R | elf::PF_W, PAGE, area, area_size) },
        // Tools take a segment at offset 0 for the start of a module, so this one leaves out the first page.
        segment(elf::PT_LOAD, elf::PF_R, PAGE, mirror(area) + PAGE, size.saturating_sub(PAGE).max(1)),
        segment(PT_REWRITTEN, 0, 0, 0, 0),
    ];
    segments.splice(after_loads..after_loads, new);

    let mut header = *header;
    header.e_phoff.set(LE, offset);
    header
        .e_phnum
        .set(LE, u16::try_from(count).ok().filter(|&count| count < elf::PN_XNUM).ok_or(io::ErrorKind::FileTooLarge)?);
    if start.is_program {
        header.e_entry.set(LE, address + runtime_at + RUNTIME.program);
    }
    let mut runtime = RUNTIME.code.clone();
    runtime[..8].copy_from_slice(&(manifest_at - runtime_at).to_le_bytes());
    let mut changes = vec![
        (0, pod::bytes_of(&header).to_vec()),
        (offset, pod::bytes_of_slice(&segments).to_vec()),
        (offset + runtime_at, runtime),
        (offset + manifest_at, manifest),
    ];
    let initialiser = [elf::DT_INIT.into(), address + runtime_at + RUNTIME.library].map(u64::to_le_bytes);
    changes.extend(start.entry.as_ref().map(|entry| (entry.start as u64, initialiser.concat())));
    if let Some(early) = &start.early {
        let table = early.relocations(address + runtime_at + RUNTIME.early, last_word(area));
        changes.push((offset + relocations_at, table));
        changes.extend(early.moved_to(address + relocations_at));
    }
    Ok(changes)
}

fn segment(kind: u32, rights: u32, offset: u64, address: u64, size: u64) -> Segment {
    let [p_offset, p_vaddr, p_filesz] = [offset, address, size].map(|value| U64::new(LE, value));
    let p_align = U64::new(LE, if kind == elf::PT_LOAD { PAGE } else { 8 });
    let (p_type, p_flags) = (U32::new(LE, kind), U32::new(LE, rights));
    Segment { p_type, p_flags, p_offset, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz: p_filesz, p_align }
}

fn needs_glibc(binary: &Binary) -> bool {
    binary.needed().any(|name| name == "libc.so.6")
}
