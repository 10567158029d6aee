//! What callers rely on besides the numbers.

use fastrand::Rng;
use probity_lift::{Binary, Block, BlockCache, Effects, Exit, MemoryAccess, Mnemonic, State, Term, Trap, Value};
use probity_model::{GuestAddress, gpr};

use crate::cases::{World, noise};
use crate::domains::{Twin, Twins, evaluate};

const START: GuestAddress = GuestAddress(0x1000);

fn world() -> World {
    World::random(&mut Rng::with_seed(5), START.0, 0x2000)
}

/// A state in which RAX is 1 and RBX is 2, or on the other input 3 and 4.
fn twins() -> (Twins, State<Twin>) {
    Twins::new([(1, 2), (3, 4)].map(|operands| {
        let mut world = world();
        (world.cpu.gpr[gpr::RAX], world.cpu.gpr[gpr::RBX]) = operands;
        world
    }))
}

fn terms_of(code: &[u8]) -> Vec<Term<u64>> {
    let (mut twins, mut state) = twins();
    evaluate(code, &mut state, &mut twins).unwrap();
    twins.terms
}

#[test]
fn a_comparison_in_an_earlier_block_is_one_term() {
    // cmp eax, ebx; jmp +0; jl +0
    let terms = terms_of(&[0x39, 0xd8, 0xeb, 0, 0x7c, 0]);
    assert_eq!(terms, [Term::Binary { op: Binary::LessSigned, a: 3, b: 4, width: 32 }]);
}

#[test]
fn flags_that_nothing_reads_cost_no_terms() {
    // test eax, ebx; add rax, rbx; inc rax
    assert_eq!(terms_of(&[0x85, 0xd8, 0x48, 0x01, 0xd8, 0x48, 0xff, 0xc0]).len(), 2);
}

#[test]
fn a_common_division_keeps_its_width() {
    // cqo; idiv rbx
    let terms = terms_of(&[0x48, 0x99, 0x48, 0xf7, 0xfb]);
    assert!(terms.contains(&Term::Binary { op: Binary::DivSigned, a: 3, b: 4, width: 64 }), "{terms:?}");
}

#[test]
fn string_code_stays_bytewise() {
    // movq xmm0, rax; movq xmm1, rbx; pminub xmm0, xmm1; pcmpeqb xmm0, xmm1; por xmm0, xmm1; pmovmskb eax, xmm0
    let code =
        b"\x66\x48\x0f\x6e\xc0\x66\x48\x0f\x6e\xcb\x66\x0f\xda\xc1\x66\x0f\x74\xc1\x66\x0f\xeb\xc1\x66\x0f\xd7\xc0";
    let width = |term| if let Term::Binary { width, .. } = term { Some(width) } else { None };
    assert_eq!(terms_of(code).into_iter().filter_map(width).collect::<Vec<_>>(), [8; 24]);
}

#[test]
fn a_fused_multiply_add_is_exact_in_its_run_and_a_product_and_sum_in_others() {
    // movq xmm0, rax; movq xmm1, rbx; vfmsub213sd xmm0, xmm0, xmm1; movq rax, xmm0
    let code = b"\x66\x48\x0f\x6e\xc0\x66\x48\x0f\x6e\xcb\xc4\xe2\xf9\xab\xc1\x66\x48\x0f\x7e\xc0";
    let (near_one, lost_in_rounding) = (1.0 + f64::EPSILON, f64::EPSILON * f64::EPSILON);
    let (mut twins, mut state) = Twins::new([[near_one, near_one * near_one], [3.0, 4.0]].map(|operands| {
        let mut world = world();
        [world.cpu.gpr[gpr::RAX], world.cpu.gpr[gpr::RBX]] = operands.map(f64::to_bits);
        world
    }));
    evaluate(code, &mut state, &mut twins).unwrap();
    let result = state.gpr(gpr::RAX);
    assert_eq!([result.concrete(), result.other()].map(f64::from_bits), [lost_in_rounding, 5.0]);
}

#[test]
fn a_native_step_makes_only_its_outputs_constant() {
    // nop; rcl eax, 1
    let block = Block::lift(&[0x90, 0xd1, 0xd0], START);
    let (mut twins, mut state) = twins();
    let Ok(Exit::Native(effects)) = block.run(&mut state, &mut twins) else { panic!("rcl was lifted") };
    assert_eq!((effects.mnemonic, state.rip), (Mnemonic::Rcl, START.0 + 1));
    assert!(!state.reads_only_constants(effects));
    let mut cpu = world().cpu;
    state.write_to(&mut cpu);
    state.absorb(&cpu, effects);
    assert!(state.gpr(gpr::RAX).is_constant() && !state.gpr(gpr::RBX).is_constant());
}

#[test]
fn effects_locate_a_thread_local_operand() {
    // fstp tbyte ptr fs:[rax + 8]
    let (effects, mut cpu) = (Effects::decode(&[0x64, 0xdb, 0x78, 8], START), world().cpu);
    (cpu.fs_base, cpu.gpr[gpr::RAX]) = (0x7000, 0x20);
    let access = MemoryAccess { address: GuestAddress(0x7028), bytes: 10, read: false, written: true };
    assert_eq!(effects.memory(&cpu).collect::<Vec<_>>(), [access]);
}

#[test]
fn another_rounding_mode_is_left_to_the_cpu() {
    let mut world = world();
    world.cpu.mxcsr |= 0x2000;
    // nop; addsd xmm0, xmm1
    assert_eq!(world.interpret(&[0x90, 0xf2, 0x0f, 0x58, 0xc1]), Err(Trap::FloatMode));
    assert_eq!(world.cpu.rip, START.0 + 1);
}

#[test]
fn the_cache_lifts_each_block_once() {
    let (mut cache, mut fetches) = (BlockCache::default(), 0);
    for address in [START, START + 1, START] {
        cache.get(address, |code| {
            (code[0], fetches) = (0xc3, fetches + 1);
            1
        });
    }
    assert_eq!(fetches, 2);
}

#[test]
fn any_bytes_give_a_block_that_moves_on_or_asks_for_a_step() {
    let (mut rng, mut world) = (Rng::with_seed(6), world());
    for _ in 0..20_000 {
        let mut code = vec![0x90; rng.usize(..2) * rng.usize(..300)];
        code.extend(&noise(&mut rng)[..rng.usize(..=16)]);
        let block = Block::lift(&code, START);
        assert!(block.end() <= START + code.len() as u64);
        let exit = block.run(&mut State::new(&world.cpu), &mut world);
        assert!(block.instructions() > 0 || matches!(exit, Ok(Exit::Native(_))), "{code:02x?}");
    }
}
