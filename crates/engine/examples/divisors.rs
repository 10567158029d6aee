//! Watches divisors: prints, for each division in a program, how often it ran and its smallest and largest divisor.
//!
//!     cargo run --example divisors -- /usr/bin/factor 360

use std::collections::BTreeMap;
use std::process::ExitCode;

use probity_engine::iced_x86::{Instruction, Mnemonic, OpKind, Register};
use probity_engine::open::{self, Mode};
use probity_engine::tool::{Block, Ending, Guest, Tool};
use probity_model::{Cpu, GuestAddress};

#[derive(Default)]
struct Divisors {
    /// A call's tag is an index here.
    divisions: Vec<(String, Instruction)>,
    /// Runs, and the least and greatest divisor, by place.
    seen: BTreeMap<String, (u64, i128, i128)>,
}

fn register_value(cpu: &Cpu, register: Register) -> u64 {
    match register {
        Register::FS => cpu.fs_base,
        Register::AH | Register::CH | Register::DH | Register::BH => cpu.gpr[register.full_register().number()] >> 8,
        _ if register.is_gpr() => cpu.gpr[register.full_register().number()],
        _ => 0,
    }
}

/// `None` if reading it faults.
fn divisor(division: &Instruction, guest: &dyn Guest) -> Option<i128> {
    let (value, size) = if division.op0_kind() == OpKind::Register {
        (register_value(guest.cpu(), division.op0_register()), division.op0_register().size())
    } else {
        let address = division.virtual_address(0, 0, |register, _, _| Some(register_value(guest.cpu(), register)))?;
        let (mut bytes, size) = ([0; 8], division.memory_size().size());
        guest.read(GuestAddress(address), &mut bytes[..size]).ok()?;
        (u64::from_le_bytes(bytes), size)
    };
    let unused = 64 - 8 * size;
    Some(match division.mnemonic() {
        Mnemonic::Idiv => ((value << unused) as i64 >> unused).into(),
        _ => (value << unused >> unused).into(),
    })
}

impl Tool for Divisors {
    fn instrument(&mut self, block: &mut Block) {
        // Module 0 is the executable.
        let Some((0, module)) = block.module() else { return };
        for (index, instruction) in block.instructions().iter().enumerate() {
            if matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
                block.call(index, self.divisions.len() as u64);
                let place = format!("{}+{:?}", module.path.display(), module.to_module(GuestAddress(instruction.ip())));
                self.divisions.push((place, *instruction));
            }
        }
    }

    fn called(&mut self, tag: u64, guest: &mut dyn Guest) {
        let (place, division) = &self.divisions[tag as usize];
        let Some(divisor) = divisor(division, guest) else { return };
        let (runs, least, greatest) = self.seen.entry(place.clone()).or_insert((0, divisor, divisor));
        (*runs, *least, *greatest) = (*runs + 1, divisor.min(*least), divisor.max(*greatest));
    }

    fn forked(&mut self) {
        self.seen.clear();
    }

    fn end(&mut self, _: Ending, _: &mut dyn Guest) {
        for (place, (runs, least, greatest)) in std::mem::take(&mut self.seen) {
            eprintln!("{place}: {runs} divisions, by {least} to {greatest}");
        }
    }
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    if let Some(host) = open::hosted() {
        host.run(Box::new(Divisors::default()));
    }
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let program = arguments.first().ok_or("usage: divisors PATH [ARGUMENT...]")?;
    let status = open::command(program.as_ref(), &arguments, Mode::Jit, "".as_ref())?.status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
