//! Builds small C programs and explores them by solving alone.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::Write;
use std::mem::discriminant;
use std::process::{Command, Output, Stdio};

use probity_concolic::Tracer;
use probity_engine::{Machine, Watch};
use probity_model::{Case, Keep, Outcome, Path, Target, Verdict};
use probity_solver::Options;

pub const FUEL: u64 = 50_000_000;

const PRELUDE: &str = "#include <ctype.h>\n#include <math.h>\n#include <setjmp.h>\n#include <stdint.h>\n\
                       #include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n";

pub struct Program {
    pub machine: Machine,
    pub tracer: Tracer,
    pub target: Target,
    _folder: tempfile::TempDir,
}

impl Program {
    pub fn new(source: &str, flags: &str, generated_args: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (file, program) = (folder.path().join("p.c"), folder.path().join("p"));
        std::fs::write(&file, [PRELUDE, source].concat()).unwrap();
        let built = Command::new("gcc").arg("-w").args(flags.split(' ')).arg(&file).arg("-o").arg(&program).status();
        assert!(built.unwrap().success());
        let target = Target { program, argv0: "p".into(), generated_args, ..Target::default() };
        let machine = Machine::start(&target, probity_binary::scope(Vec::new())).unwrap();
        let solver = Options { cross_check: true, ..Options::default() };
        Self { machine, tracer: Tracer::with_solver(&target, solver), target, _folder: folder }
    }

    /// Traces a case, and checks that the trace did what a plain run does.
    pub fn trace(&mut self, case: &Case) -> Path {
        let plain = (self.machine.run(case, Watch::Edges, FUEL).outcome, self.machine.stdout().to_vec());
        let path = self.tracer.trace(&mut self.machine, case, FUEL);
        assert_eq!((path.run.outcome, self.machine.stdout().to_vec()), plain, "{case:?}");
        path
    }

    /// Explores breadth first from the empty case until a run ends as wanted. Gives its case and the paths traced.
    pub fn explore(&mut self, wanted: impl Fn(Outcome) -> bool) -> Option<(Case, usize)> {
        const TRIES: usize = 12;
        let (mut queue, mut seen) = (VecDeque::from([Case::default()]), BTreeSet::new());
        let mut tries = HashMap::new();
        for paths in 1..=400 {
            let mut path = self.trace(&queue.pop_front()?);
            let mut on_this_path = HashMap::new();
            for (index, decision) in path.decisions.iter().enumerate() {
                let stack = std::iter::successors(decision.context, |context| path.frames[context.0 as usize].caller);
                let returns: Vec<_> = stack.map(|context| path.frames[context.0 as usize].return_to).collect();
                // Each pass through a decision is a goal of its own, so that loops unroll.
                let pass =
                    on_this_path.entry((decision.site, discriminant(&decision.kind), returns.clone())).or_insert(0);
                *pass += 1;
                let tried = tries.entry((decision.site, decision.kind, returns, *pass)).or_insert(0);
                if *pass > TRIES || *tried >= 2 {
                    continue;
                }
                let Verdict::Found(cases) = path.solver.solve(index, Keep::Prefix).verdict else { continue };
                *tried += 1;
                for case in cases.into_iter().filter(|case| seen.insert(case.clone())) {
                    if wanted(self.machine.run(&case, Watch::Edges, FUEL).outcome) {
                        return Some((case, paths));
                    }
                    queue.push_back(case);
                }
            }
        }
        None
    }

    /// Runs the untouched program.
    pub fn run_natively(&self, case: &Case) -> Output {
        let mut command = Command::new(&self.target.program);
        command.args(&self.target.command_line(case)[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // The program may end before it has read everything.
        child.stdin.take().unwrap().write_all(&case.input).ok();
        child.wait_with_output().unwrap()
    }
}
