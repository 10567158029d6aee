//! The coverage file and merging, on seeded random data.

use fastrand::Rng;
use probity_coverage::{Branch, Coverage, FILE_NAME, FormatError, Function, ModuleCoverage, SourceLine};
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
        coverage.save(folder.path()).unwrap();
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

    let renamed = Coverage { modules: [("copy".into(), original.modules["a.c"].clone())].into(), ..Coverage::default() };
    assert_eq!(merged(coverage, renamed), original);
}
