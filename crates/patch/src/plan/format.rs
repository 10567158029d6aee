//! A plan as the runtime reads it: a head, a table of sites, and the code of the detours.
//!
//! Sites are installed in order, so a later one may lie over an earlier. Each has the flag of its own index.

use std::ops::Range;

use super::{Extent, Moment, PAGE};
use crate::runtime::RUNTIME;

const MAGIC: u64 = u64::from_le_bytes(*b"PRBPLAN3");
pub const HEAD_SIZE: usize = 80;
const SITE_SIZE: usize = 12;
const STUB_SIZE: usize = 24;
const STATE_SIZE: usize = 24;
/// So many bytes stay free at the end of a work area.
pub const SPARE_SIZE: u64 = 8;
pub const JUMP_SIZE: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A probe in the module's code.
    Probe,
    /// A probe in the detour that lies `link` sites before it.
    InnerProbe,
    /// A jump to the code at `link`, until all the probes that it serves have fired.
    Detour,
    /// The same, but it stays.
    LastingDetour,
}

/// The bytes that divert the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A jump over the start of an instruction.
    Jump,
    /// The 32-bit offset of a jump or call.
    Offset,
    /// A short jump to a slot.
    ShortJump,
    /// The 8-bit offset of a jump, turned to a slot.
    ShortOffset,
}

impl Form {
    pub fn length(self) -> u32 {
        [JUMP_SIZE, 4, 2, 1][self as usize]
    }
}

/// A place where the program is diverted. Like all places here, it counts from the start of the text.
#[derive(Clone, Copy, Debug)]
pub struct Diversion {
    pub at: u32,
    pub form: Form,
    /// From its end to its slot. For a detour that holds a call, the offset in its code that the call returns to.
    pub hop: i8,
    /// An index into the hosts, if one gave the slot.
    pub host: Option<u32>,
}

/// Instructions that were moved.
#[derive(Clone, Debug)]
pub struct Detour {
    /// The bytes that it stands in for.
    pub covers: u8,
    pub is_lasting: bool,
    pub original: [u8; 5],
    /// Encoded as if it were at the start of the text.
    pub code: Vec<u8>,
    /// A bit for each 32-bit offset in the code that reaches into the module.
    pub fixups: u64,
    /// For each probe, the offset in the code that it replaces, and the fact that it shows.
    pub probes: Vec<(u32, u32)>,
}

/// A diversion, and what it leads to.
pub struct Group {
    pub diversion: Diversion,
    pub purpose: Purpose,
}

pub enum Purpose {
    /// It shows this fact.
    Probe(u32),
    Detour(Box<Detour>),
}

#[derive(Default)]
struct Writer {
    sites: Vec<u8>,
    detours: Vec<u8>,
    facts: Vec<Option<u32>>,
    work_size: usize,
}

/// The plan, and the fact of each site.
pub fn write(
    extent: &Extent,
    hosts: &[(Diversion, Detour)],
    groups: &[Group],
    reprotect: bool,
    moment: Moment,
) -> (Vec<u8>, Vec<Option<u32>>) {
    let (mut guests, mut next) = (vec![0..0; hosts.len()], hosts.len() as u32);
    let mut flags_of = |group: &Group| {
        let flags = match &group.purpose {
            Purpose::Probe(_) => next..next + 1,
            Purpose::Detour(detour) => next + 1..next + 1 + detour.probes.len() as u32,
        };
        next = flags.end;
        group.diversion.host.into_iter().for_each(|host| guests[host as usize] = flags.clone());
    };
    groups.iter().for_each(&mut flags_of);

    let mut writer = Writer::default();
    for ((diversion, detour), guest) in hosts.iter().zip(guests) {
        writer.detour(diversion, detour, guest);
    }
    for Group { diversion, purpose } in groups {
        match purpose {
            Purpose::Probe(fact) => writer.probe(diversion, Role::Probe, 0, *fact),
            Purpose::Detour(detour) => {
                let first = writer.facts.len() as u32 + 1;
                writer.detour(diversion, detour, first..first + detour.probes.len() as u32);
                for (&(at, fact), link) in detour.probes.iter().zip(1..) {
                    writer.probe(
                        &Diversion { at, form: Form::Offset, hop: 0, host: None },
                        Role::InnerProbe,
                        link,
                        fact,
                    );
                }
            }
        }
    }
    let Writer { sites, detours, facts, work_size } = writer;
    let (size, count) = ((HEAD_SIZE + sites.len() + detours.len()) as u64, facts.len() as u64);
    let code_size = ((STATE_SIZE + RUNTIME.code.len() + work_size) as u64 + SPARE_SIZE).next_multiple_of(PAGE);
    let area_size = flags_size(count) + code_size;
    let is_removable = moment == Moment::WhileRunning;
    let Extent { text, whole, .. } = extent;
    let head = [
        MAGIC,
        size,
        count,
        area_size,
        text.start,
        text.end - text.start,
        whole.start,
        whole.end,
        reprotect.into(),
        is_removable.into(),
    ];
    ([head.map(u64::to_le_bytes).as_flattened(), &sites, &detours].concat(), facts)
}

/// The part of a work area that the flags take.
pub fn flags_size(sites: u64) -> u64 {
    (sites + 1).next_multiple_of(PAGE)
}

impl Writer {
    fn site(&mut self, diversion: &Diversion, role: Role, link: u32, covers: u8) {
        self.sites.extend([diversion.at, link].map(u32::to_le_bytes).as_flattened());
        self.sites.extend([role as u8, diversion.form as u8, diversion.hop as u8, covers]);
    }

    fn probe(&mut self, diversion: &Diversion, role: Role, link: u32, fact: u32) {
        self.site(diversion, role, link, diversion.form.length() as u8);
        self.facts.push(Some(fact));
        self.work_size += STUB_SIZE;
    }

    fn detour(&mut self, diversion: &Diversion, detour: &Detour, serves: Range<u32>) {
        let role = if detour.is_lasting { Role::LastingDetour } else { Role::Detour };
        self.site(diversion, role, self.detours.len() as u32, detour.covers);
        self.facts.push(None);
        self.detours.extend(detour.fixups.to_le_bytes());
        self.detours.extend(serves.start.to_le_bytes());
        self.detours.extend([serves.len() as u8, detour.code.len() as u8]);
        self.detours.extend(detour.original.iter().chain(&detour.code));
        // It is moved up rather than cross a cache line.
        self.work_size += 2 * detour.code.len();
    }
}

/// The head of a plan.
pub struct Head {
    pub size: u64,
    pub sites: u64,
    /// The memory that the runtime needs for the flags, its state, and the stubs and detours.
    pub area_size: u64,
    pub text_size: u64,
    /// Whether its probes can all be taken out of a running process.
    pub is_removable: bool,
}

/// What one site means to a thread that was stopped in the module.
pub struct Footprint {
    /// The thread must not go on from here once the site is installed.
    pub inside: Range<u32>,
    /// Nor from here once it is removed.
    pub slot: Option<u32>,
    /// The flags that decide whether it is installed.
    pub flags: Range<u32>,
}

impl Head {
    pub fn read(plan: &[u8]) -> Option<Head> {
        let (words, _) = plan.get(..HEAD_SIZE)?.as_chunks();
        let word = |index: usize| u64::from_le_bytes(words[index]);
        (word(0) == MAGIC).then(|| Head {
            size: word(1),
            sites: word(2),
            area_size: word(3),
            text_size: word(5),
            is_removable: word(9) != 0,
        })
    }
}

/// The sites in the module's own code, or `None` if the plan is damaged.
pub fn footprints(plan: &[u8]) -> Option<Vec<Footprint>> {
    let number = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let size = (Head::read(plan)?.sites as usize).checked_mul(SITE_SIZE)?;
    let (sites, detours) = plan[HEAD_SIZE..].split_at_checked(size)?;
    let sites = sites.as_chunks::<SITE_SIZE>().0.iter().zip(0..).filter(|(site, _)| site[8] != Role::InnerProbe as u8);
    let footprints = sites.map(|(site, index)| {
        let (at, link, &[.., role, form, hop, covers]) = (number(site, 0)?, number(site, 4)? as usize, site);
        let form = *[Form::Jump, Form::Offset, Form::ShortJump, Form::ShortOffset].get(usize::from(form))?;
        let flags = if role == Role::Probe as u8 {
            index..index + 1
        } else {
            let first = number(detours, link + 8)?;
            first..first.checked_add((*detours.get(link + 12)?).into())?
        };
        let slot = (form.length() <= 2).then(|| at.wrapping_add(form.length()).wrapping_add_signed((hop as i8).into()));
        Some(Footprint { inside: at.checked_add(1)?..at.checked_add(covers.into())?, slot, flags })
    });
    footprints.collect()
}
