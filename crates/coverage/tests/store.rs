//! The coverage file, the store and merging, on seeded random data.

use std::ops::Range;
use std::sync::atomic::Ordering;

use fastrand::Rng;
use probity_coverage::{Branch, Coverage, FILE_NAME, FormatError, Function, ModuleCoverage, SourceLine};
use probity_coverage::{ModuleFile, Store, StoreError};
use probity_model::ModuleAddress;

const NAMES: [&str; 4] = ["a.c", "two words", "line\nbreak \"\\", "\u{1b}é"];

/// The same seed gives the same program; `ran` decides what is covered.
fn sample(seed: u64, ran: &mut Rng) -> Coverage {
    let random = &mut Rng::with_seed(seed);
    let source = |random: &mut Rng| {
        random.bool().then(|| SourceLine { file: NAMES[random.usize(..4)].into(), line: random.u32(1..99) })
    };
    let mut coverage = Coverage::default();
    for name in &NAMES[..random.usize(1..4)] {
        let mut module = ModuleCoverage { build: format!("{name}{seed}"), ..ModuleCoverage::default() };
        for line in (0..random.usize(..200)).filter_map(|_| source(random)) {
            module.lines.entry(line.file).or_default().insert(line.line, ran.bool());
        }
        for _ in 0..random.usize(1..5) {
            let mut function = Function { name: name.to_string(), source: source(random), ..Function::default() };
            for _ in 0..random.usize(..40) {
                function.blocks.insert(ModuleAddress(random.u64(..)), ran.bool());
                let branch = Branch { taken: ran.bool(), not_taken: ran.bool(), source: source(random) };
                function.branches.insert(ModuleAddress(random.u64(..)), branch);
            }
            module.functions.insert(ModuleAddress(random.u64(..)), function);
        }
        coverage.modules.insert(name.to_string(), module);
    }
    coverage
}

fn merged(mut first: Coverage, second: Coverage) -> Coverage {
    first.merge(second).unwrap();
    first
}

#[test]
fn what_is_saved_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Coverage::load(folder.path()).unwrap_err().to_string().contains("holds no coverage"));
    for seed in 0..100 {
        let coverage = sample(seed, &mut Rng::with_seed(seed));
        std::fs::write(folder.path().join(probity_coverage::FILE_NAME), coverage.to_string()).unwrap();
        assert_eq!(Coverage::load(folder.path()).unwrap(), coverage);
    }
    let files: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(files, [FILE_NAME]);
}

#[test]
fn bad_text_is_refused_with_its_place() {
    let error = |text: &str| text.parse::<Coverage>().unwrap_err();
    assert_eq!(error(""), FormatError::NotCoverage);
    assert_eq!(error("probity-coverage 2\nend\n"), FormatError::Version(2));
    assert_eq!(error("probity-coverage 1\nmodule \"a\"\n"), FormatError::CutShort);
    assert_eq!(error("probity-coverage 1\nmodule \"a\"\nblocks +0\nend\n"), FormatError::Damaged(3));
    assert_eq!(error("probity-coverage 1\nmodule \"a\"\nfunction 0:1 10 \"f\"\nend\n"), FormatError::Damaged(3));
}

#[test]
fn damaged_text_is_refused_or_means_something() {
    let random = &mut Rng::with_seed(1);
    for seed in 0..1000 {
        let mut bytes = sample(seed % 10, random).to_string().into_bytes();
        let at = random.usize(..bytes.len());
        bytes[at] = *random.choice(b"+-~@:? \n\"f9\xc3").unwrap();
        if let Ok(coverage) = String::from_utf8_lossy(&bytes).parse::<Coverage>() {
            assert_eq!(coverage.to_string().parse(), Ok(coverage));
        }
    }
}

#[test]
fn merging_is_a_union() {
    let random = &mut Rng::with_seed(2);
    let blocks = |coverage: &Coverage| Vec::from_iter(coverage.functions().flat_map(|it| it.blocks.values().copied()));
    for seed in 0..50 {
        let (a, b) = (sample(seed, random), sample(seed, random));
        let both = merged(a.clone(), b.clone());
        assert_eq!(blocks(&both), Vec::from_iter(blocks(&a).iter().zip(blocks(&b)).map(|(a, b)| a | b)));
        assert_eq!(both, merged(b, a.clone()));
        assert_eq!(both, merged(both.clone(), a));
    }
}

#[test]
fn different_builds_are_not_mixed_but_a_renamed_copy_is() {
    let random = &mut Rng::with_seed(3);
    let (original, other) = (sample(1, random), sample(2, random));
    let mut coverage = original.clone();
    assert_eq!(coverage.merge(other).unwrap_err().builds, ["a.c1", "a.c2"]);
    assert_eq!(coverage, original);

    let renamed =
        Coverage { modules: [("copy".into(), original.modules["a.c"].clone())].into(), ..Coverage::default() };
    assert_eq!(merged(coverage, renamed), original);
}

#[test]
fn a_recorder_gives_back_what_many_threads_marked_and_counted() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::create(folder.path()).unwrap();
    let code = ModuleAddress(0x1003)..ModuleAddress(0x1403);
    let module = ModuleFile { path: "/bin/p".into(), build: "ab".into(), code: code.clone(), contents: b"image" };
    let mut random = Rng::with_seed(1);
    let starts = (0..40).map(|_| code.start + random.u64(..0x380)).collect::<Vec<_>>();
    let blocks: Vec<_> = starts.into_iter().map(|start| start..start + random.u64(1..100)).collect();
    let (marked, counted) = blocks.split_at(10);
    let record = || {
        let recorder = store.recorder(&module, true).unwrap();
        marked.iter().for_each(|block| recorder.mark_block(block.clone()));
        recorder.mark_block(ModuleAddress(0)..code.start);
        recorder.mark_branch(code.end, true);
        recorder.mark_branch(code.start, false);
        let counters = counted.iter().map(|block| recorder.block_counter(block.clone()));
        for counter in counters.chain([recorder.branch_counter(code.start + 9, true)]) {
            counter.unwrap().fetch_add(1, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(record))));

    let observed = store.observed(&store.modules().unwrap()[0], code.start).unwrap();
    for address in (0xf00..0x1500).map(ModuleAddress) {
        let holding = |blocks: &[Range<_>]| blocks.iter().filter(|block| block.contains(&address)).count() as u64;
        assert_eq!(holding(&observed.code) > 0, holding(&blocks) > 0, "{address:?}");
        let counts = observed.code_counts.iter().filter(|(block, _)| block.contains(&address));
        assert_eq!(counts.map(|(_, count)| count).sum::<u64>(), 4 * holding(counted), "{address:?}");
    }
    assert_eq!(observed.outcomes, [(code.start, false), (code.start + 9, true)]);
    let rebuilt = ModuleFile { build: "cd".into(), ..module };
    assert!(matches!(store.recorder(&rebuilt, false), Err(StoreError::DifferentBuild { .. })));
}

#[test]
fn what_either_side_measured_is_measured() {
    let whole = sample(3, &mut Rng::with_seed(3));
    let mut blind = whole.clone();
    for module in blind.modules.values_mut() {
        let (entry, function) = module.functions.pop_first().unwrap();
        module.unmeasured.functions.insert(entry);
        module.unmeasured.blocks.extend(function.blocks.keys());
        module.unmeasured.branches.extend(function.branches.keys());
    }
    assert_eq!(merged(blind.clone(), blind.clone()), blind);
    assert_eq!(merged(blind.clone(), whole.clone()), whole);
    assert_eq!(merged(whole.clone(), blind), whole);
}
