use probity_binary::{Binary, Callee, Cfg, Exit};
use probity_model::GuestAddress;

use crate::support::{Build, address_of, graph, installed};
use crate::tracer::Tracee;

fn exits(binary: &Binary, cfg: &Cfg, name: &str) -> Vec<Exit> {
    let function = cfg.block(cfg.block_at(address_of(binary, name)).unwrap()).function;
    cfg.blocks().iter().filter(|block| block.function == function).map(|block| block.exit).collect()
}

#[test]
fn every_step_of_a_native_run_is_in_the_graph_of_the_stripped_program() {
    let compilers = [
        "gcc -O0",
        "gcc -O2",
        "gcc -O0 -fno-pie -no-pie",
        "gcc -O2 -fno-pie -static",
        "gcc -Os -fcf-protection -fno-plt -Wl,-z,pack-relative-relocs",
        "gcc -O2 -fno-asynchronous-unwind-tables",
        "clang -O0",
        "clang -O2",
    ];
    for compiler in installed(&compilers) {
        let build = Build::new(compiler, "flow.c", "&& strip p -o stripped");
        let cfg = graph(&build.open("stripped"));
        let tracee = Tracee::start(&build.path("stripped"), address_of(&build.open("p"), "main"), "abcefzd");
        let module = tracee.modules().remove(0);
        let mut switches = 0;
        for (instruction, next) in tracee.step_through_main() {
            let (at, next) = (module.to_module(GuestAddress(instruction.ip())), module.to_module(next));
            let id = cfg.block_at(at).unwrap_or_else(|| panic!("{compiler}: {at:?} is in no block"));
            let targets: Vec<_> = match cfg.block(id).exit {
                _ if at != cfg.block(id).last => continue,
                Exit::Return => continue,
                // Unoptimised code sends every computed `goto` through one jump, far from the table.
                Exit::Switch if cfg.successors(id).is_empty() && compiler.contains("-O0") => continue,
                Exit::Call { callee: Callee::Block(callee), .. } | Exit::TailCall(Callee::Block(callee)) => {
                    vec![callee]
                }
                _ => cfg.successors(id).into(),
            };
            switches += usize::from(cfg.block(id).exit == Exit::Switch);
            assert!(targets.iter().any(|&it| cfg.block(it).start == next), "{compiler}: {at:?} -> {next:?}");
        }
        assert!(switches >= 6, "{compiler}");
    }
}

#[test]
fn calls_are_named_and_those_that_never_return_have_no_successor() {
    for compiler in ["gcc -O0", "gcc -O0 -fno-plt", "gcc -O0 -static", "gcc -O0 -shared -fPIC"] {
        let build = Build::new(compiler, "flow.c", "");
        let binary = build.open("p");
        let cfg = graph(&binary);
        let describe = |exit| match exit {
            Exit::Call { callee: Callee::Import(id), returns } => Some((cfg.import_name(id).into(), returns)),
            Exit::Call { callee: Callee::Block(id), returns } => {
                Some((binary.function_name(cfg.block(id).start), returns))
            }
            _ => None,
        };
        let calls = |name| exits(&binary, &cfg, name).into_iter().filter_map(describe).collect::<Vec<(String, _)>>();
        assert_eq!(calls("die"), [("fputs".into(), true), ("exit".into(), false)], "{compiler}");
        assert!(calls("classify").iter().all(|(name, returns)| *returns == (name != "die")), "{compiler}");
        assert_eq!(calls("classify").len(), 5);
        for block in cfg.blocks().iter().filter(|block| matches!(block.exit, Exit::Call { returns: false, .. })) {
            assert_eq!(cfg.successors(cfg.block_at(block.start).unwrap()), []);
        }
    }
}

#[test]
fn cold_parts_and_tail_calls_are_told_apart_without_symbols() {
    let build = Build::new("gcc -O2", "flow.c", "&& strip p -o stripped");
    let (binary, stripped) = (build.open("p"), build.open("stripped"));
    let cfg = graph(&stripped);
    assert_eq!(cfg.blocks(), graph(&binary).blocks());
    let block = |name| cfg.block_at(address_of(&binary, name)).unwrap();
    assert_eq!(cfg.block(block("classify.cold")).function, cfg.block(block("classify")).function);
    assert_eq!(exits(&binary, &cfg, "tail"), [Exit::TailCall(Callee::Block(block("leaf")))]);
    assert_eq!(cfg.functions().len(), 7);
    let leaf = address_of(&binary, "leaf");
    assert_eq!(stripped.function_name(leaf + 3), format!("sub_{:x}", leaf.0));
}

#[test]
fn landing_pads_connect_the_handlers() {
    for compiler in installed(&["g++ -O0", "g++ -O2", "clang++ -O2"]) {
        let binary = Build::new(compiler, "throw.cpp", "").open("p");
        let cfg = graph(&binary);
        let mut reached = vec![cfg.block_at(address_of(&binary, "main")).unwrap()];
        let mut next = 0;
        while let Some(&block) = reached.get(next) {
            let new: Vec<_> = cfg.successors(block).iter().filter(|it| !reached.contains(it)).collect();
            reached.extend(new);
            next += 1;
        }
        let catches = |exit| matches!(exit, Exit::Call { callee: Callee::Import(id), .. } if cfg.import_name(id) == "__cxa_begin_catch");
        assert!(reached.iter().any(|&block| catches(cfg.block(block).exit)), "{compiler}");
    }
}
