//! The domains that the tests evaluate in.

use probity_lift::{Block, Division, Domain, Exit, State, Term, Transfer, Trap, Value};
use probity_model::GuestAddress;

use crate::cases::World;

/// Evaluates blocks until control leaves the code.
pub fn evaluate<D: Domain>(code: &[u8], state: &mut State<D::Value>, domain: &mut D) -> Result<(), Trap<D::Stop>> {
    let start = state.rip;
    while let Some(rest) = code.get(state.rip.wrapping_sub(start) as usize..).filter(|rest| !rest.is_empty()) {
        let block = Block::lift(rest, GuestAddress(state.rip));
        assert!(!matches!(block.run(state, domain)?, Exit::Native(_)), "{rest:02x?} has no semantics");
    }
    Ok(())
}

impl World {
    /// Evaluates over plain numbers.
    pub fn interpret(&mut self, code: &[u8]) -> Result<(), Trap<()>> {
        let mut state = State::new(&self.cpu);
        let result = evaluate(code, &mut state, self);
        state.write_to(&mut self.cpu);
        result
    }

    fn bytes(&mut self, address: u64, bytes: u8) -> Result<&mut [u8], ()> {
        let rest = self.data.get_mut(address.wrapping_sub(self.data_address) as usize..);
        rest.and_then(|rest| rest.get_mut(..bytes.into())).ok_or(())
    }
}

impl Domain for World {
    type Value = u64;
    type Stop = ();

    fn load(&mut self, _: GuestAddress, address: u64, bytes: u8) -> Result<u64, ()> {
        Ok(self.bytes(address, bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn store(&mut self, _: GuestAddress, address: u64, bytes: u8, value: u64) -> Result<(), ()> {
        self.bytes(address, bytes)?.copy_from_slice(&value.to_le_bytes()[..bytes.into()]);
        Ok(())
    }
}

/// A number, and what its expression would give on another input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Twin(pub u64, pub Option<u64>);

impl Twin {
    pub fn of(number: u64, other: u64) -> Self {
        Self(number, (number != other).then_some(other))
    }

    pub fn other(self) -> u64 {
        self.1.unwrap_or(self.0)
    }
}

impl Value for Twin {
    fn constant(number: u64) -> Self {
        Self(number, None)
    }

    fn concrete(self) -> u64 {
        self.0
    }

    fn is_constant(self) -> bool {
        self.1.is_none()
    }
}

/// Follows the first world, and predicts the second from the terms alone.
pub struct Twins {
    pub worlds: [World; 2],
    /// Whether the second world decided something otherwise.
    pub diverged: bool,
    pub terms: Vec<Term<u64>>,
}

impl Twins {
    pub fn new(worlds: [World; 2]) -> (Self, State<Twin>) {
        let [first, second] = [0, 1].map(|index| State::<u64>::new(&worlds[index].cpu));
        let mut state = State::new(&worlds[0].cpu);
        for index in 0..16 {
            state.set_gpr(index, Twin::of(first.gpr(index), second.gpr(index)));
            let (first, second) = (first.vector(index), second.vector(index));
            state.set_vector(index, std::array::from_fn(|chunk| Twin::of(first[chunk], second[chunk])));
        }
        (Self { worlds, diverged: false, terms: Vec::new() }, state)
    }

    fn decide(&mut self, value: Twin) {
        self.diverged |= value.0 != value.other();
    }
}

impl Domain for Twins {
    type Value = Twin;
    type Stop = ();

    fn load(&mut self, site: GuestAddress, address: Twin, bytes: u8) -> Result<Twin, ()> {
        self.decide(address);
        Ok(Twin::of(self.worlds[0].load(site, address.0, bytes)?, self.worlds[1].load(site, address.0, bytes)?))
    }

    fn store(&mut self, site: GuestAddress, address: Twin, bytes: u8, value: Twin) -> Result<(), ()> {
        self.decide(address);
        self.worlds[0].store(site, address.0, bytes, value.0)?;
        self.worlds[1].store(site, address.0, bytes, value.other())
    }

    fn build(&mut self, term: Term<Twin>, concrete: u64) -> Twin {
        let term = match term {
            Term::Unary { op, a, from, to } => Term::Unary { op, a: a.other(), from, to },
            Term::Binary { op, a, b, width } => Term::Binary { op, a: a.other(), b: b.other(), width },
            Term::Extract { a, low, width } => Term::Extract { a: a.other(), low, width },
            Term::Concat { high, high_width, low, low_width } => {
                assert!(high_width > 0 && low_width > 0 && high_width + low_width <= 64);
                Term::Concat { high: high.other(), high_width, low: low.other(), low_width }
            }
            Term::Ite { condition, then, otherwise, width } => {
                Term::Ite { condition: condition.other(), then: then.other(), otherwise: otherwise.other(), width }
            }
        };
        self.terms.push(term);
        Twin(concrete, Some(term.concrete()))
    }

    fn branch(&mut self, _: GuestAddress, condition: Twin, _: GuestAddress, _: GuestAddress) {
        self.decide(condition);
    }

    fn indirect(&mut self, _: GuestAddress, _: Transfer, target: Twin) {
        self.decide(target);
    }

    fn division(&mut self, _: GuestAddress, division: Division<Twin>) {
        // Only `cqo` and its kin would keep the upper half an extension in both worlds.
        let upper_half_differs = self.worlds[0].cpu.gpr[2] != self.worlds[1].cpu.gpr[2] || division.width == 8;
        let sign_differs = division.signed && (division.low.0 ^ division.low.other()) >> (division.width - 1) & 1 == 1;
        self.diverged |= division.high.is_none() && (upper_half_differs || sign_differs);
    }

    fn pin(&mut self, _: GuestAddress, value: Twin) {
        self.decide(value);
    }
}
