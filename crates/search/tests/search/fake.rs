//! An executor for programs of a few kinds of step, each of which is one block.

use probity_model::*;
use probity_search::*;

#[derive(Clone, Copy)]
pub enum Step {
    /// Jumps unless the four bytes at an offset, moved on by four for each pass of a loop, are this value.
    Unless {
        offset: usize,
        value: u32,
        to: usize,
    },
    /// Jumps unless the input holds this byte exactly so many times. No solver sees this.
    UnlessCount {
        byte: u8,
        count: usize,
        to: usize,
    },
    /// Jumps unless this is one of the arguments.
    UnlessArgument {
        word: &'static [u8],
        to: usize,
    },
    /// Jumps back until the loop has made this many passes.
    Repeat {
        passes: usize,
        to: usize,
    },
    Call(usize),
    Return,
    Mark,
    Fault,
}

pub struct Fake {
    steps: Vec<Step>,
    probes: Vec<Probe>,
    counters: Vec<u16>,
    compares: Vec<Compare>,
    pub dictionary: Dictionary,
    /// What each path claims to hold.
    pub path_memory: usize,
    pub runs: u64,
    pub hangs: u64,
    /// The size of each case that was traced.
    pub traced: Vec<usize>,
}

fn address(step: usize) -> GuestAddress {
    GuestAddress(0x1000 + 0x100 * step as u64)
}

struct Flips {
    case: Case,
    /// For each decision, the word that takes its other side.
    words: Vec<(usize, u32)>,
    memory: usize,
}

impl PathSolver for Flips {
    fn solve(&mut self, decision: usize, _: Keep) -> Solved {
        let ((offset, value), mut case) = (self.words[decision], self.case.clone());
        case.input.resize(case.input.len().max(offset + 4), 0);
        case.input[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
        Solved { verdict: Verdict::Found(vec![case]), cost: 10_000 }
    }

    fn memory(&self) -> usize {
        self.memory
    }
}

impl Fake {
    pub fn new(steps: Vec<Step>) -> Self {
        let sides = |step| [false, true].map(|taken| Probe::Branch { site: address(step), taken });
        let probes = (0..steps.len()).flat_map(sides).collect();
        let counters = vec![0; 2 * steps.len()];
        Self {
            steps,
            probes,
            counters,
            compares: Vec::new(),
            dictionary: Dictionary::default(),
            path_memory: 0,
            runs: 0,
            hangs: 0,
            traced: Vec::new(),
        }
    }

    /// The sides of all branches.
    pub fn edges(&self) -> usize {
        2 * self.steps.iter().filter(|step| step.target().is_some()).count()
    }
}

impl Step {
    fn target(self) -> Option<usize> {
        match self {
            Self::Unless { to, .. } | Self::UnlessCount { to, .. } => Some(to),
            Self::UnlessArgument { to, .. } | Self::Repeat { to, .. } => Some(to),
            _ => None,
        }
    }
}

impl Executor for Fake {
    fn run(&mut self, case: &Case, fuel: u64) -> Run {
        let run = self.trace(case, fuel).run;
        self.traced.pop();
        run
    }

    fn knows_code(&self) -> bool {
        true
    }

    fn counters(&self) -> &[u16] {
        &self.counters
    }

    fn probes(&self) -> &[Probe] {
        &self.probes
    }

    fn log_compares(&mut self, case: &Case, fuel: u64) -> Run {
        self.run(case, fuel)
    }

    fn compares(&self) -> &[Compare] {
        &self.compares
    }

    fn text_compares(&self) -> &[TextCompare] {
        &[]
    }

    fn trace(&mut self, case: &Case, fuel: u64) -> Path {
        self.runs += 1;
        self.traced.push(case.size());
        self.counters.fill(0);
        self.compares.clear();
        let (mut decisions, mut frames, mut words) = (Vec::new(), Vec::new(), Vec::new());
        let (mut at, mut pass, mut cost, mut stack) = (0, 0, 0, Vec::<(usize, ContextId)>::new());
        let outcome = loop {
            cost += 1_000;
            let (site, context) = (address(at), stack.last().map(|frame| frame.1));
            let mut differs = |left: u64, right: u64| {
                self.compares.push(Compare { site, left, right, bytes: 4, constant: true });
                left != right
            };
            let Some(&step) = self.steps.get(at) else { break Outcome::Exit(0) };
            at += 1;
            let taken = match step {
                _ if cost > fuel => break Outcome::Hang,
                Step::Fault => break Outcome::Crash(Crash { kind: DefectKind::Abort, signal: 6, at: site }),
                Step::Mark => continue,
                Step::Call(to) => {
                    stack.push((at, ContextId(frames.len() as u32)));
                    frames.push(CallFrame { return_to: address(at), caller: context });
                    at = to;
                    continue;
                }
                Step::Return => {
                    at = stack.pop().map_or(usize::MAX / 0x1000, |frame| frame.0);
                    continue;
                }
                Step::Unless { offset, value, to } => {
                    let offset = offset + 4 * pass;
                    let word = std::array::from_fn(|byte| case.input.get(offset + byte).copied().unwrap_or(0));
                    let taken = differs(u32::from_le_bytes(word).into(), value.into());
                    let kind = DecisionKind::Branch { taken, other: address(if taken { at } else { to }) };
                    decisions.push(Decision { site, kind, context });
                    words.push((offset, if taken { value } else { !value }));
                    taken
                }
                Step::UnlessCount { byte, count, .. } => {
                    differs(case.input.iter().filter(|&&other| other == byte).count() as u64, count as u64)
                }
                Step::UnlessArgument { word, .. } => case.args.iter().all(|arg| arg != word),
                Step::Repeat { passes, .. } => {
                    pass = (pass + 1) % passes;
                    pass != 0
                }
            };
            let counter = &mut self.counters[2 * (at - 1) + usize::from(taken)];
            *counter = counter.saturating_add(1);
            at = step.target().filter(|_| taken).unwrap_or(at);
        };
        self.hangs += u64::from(outcome == Outcome::Hang);
        let solver = Box::new(Flips { case: case.clone(), words, memory: self.path_memory });
        Path { decisions, frames, run: Run { outcome, cost }, solver }
    }

    fn block(&mut self, at: GuestAddress) -> Option<Block> {
        let index = (at.0.checked_sub(0x1000)? / 0x100) as usize;
        let step = *self.steps.get(index)?;
        let next = (!matches!(step, Step::Return | Step::Fault)).then_some(index + 1);
        Some(Block {
            start: address(index),
            end: address(index + 1),
            successors: next.into_iter().chain(step.target()).map(address).collect(),
            branch: step.target().map(|_| address(index)),
            callee: if let Step::Call(to) = step { Some(address(to)) } else { None },
        })
    }

    fn dictionary(&mut self) -> Dictionary {
        self.dictionary.clone()
    }
}
