//! Makes the source probes of a program that `probity cc` built into goals, by reading them from its memory after a run.
//!
//! The search sees each probe as a counter, and so each distinct way through a decision: those lead it on. A suite
//! needs far fewer ways than there are, so the choice of tests sees what they prove instead.

use std::ops::Range;

use probity_binary::Binary;
use probity_coverage::source::{Notes, UNITS_SECTION, dump};
use probity_engine::Machine;
use probity_model::{GuestAddress, Probe};

/// The four words that describe a unit.
const DESCRIPTOR: usize = 32;
/// A program can overwrite anything, so no longer notes are believed.
const LONGEST: u64 = 1 << 30;

#[derive(Default)]
pub struct SourceProbes {
    /// Whether tests are being chosen.
    pub choosing: bool,
    units: Vec<Unit>,
    /// Descriptors that have not been readable yet: their library was closed again.
    pending: Vec<GuestAddress>,
    modules_seen: usize,
}

struct Unit {
    address: GuestAddress,
    notes: Notes,
    encoded_notes: Vec<u8>,
    /// As the last run left them.
    probes: Vec<u8>,
    /// Of all the runs that [`SourceProbes::keep`] was called for.
    kept: Vec<u8>,
    /// For each probe, the goals that it meets. Those that are not probes are numbered after the probes.
    goals: Vec<Vec<u32>>,
}

impl SourceProbes {
    /// Raises the counters of the run that has just exited.
    pub fn count(&mut self, machine: &mut Machine) {
        self.discover(machine);
        for unit in &mut self.units {
            unit.refresh(machine);
            for probe in (0..).zip(&unit.probes).filter(|(_, set)| **set != 0).map(|(probe, _)| probe) {
                let goals = if self.choosing { &unit.goals[probe as usize] } else { std::slice::from_ref(&probe) };
                goals.iter().for_each(|&goal| machine.raise(Probe::Source { unit: unit.address, goal }));
            }
        }
    }

    /// Adds the last run to [`Self::take_dump`].
    pub fn keep(&mut self, machine: &Machine) {
        for unit in &mut self.units {
            unit.refresh(machine);
            unit.kept.iter_mut().zip(&unit.probes).for_each(|(kept, set)| *kept |= set);
        }
    }

    /// The lines of the last run, by file. A file comes once for each unit.
    pub fn lines(&mut self, machine: &Machine) -> Vec<(String, Vec<u32>)> {
        let mut all = Vec::new();
        for unit in &mut self.units {
            unit.refresh(machine);
            let mut files = Vec::from_iter(unit.notes.files.iter().map(|file| (file.path.clone(), Vec::new())));
            for at in unit.notes.lines_run(&unit.probes) {
                files.get_mut(at.file as usize).into_iter().for_each(|(_, lines)| lines.push(at.line));
            }
            all.extend(files.into_iter().filter(|(_, lines)| !lines.is_empty()));
        }
        all
    }

    /// Empty for a program without source probes.
    pub fn take_dump(&mut self) -> Vec<u8> {
        let take =
            |unit: &mut Unit| dump(&unit.encoded_notes, &std::mem::replace(&mut unit.kept, vec![0; unit.probes.len()]));
        self.units.iter_mut().flat_map(take).collect()
    }

    fn discover(&mut self, machine: &Machine) {
        for module in machine.modules()[self.modules_seen..].iter().filter(|module| !module.under_test.is_empty()) {
            let section = Binary::open(&module.path).ok().and_then(|binary| binary.section(UNITS_SECTION));
            let Range { start, end } = section.unwrap_or_default();
            self.pending
                .extend((module.to_guest(start).0..module.to_guest(end).0).step_by(DESCRIPTOR).map(GuestAddress));
        }
        self.modules_seen = machine.modules().len();
        self.pending.retain(|&descriptor| Unit::read(machine, descriptor).map(|unit| self.units.push(unit)).is_none());
    }
}

impl Unit {
    fn refresh(&mut self, machine: &Machine) {
        if machine.read(self.address, &mut self.probes).is_err() {
            self.probes.fill(0);
        }
    }

    fn read(machine: &Machine, descriptor: GuestAddress) -> Option<Unit> {
        let word = |index: u64| {
            let mut bytes = [0; 8];
            machine.read(descriptor + 8 * index, &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
        };
        let mut encoded_notes = vec![0; word(1).filter(|&length| length <= LONGEST)? as usize];
        machine.read(GuestAddress(word(0)?), &mut encoded_notes).ok()?;
        let (notes, _) =
            Notes::decode(&encoded_notes).ok().filter(|(notes, _)| word(3) == Some(notes.probes.into()))?;

        let mut goals: Vec<_> = (0..notes.probes).map(|probe| vec![probe]).collect();
        let mut first = notes.probes;
        for decision in notes.decisions() {
            for (probe, facts) in decision.meanings()? {
                // Four goals a condition: each value, and each value unmasked.
                let goals_of = |((condition, value), unmasked)| {
                    let seen = first + 4 * condition as u32 + u32::from(value);
                    [seen, seen + 2 * u32::from(unmasked)]
                };
                *goals.get_mut(probe as usize)? = facts.into_iter().flat_map(goals_of).collect();
            }
            first += 4 * decision.conditions.len() as u32;
        }
        let probes = vec![0; goals.len()];
        Some(Unit { address: GuestAddress(word(2)?), notes, encoded_notes, kept: probes.clone(), probes, goals })
    }
}
