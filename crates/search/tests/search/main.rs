//! Whole searches and minimising, on small fake programs.

mod fake;

use fake::Step::*;
use fake::{Fake, Step};
use probity_model::{Case, Outcome};
use probity_search::*;

const UNLIMITED: Allowance = Allowance { runs: u64::MAX, paths: u64::MAX };

fn settings(strategy: Strategy) -> Settings {
    Settings { strategy, seed: 7, fuel: 1 << 30, ..Settings::default() }
}

/// Searches until a budget is met or nothing is left.
fn search(fake: &mut Fake, settings: Settings, runs: u64, paths: u64) -> (Stats, Vec<Finding>) {
    let mut search = Search::new(settings, Grammars::default());
    loop {
        let stats = search.stats();
        let left = Allowance { runs: runs - stats.runs, paths: paths - stats.paths };
        if left.runs == 0 || left.paths == 0 || search.step(fake, left) == Progress::Exhausted {
            return (stats, search.take_findings());
        }
    }
}

fn explore(fake: &mut Fake, strategy: Strategy, paths: u64) -> Stats {
    search(fake, settings(strategy), u64::MAX, paths).0
}

/// Rooms that are called in turn, each with two nested guards and then a loop that branches on fresh input.
fn maze(rooms: usize, passes: usize) -> Fake {
    let start = |room| rooms + 1 + 7 * room;
    let mut steps: Vec<Step> = (0..rooms).map(|room| Call(start(room))).chain([Return]).collect();
    for room in 0..rooms {
        let (at, offset) = (start(room), 4 * room * (passes + 2));
        steps.extend([
            Unless { offset, value: 0x1234_5678, to: at + 3 },
            Unless { offset: offset + 4, value: 0x9abc_def0, to: at + 3 },
            Mark,
            Unless { offset: offset + 8, value: 77, to: at + 5 },
            Mark,
            Repeat { passes, to: at + 3 },
            Return,
        ]);
    }
    Fake::new(steps)
}

#[test]
fn pshc_covers_everything_in_paths_that_do_not_depend_on_trip_counts() {
    let paths = [10, 100, 1000].map(|passes| {
        let mut fake = maze(4, passes);
        let stats = explore(&mut fake, Strategy::Pshc, u64::MAX);
        assert_eq!(stats.covered, fake.edges());
        stats.paths
    });
    assert_eq!(paths, [13; 3], "the first path, and one for each guard");
}

#[test]
fn the_lead_of_pshc_over_dfs_grows_with_the_program() {
    let leads = [4, 32, 128].map(|rooms| {
        let pshc = explore(&mut maze(rooms, 10), Strategy::Pshc, u64::MAX);
        pshc.covered - explore(&mut maze(rooms, 10), Strategy::Dfs, pshc.paths).covered
    });
    assert!(0 < leads[0] && leads[0] < leads[1] && leads[1] < leads[2], "{leads:?}");
}

#[test]
fn dfs_takes_every_path_once() {
    assert_eq!(explore(&mut maze(2, 2), Strategy::Dfs, u64::MAX).paths, (3 * 4) * (3 * 4));
}

#[test]
fn pshc_crosses_a_covered_edge_to_reach_unvisited_blocks() {
    // The second guard holds only if the first does on both passes.
    let steps = vec![
        Unless { offset: 0, value: 1, to: 2 },
        Mark,
        UnlessCount { byte: 1, count: 2, to: 4 },
        Mark,
        Repeat { passes: 2, to: 0 },
    ];
    let mut fake = Fake::new(steps);
    assert_eq!(explore(&mut fake, Strategy::Pshc, u64::MAX).covered, fake.edges());
}

#[test]
fn a_path_dropped_to_save_memory_is_rebuilt_and_not_counted_again() {
    let (mut roomy, mut tight) = (maze(4, 10), maze(4, 10));
    tight.path_memory = 1 << 30;
    let [roomy, tight] = [&mut roomy, &mut tight].map(|fake| explore(fake, Strategy::Pshc, u64::MAX));
    assert_eq!((tight.paths, tight.covered), (roomy.paths, roomy.covered));
    assert!(tight.runs > roomy.runs);
}

#[test]
fn budgets_are_met_exactly_and_a_seed_decides_everything() {
    for strategy in [Strategy::Hybrid, Strategy::Random, Strategy::Dfs] {
        for runs in [1, 2, 33, 2_000] {
            let mut fake = maze(3, 10);
            let first = search(&mut fake, settings(strategy), runs, u64::MAX);
            assert_eq!((first.0.runs, fake.runs), (runs, runs));
            assert_eq!(first, search(&mut maze(3, 10), settings(strategy), runs, u64::MAX));
        }
    }
    assert_eq!(explore(&mut maze(3, 10), Strategy::Hybrid, 2).paths, 2);
}

#[test]
fn mutation_ends_once_everything_has_long_been_covered() {
    let mut fake = nested_magic();
    assert_eq!(explore(&mut fake, Strategy::Hybrid, u64::MAX).covered, fake.edges());
}

fn needs(technique: Technique, also_without: &[Technique], program: impl Fn() -> Fake) {
    let covers = |without: Vec<Technique>| {
        let mut fake = program();
        let settings = Settings { without, ..settings(Strategy::Hybrid) };
        search(&mut fake, settings, 60_000, u64::MAX).0.covered == fake.edges()
    };
    assert!(covers(also_without.to_vec()), "with {technique:?}");
    assert!(!covers([also_without, &[technique]].concat()), "without {technique:?}");
}

fn nested_magic() -> Fake {
    let guard = |depth: usize| Unless { offset: 4 * depth, value: 0xdead_beef >> depth, to: 9 };
    Fake::new(vec![guard(0), guard(1), guard(2), Mark])
}

#[test]
fn solving_and_operands_each_pass_magic_numbers() {
    needs(Technique::Solving, &[Technique::Operands, Technique::Distance], nested_magic);
    needs(Technique::Operands, &[Technique::Solving, Technique::Distance], nested_magic);
}

#[test]
fn distance_passes_a_guard_on_a_counter() {
    needs(Technique::Distance, &[], || Fake::new(vec![UnlessCount { byte: b'%', count: 777, to: 2 }, Mark]));
}

#[test]
fn a_long_input_is_not_cut_off_for_being_long() {
    // Each pass stands for the work on one of the bytes that the first guard asks for.
    let mut fake = Fake::new(vec![UnlessCount { byte: b'[', count: 900, to: 9 }, Repeat { passes: 900, to: 1 }]);
    let mut search = Search::new(settings(Strategy::Random), Grammars::default());
    while search.stats().covered < fake.edges() && search.stats().runs < 60_000 {
        search.step(&mut fake, UNLIMITED);
    }
    assert_eq!((search.stats().covered, fake.hangs), (fake.edges(), 0));
}

#[test]
fn a_long_case_is_trimmed_before_it_is_traced() {
    // Each long case comes to a guard of its own. They are so many that mutation has not yet trimmed them all.
    let room = |index: u8| {
        let to = 3 * usize::from(index) + 3;
        [UnlessCount { byte: 128 + index, count: 9, to }, Unless { offset: 0, value: 77, to }, Mark]
    };
    let mut fake = Fake::new((0..20).flat_map(room).collect());
    let without = vec![Technique::Operands, Technique::Distance];
    let mut search = Search::new(Settings { without, ..settings(Strategy::Hybrid) }, Grammars::default());
    // The very first case is traced as it is.
    search.import(Case::default());
    (0..20).for_each(|index| search.import(Case::from_input([&[128 + index; 9][..], &[b'a'; 2000]].concat())));
    while fake.traced.len() < 5 && search.stats().runs < 60_000 {
        search.step(&mut fake, UNLIMITED);
    }
    assert!(matches!(fake.traced[..], [0, 9..256, 9..256, 9..256, 9..256]), "{:?}", fake.traced);
}

#[test]
fn arguments_come_from_the_option_table_and_stay_valid() {
    let mut fake = Fake::new(vec![
        UnlessArgument { word: b"--verbose", to: 9 },
        UnlessArgument { word: b"--width=8", to: 9 },
        Mark,
    ]);
    let option = |name: &str, value| CommandOption { name: name.into(), value };
    fake.dictionary.options = vec![option("--verbose", OptionValue::None), option("--width", OptionValue::Required)];
    let (stats, findings) = search(&mut fake, Settings { generated_args: 2, ..settings(Strategy::Random) }, 50_000, 1);
    assert_eq!(stats.covered, fake.edges());
    for finding in findings {
        assert!(matches!(finding, Finding::Kept(case) if case.args.len() <= 2 && !case.args.concat().contains(&0)));
    }
}

#[test]
fn a_crash_and_a_hang_are_each_reported_once_and_hangs_cost_little() {
    let mut fake = Fake::new(vec![
        UnlessCount { byte: b'a', count: 1, to: 2 },
        Fault,
        UnlessCount { byte: b'b', count: 1, to: 4 },
        Repeat { passes: usize::MAX, to: 3 },
    ]);
    let settings = Settings { fuel: 1 << 40, ..settings(Strategy::Random) };
    let (stats, findings) = search(&mut fake, settings, 20_000, 1);
    let is_hang = |finding: &Finding| match finding {
        Finding::Failed(_, outcome) => Some(*outcome == Outcome::Hang),
        Finding::Kept(_) => None,
    };
    let mut failures: Vec<bool> = findings.iter().filter_map(is_hang).collect();
    failures.sort();
    assert_eq!(failures, [false, true]);
    assert!(stats.cost < 1 << 32);
}

fn probes_of<'a>(fake: &mut Fake, cases: impl IntoIterator<Item = &'a Case>) -> Vec<u32> {
    let mut reached = vec![0; fake.counters().len()];
    for case in cases {
        fake.run(case, u64::MAX);
        reached.iter_mut().zip(fake.counters()).for_each(|(reached, &count)| *reached += u32::from(count > 0));
    }
    reached
}

#[test]
fn minimising_keeps_all_coverage_with_nothing_to_spare_wherever_it_is_stopped() {
    let mut fake = maze(3, 2);
    let kept = |finding| if let Finding::Kept(case) = finding { Some(case) } else { None };
    let cases: Vec<Case> =
        search(&mut fake, settings(Strategy::Hybrid), 5_000, 99).1.into_iter().filter_map(kept).collect();
    let before = probes_of(&mut fake, &cases);
    for budget in [0, 1, 10, 100, u32::MAX] {
        let mut left = budget;
        let chosen =
            minimise(&mut fake, cases.clone(), 1 << 30, &mut || left.checked_sub(1).map(|less| left = less).is_none());
        let after = probes_of(&mut fake, chosen.iter().map(|chosen| &chosen.case));
        assert!(before.iter().zip(&after).all(|(&before, &after)| before == 0 || after > 0));
        assert!(chosen.len() < cases.len() && chosen.iter().all(|chosen| !chosen.unique.is_empty()));
        let unique: usize = chosen.iter().map(|chosen| chosen.unique.len()).sum();
        assert_eq!(unique, after.iter().filter(|&&reached| reached == 1).count());
    }
}

#[test]
fn minimising_shrinks_makes_printable_and_leaves_failures_out() {
    let mut fake = Fake::new(vec![
        Unless { offset: 2, value: u32::from_le_bytes(*b"\xffKEY"), to: 9 },
        UnlessCount { byte: b'!', count: 1, to: 9 },
        Fault,
    ]);
    let cases = [&b"\x01\x02\xffKEY\x03 tail"[..], b"..\xffKEY!", b"other"].map(Case::from_input).to_vec();
    let chosen = minimise(&mut fake, cases, 1 << 30, &mut || false);
    let inputs: Vec<&[u8]> = chosen.iter().map(|chosen| &chosen.case.input[..]).collect();
    assert_eq!(inputs, [&b"aa\xffKEY"[..], b""]);
}

#[test]
fn minimising_joins_cases_while_no_coverage_is_lost() {
    let letters = [b'w', b'x', b'y', b'z'];
    let guard = |(index, byte)| [UnlessCount { byte, count: 1, to: 2 * index + 2 }, Mark];
    let mut fake = Fake::new(letters.into_iter().enumerate().flat_map(guard).collect());
    let chosen = minimise(&mut fake, letters.map(|letter| Case::from_input([letter])).to_vec(), 1 << 30, &mut || false);
    let inputs: Vec<&[u8]> = chosen.iter().map(|chosen| &chosen.case.input[..]).collect();
    // A single case with all four would take no guard's other side.
    assert_eq!(inputs, [&b"wxy"[..], b"z"]);
}
