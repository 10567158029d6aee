//! The lifter and evaluator, judged by the CPU.

mod cases;
mod domains;
mod interface;
mod native;

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::{Code, CpuidFeature, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};
use probity_lift::Trap;
use probity_model::gpr;

use cases::{FORMS, World, encode};
use domains::{Twins, evaluate};
use native::Machine;

const FLAGS: [(u32, u64); 6] = [
    (RflagsBits::CF, 0x1),
    (RflagsBits::PF, 0x4),
    (RflagsBits::AF, 0x10),
    (RflagsBits::ZF, 0x40),
    (RflagsBits::SF, 0x80),
    (RflagsBits::OF, 0x800),
];

fn is_shift(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Shl | Sal | Shr | Sar | Rol | Ror | Shld | Shrd)
}

/// The bits of RFLAGS that are undefined after these instructions, or `None` if one of them reads such a flag.
fn undefined_flags(instructions: &[Instruction]) -> Option<u64> {
    let mut undefined = 0;
    for i in instructions {
        if i.rflags_read() & undefined != 0 {
            return None;
        }
        let by_cl = is_shift(i) && i.op_register(i.op_count() - 1) == Register::CL;
        if !by_cl {
            undefined &= !i.rflags_modified();
        }
        undefined |= i.rflags_undefined();
        let bits = 8 * if i.op0_kind() == OpKind::Memory { i.memory_size().size() } else { i.op0_register().size() };
        let drops_all = by_cl || usize::from(i.immediate8() & 31) >= bits;
        if matches!(i.mnemonic(), Mnemonic::Shl | Mnemonic::Sal | Mnemonic::Shr) && bits < 32 && drops_all {
            undefined |= RflagsBits::CF;
        }
    }
    Some(FLAGS.iter().filter(|flag| undefined & flag.0 != 0).map(|flag| flag.1).sum())
}

/// The first difference, if there is one.
fn difference(ours: &World, theirs: &World, ignored_flags: u64) -> Option<String> {
    let (a, b) = (&ours.cpu, &theirs.cpu);
    let gpr = (0..16).find(|&n| a.gpr[n] != b.gpr[n]).map(|n| format!("r{n} {:x} != {:x}", a.gpr[n], b.gpr[n]));
    gpr.or_else(|| {
        (0..16).find(|&n| a.ymm[n] != b.ymm[n]).map(|n| format!("ymm{n} {:x?} != {:x?}", a.ymm[n], b.ymm[n]))
    })
    .or_else(|| (a.rip != b.rip).then(|| format!("rip {:x} != {:x}", a.rip, b.rip)))
    .or_else(|| {
        ((a.rflags ^ b.rflags) & !ignored_flags != 0).then(|| format!("flags {:x} != {:x}", a.rflags, b.rflags))
    })
    .or_else(|| (ours.data != theirs.data).then(|| "memory".to_owned()))
}

/// The first failure of each mnemonic, so that one run shows them all.
#[derive(Default)]
struct Failures(BTreeMap<Mnemonic, String>);

impl Failures {
    fn note(&mut self, instructions: &[Instruction], failure: Option<String>) {
        if let Some(failure) = failure {
            let listing: Vec<_> = instructions.iter().map(ToString::to_string).collect();
            self.0.entry(instructions[0].mnemonic()).or_insert(format!("{}: {failure}", listing.join("; ")));
        }
    }

    fn assert_none(self) {
        assert!(self.0.is_empty(), "{}", self.0.into_values().collect::<Vec<_>>().join("\n"));
    }
}

/// Runs the instructions both ways from a random state. Says whether they were compared and ran to the end.
fn compare(machine: &mut Machine, rng: &mut Rng, instructions: &mut [Instruction], failures: &mut Failures) -> bool {
    let mut before = World::random(rng, machine.code_address(), machine.data_address());
    instructions.iter_mut().for_each(|instruction| before.aim(rng, instruction));
    let (Some(code), Some(undefined)) = (encode(instructions, before.cpu.rip), undefined_flags(instructions)) else {
        return false;
    };
    let (mut ours, mut theirs) = (before.clone(), before.clone());
    let result = ours.interpret(&code);
    if result == Err(Trap::Stopped(())) {
        if instructions.len() == 1 && !instructions[0].is_string_instruction() {
            ours.data.clone_from(&before.data);
            failures
                .note(instructions, difference(&ours, &before, 0).map(|change| format!("a fault changed {change}")));
        }
        return false;
    }
    if ours.cpu.rip.wrapping_sub(before.cpu.rip) >= native::CODE_BYTES as u64 {
        return false;
    }
    let signal = machine.run(&code, &mut theirs.cpu, &mut theirs.data);
    let expected = if result == Err(Trap::Division) { libc::SIGFPE } else { libc::SIGSEGV };
    let ignored = if result.is_ok() || instructions.len() == 1 { undefined } else { u64::MAX };
    failures.note(instructions, (signal != expected).then(|| format!("signal {signal} but {result:?}")));
    failures.note(instructions, difference(&ours, &theirs, ignored));
    result.is_ok()
}

fn sample(rng: &mut Rng, forms: &[&Vec<Instruction>]) -> Instruction {
    let samples = rng.choice(forms).unwrap();
    samples[rng.usize(..samples.len())]
}

fn forms_where(wanted: impl Fn(&Instruction) -> bool) -> Vec<&'static Vec<Instruction>> {
    FORMS.values().filter(|samples| wanted(&samples[0])).collect()
}

#[test]
fn every_form_does_what_the_cpu_does() {
    let Some(mut machine) = Machine::take() else { return };
    let (mut rng, mut failures) = (Rng::with_seed(2), Failures::default());
    assert!(FORMS.len() > 1200, "only {} forms are lifted", FORMS.len());
    assert!(
        [Code::Pclmulqdq_xmm_xmmm128_imm8, Code::VEX_Vfnmsub231ss_xmm_xmm_xmmm32]
            .iter()
            .all(|it| FORMS.contains_key(it))
    );
    for samples in FORMS.values() {
        let tries = samples.iter().cycle().take(120);
        let finished = tries.filter(|&&sample| compare(&mut machine, &mut rng, &mut [sample], &mut failures)).count();
        failures.note(&samples[..1], (finished < 10).then(|| format!("only {finished} runs finished")));
    }
    failures.assert_none();
}

#[test]
fn flags_reach_their_readers_within_and_across_blocks() {
    let Some(mut machine) = Machine::take() else { return };
    let (mut rng, mut failures) = (Rng::with_seed(3), Failures::default());
    let writers = forms_where(|i| i.rflags_modified() != 0);
    let readers = forms_where(|i| i.rflags_read() & !RflagsBits::DF != 0);
    let mut finished = 0;
    for _ in 0..100_000 {
        let mut instructions: Vec<_> = (0..rng.usize(1..4)).map(|_| sample(&mut rng, &writers)).collect();
        if rng.bool() {
            // A string instruction ends a block, and this one leaves the flags alone.
            instructions.push(Instruction::with_lodsb(64, Register::None, iced_x86::RepPrefixKind::None).unwrap());
        }
        let reader = sample(&mut rng, &readers);
        instructions.push(reader);
        if reader.flow_control() == FlowControl::Next && rng.bool() {
            instructions.push(sample(&mut rng, &writers));
        }
        if !instructions.iter().any(|i| i.is_string_instruction() && (i.has_repe_prefix() || i.has_repne_prefix())) {
            finished += usize::from(compare(&mut machine, &mut rng, &mut instructions, &mut failures));
        }
    }
    failures.assert_none();
    assert!(finished > 30_000, "only {finished} runs finished");
}

#[test]
fn terms_predict_the_run_of_another_input() {
    let (mut rng, mut failures) = (Rng::with_seed(4), Failures::default());
    let readers = forms_where(|i| (Code::Seto_rm8..=Code::Setg_rm8).contains(&i.code()));
    let mut predicted = 0;
    for &first in FORMS.values().flat_map(|samples| samples.iter().cycle().take(40)) {
        let mut instructions = vec![first];
        if first.rflags_modified() != 0 && first.flow_control() == FlowControl::Next {
            instructions.push(sample(&mut rng, &readers));
        }
        let mut worlds = [(); 2].map(|()| World::random(&mut rng, 0x1000, 0x2000));
        instructions.iter_mut().for_each(|instruction| worlds[0].aim(&mut rng, instruction));
        worlds[1].cpu.rflags = worlds[0].cpu.rflags;
        for index in 0..16 {
            let addresses =
                |i: &Instruction| [i.memory_base(), i.memory_index()].iter().any(|r| r.is_gpr() && r.number() == index);
            if instructions.iter().any(addresses) || rng.u8(..4) == 0 || index == gpr::RSP {
                worlds[1].cpu.gpr[index] = worlds[0].cpu.gpr[index];
            }
        }
        // Whether a shift sets the flags at all follows this run's count.
        if is_shift(&first) && worlds.iter().any(|world| world.cpu.gpr[gpr::RCX] & 31 == 0) {
            continue;
        }
        // Its term rounds twice, and has a test of its own.
        if first.cpuid_features() == [CpuidFeature::FMA] {
            continue;
        }
        let Some(code) = encode(&instructions, 0x1000) else { continue };
        let mut expected = worlds[1].clone();
        let (mut twins, mut state) = Twins::new(worlds);
        if evaluate(&code, &mut state, &mut twins).is_err() || twins.diverged || expected.interpret(&code).is_err() {
            continue;
        }
        let [_, mut prediction] = twins.worlds;
        prediction.cpu.rip = state.rip;
        for index in 0..16 {
            prediction.cpu.gpr[index] = state.gpr(index).other();
            let chunks = state.vector(index).map(|chunk| chunk.other().to_le_bytes());
            prediction.cpu.ymm[index].copy_from_slice(chunks.as_flattened());
        }
        failures.note(&instructions, difference(&prediction, &expected, u64::MAX));
        predicted += 1;
    }
    failures.assert_none();
    assert!(predicted > 30_000, "only {predicted} runs were predicted");
}
