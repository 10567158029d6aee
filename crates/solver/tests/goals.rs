//! Goals of the kinds that programs pose.

use probity_model::op::Binary::*;
use probity_model::op::Unary;
use probity_solver::{Answer, Arena, Chain, Expr, Options, Solver};

fn bytes(arena: &mut Arena, input: &[u8]) -> Vec<Expr> {
    input.iter().map(|&byte| arena.variable(byte.into(), 8)).collect()
}

fn word(arena: &mut Arena, bytes: &[Expr]) -> Expr {
    bytes[1..].iter().fold(bytes[0], |low, &high| arena.concat(high, low))
}

fn apply(answer: Answer, input: &[u8]) -> Vec<u8> {
    let Answer::Found(changes) = answer else { panic!("{answer:?}") };
    let mut input = input.to_vec();
    changes.iter().for_each(|&(variable, value)| input[variable.0 as usize] = value as u8);
    input
}

fn solve(arena: Arena, conditions: Vec<Expr>, goal: Expr, options: Options) -> Answer {
    let before = conditions.len();
    Solver::new(arena, conditions, Chain::new(options)).solve(goal, before, &|_| true)
}

fn without_sat() -> Options {
    Options { conflicts: 0, ..Options::default() }
}

#[test]
fn a_value_taken_apart_and_put_together_is_the_same_expression() {
    let mut arena = Arena::default();
    let input = bytes(&mut arena, b"abcd");
    let number = word(&mut arena, &input);
    let square = arena.binary(Mul, number, number);
    let shifted = arena.with_constant(Add, square, 77);
    for value in [number, square, shifted, arena.resize(square, 64)] {
        let parts: Vec<Expr> = (0..arena.width(value) / 8).map(|byte| arena.extract(value, byte * 8, 8)).collect();
        assert_eq!(word(&mut arena, &parts), value);
    }
}

#[test]
fn a_decimal_number_is_spelt_out_with_and_without_sat() {
    for options in [without_sat(), Options { inversion: false, conflicts: 10_000, ..Options::default() }] {
        let (mut arena, mut conditions) = (Arena::default(), Vec::new());
        let mut number = arena.constant(0, 64);
        for byte in bytes(&mut arena, b"1111111111") {
            let digit = arena.with_constant(Sub, byte, b'0'.into());
            conditions.push(arena.with_constant(LessUnsigned, digit, 10));
            let (tens, digit) = (arena.with_constant(Mul, number, 10), arena.resize(digit, 64));
            number = arena.binary(Add, tens, digit);
        }
        let goal = arena.with_constant(Equal, number, 4_000_000_007);
        assert_eq!(apply(solve(arena, conditions, goal, options), b"1111111111"), b"4000000007");
    }
}

#[test]
fn a_stored_checksum_follows_the_data_without_sat() {
    let mix = |sum: u32, byte: u8| (sum ^ u32::from(byte)).wrapping_mul(16_777_619);
    let input = [&b"data"[..], &b"data".iter().copied().fold(7, mix).to_le_bytes()].concat();
    let mut arena = Arena::default();
    let (all, mut sum) = (bytes(&mut arena, &input), arena.constant(7, 32));
    for &byte in &all[..4] {
        let byte = arena.resize(byte, 32);
        let mixed = arena.binary(Xor, sum, byte);
        sum = arena.with_constant(Mul, mixed, 16_777_619);
    }
    let (data, stored) = (word(&mut arena, &all[..4]), word(&mut arena, &all[4..]));
    let checked = arena.binary(Equal, sum, stored);
    let goal = arena.with_constant(Equal, data, u32::from_le_bytes(*b"BODY").into());
    let expected = [&b"BODY"[..], &b"BODY".iter().copied().fold(7, mix).to_le_bytes()].concat();
    assert_eq!(apply(solve(arena, vec![checked], goal, without_sat()), &input), expected);
}

#[test]
fn floats_are_solved_by_inversion_and_by_search() {
    for options in [Options { local_search: false, ..without_sat() }, Options { inversion: false, ..without_sat() }] {
        let mut arena = Arena::default();
        let input = bytes(&mut arena, b"aaaaaaaa");
        let x = word(&mut arena, &input);
        let scaled = arena.with_constant(FloatMul, x, 2.5f64.to_bits());
        let error = arena.with_constant(FloatSub, scaled, 3086.25f64.to_bits());
        let size = arena.with_constant(And, error, u64::MAX >> 1);
        let goal = arena.with_constant(FloatLess, size, 1e-6f64.to_bits());
        let x = f64::from_le_bytes(apply(solve(arena, Vec::new(), goal, options), b"aaaaaaaa").try_into().unwrap());
        assert!((x * 2.5 - 3086.25).abs() < 1e-6);
    }
}

#[test]
fn bytes_with_few_values_are_settled_without_sat() {
    for (product, expected) in [(56, Some(b"78")), (59, None)] {
        let mut arena = Arena::default();
        let digits = [0; 2].map(|_| arena.variable(b'1'.into(), 8)).map(|byte| arena.with_constant(Sub, byte, 48));
        let mut conditions = digits.map(|digit| arena.with_constant(LessUnsigned, digit, 10)).to_vec();
        let falls = arena.binary(LessUnsigned, digits[1], digits[0]);
        conditions.push(arena.not(falls));
        let both = arena.binary(Mul, digits[0], digits[1]);
        let goal = arena.with_constant(Equal, both, product);
        match (solve(arena, conditions, goal, Options { local_search: false, ..without_sat() }), expected) {
            (answer, Some(expected)) => assert_eq!(apply(answer, b"11"), expected),
            (answer, None) => assert_eq!(answer, Answer::Infeasible),
        }
    }
}

#[test]
fn few_bytes_change_and_they_stay_printable() {
    let mut arena = Arena::default();
    let input = bytes(&mut arena, b"aaaa");
    let number = word(&mut arena, &input);
    let goal = arena.with_constant(LessUnsigned, number, 0x4000_0000);
    let solved = apply(solve(arena, Vec::new(), goal, Options::default()), b"aaaa");
    assert!(solved.starts_with(b"aaa") && (b' '..0x40).contains(&solved[3]), "{solved:?}");
}

#[test]
fn a_goal_on_a_long_path_costs_what_it_touches() {
    let mut arena = Arena::default();
    let input = bytes(&mut arena, &vec![b'a'; 250_001]);
    let conditions: Vec<Expr> = input.windows(2).map(|pair| arena.binary(LessUnsigned, pair[1], pair[0])).collect();
    let conditions: Vec<Expr> = conditions.into_iter().map(|falls| arena.not(falls)).collect();
    let mut solver = Solver::new(arena, conditions.clone(), Chain::default());
    for at in [249_999, 100_000] {
        solver.take_cost();
        let goal = solver.arena().not(conditions[at]);
        assert!(matches!(solver.solve(goal, at, &|_| true), Answer::Found(changes) if changes.len() == 1));
    }
    assert!(solver.take_cost() < 100_000);
}

#[test]
fn depth_does_not_overflow_the_stack() {
    let mut arena = Arena::default();
    let input = bytes(&mut arena, b"ab");
    let mut value = word(&mut arena, &input);
    for round in 0..200_000 {
        value = arena.with_constant([Add, Xor][round % 2], value, 0x1235);
    }
    let low = arena.extract(value, 0, 8);
    let low = arena.unary(Unary::SignExtend, low, 32);
    let goal = arena.with_constant(Equal, low, (arena.value(low)) ^ 1);
    assert_ne!(solve(arena, Vec::new(), goal, Options::default()), Answer::Infeasible);
}
