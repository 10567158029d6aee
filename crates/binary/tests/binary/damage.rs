use probity_binary::{Backtrace, Binary, Dictionary, Symbolizer, check_program};
use probity_model::{Cpu, GuestAddress, LoadedModule, Probe};

use crate::support::{Build, graph};

#[test]
fn a_damaged_file_gives_an_error_or_a_sound_graph() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut opened = 0;
    for (compiler, source) in
        [("gcc -O2 -g", "flow.c"), ("gcc -g -no-pie -lm", "words.c"), ("g++ -O2 -g1", "throw.cpp")]
    {
        let build = Build::new(compiler, source, "-lm -Wl,-z,noseparate-code");
        let (original, path) = (std::fs::read(build.path("p")).unwrap(), build.path("damaged"));
        for _ in 0..400 {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..40) {
                let (at, length) = (random.usize(..bytes.len() - 8), random.usize(1..=8));
                bytes[at..at + length].fill([0, 0xff, random.u8(..)][random.usize(..3)]);
            }
            std::fs::write(&path, bytes).unwrap();
            let verdict = check_program(&path);
            let Ok(binary) = Binary::open(&path) else {
                assert!(verdict.is_err());
                continue;
            };
            opened += 1;
            let cfg = graph(&binary);
            assert!(cfg.blocks().windows(2).all(|pair| pair[0].end <= pair[1].start));
            for block in cfg.blocks() {
                let successors = cfg.successors(cfg.block_at(block.last).unwrap());
                assert!(successors.iter().all(|next| (next.0 as usize) < cfg.blocks().len()));
                assert!((block.function.0 as usize) < cfg.functions().len());
            }
            Dictionary::build(&binary, &cfg);
            symbolize(&binary, cfg.blocks().iter().map(|block| GuestAddress(block.start.0)).collect());
        }
    }
    assert!(opened > 500);
}

fn symbolize(binary: &Binary, addresses: Vec<GuestAddress>) {
    let under_test = binary.code_under_test().into_iter().map(|it| GuestAddress(it.start.0)..GuestAddress(it.end.0));
    let range = GuestAddress(0)..GuestAddress(u64::MAX);
    let modules = [LoadedModule { path: binary.path().into(), bias: 0, range, under_test: under_test.collect() }];
    let mut symbolizer = Symbolizer::new();
    for address in addresses.iter().step_by(7) {
        symbolizer.unwind(&Cpu { rip: address.0, ..Cpu::default() }, &modules, |_, into| {
            into.copy_from_slice(&address.0.to_le_bytes());
            true
        });
    }
    symbolizer.coverage(&modules, addresses.iter().map(|&start| Probe::Block { start, end: start + 9 })).unwrap();
    symbolizer.frames(&Backtrace { addresses }, &modules);
}
