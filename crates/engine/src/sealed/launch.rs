//! Loads a sealed program, and builds its first stack.

use std::os::unix::ffi::OsStrExt;

use probity_model::gpr::RSP;
use probity_model::{Case, GuestAddress, Target};

use super::identity::USER_ID;
use super::{Effect, Sealed};
use crate::image;
use crate::layout::{PAGE, STACK};
use crate::memory::BadAccess;

/// The least room that a generated argument has, with its NUL and zero padding.
pub const ARGUMENT_SLOT: usize = 256;

/// Has the dynamic linker bind every symbol before the snapshot, rather than in each run.
const BIND_NOW: &[u8] = b"LD_BIND_NOW=1";

/// The vectors that the program finds on its stack at its entry point.
#[derive(Default)]
pub struct Launch {
    pub entry: u64,
    arguments: Vec<u64>,
    environment: Vec<u64>,
    auxiliary: Vec<u64>,
    /// The slot of the dynamic linker's own environment that holds [`BIND_NOW`].
    bind_now_slot: Option<u64>,
}

impl Sealed {
    /// Leaves the registers at the first instruction. An error says why the program cannot be loaded.
    pub fn load(&mut self, target: &Target, bind_now: bool) -> Result<Launch, String> {
        let loaded = image::load(self, &target.program)?;
        self.context.cpu.rip = loaded.start;
        self.place_heap(loaded.heap.start + self.surroundings.heap_gap..loaded.heap.end);
        let launch = self.build_stack(target, loaded.auxiliary, bind_now && loaded.start != loaded.entry);
        let launch = launch.map_err(|_| "the arguments and the environment do not fit on the stack")?;
        Ok(Launch { entry: loaded.entry, ..launch })
    }

    fn build_stack(&mut self, target: &Target, mut pairs: Vec<[u64; 2]>, bind_now: bool) -> Result<Launch, BadAccess> {
        self.memory.map_data(&STACK);
        self.context.cpu.gpr[RSP] = STACK.end - 8 - self.surroundings.stack_gap;
        let mut seed = [0; 16];
        self.random().fill(&mut seed);
        let bind_now = bind_now.then(|| self.push_text(BIND_NOW, 0)).transpose()?;
        pairs.extend([
            [libc::AT_EXECFN, self.push_text(target.program.as_os_str().as_bytes(), 0)?],
            [libc::AT_PLATFORM, self.push_text(b"x86_64", 0)?],
            [libc::AT_RANDOM, self.push_text(&seed, 0)?],
            [libc::AT_PAGESZ, PAGE],
            [libc::AT_CLKTCK, 100],
            [libc::AT_SECURE, 0],
        ]);
        pairs.extend([libc::AT_UID, libc::AT_EUID, libc::AT_GID, libc::AT_EGID].map(|key| [key, USER_ID]));
        pairs.push([libc::AT_NULL, 0]);
        let mut launch = Launch { auxiliary: pairs.concat(), ..Launch::default() };
        // Programs that set their title count on these strings lying in order, with no gap.
        for variable in target.env.iter().rev() {
            launch.environment.insert(0, self.push_text(variable.as_bytes(), 0)?);
        }
        for argument in target.command_line(&Case::default()).iter().rev() {
            launch.arguments.insert(0, self.push_text(argument.as_bytes(), 0)?);
        }
        self.push_vectors(&launch, &[], bind_now.as_slice())?;
        let words_before = (launch.arguments.len() + launch.environment.len() + 2) as u64;
        launch.bind_now_slot = bind_now.map(|_| self.context.cpu.gpr[RSP] + 8 * words_before);
        Ok(launch)
    }

    /// At the entry point: gives the program fresh vectors, with these arguments added and without [`BIND_NOW`].
    pub fn relaunch(&mut self, launch: &Launch, generated: &[Vec<u8>]) -> Result<(), BadAccess> {
        if let Some(slot) = launch.bind_now_slot {
            self.put_words(slot, &[0])?;
        }
        let mut added = Vec::with_capacity(generated.len());
        for (index, argument) in generated.iter().enumerate() {
            let at = self.push_text(argument, ARGUMENT_SLOT)?;
            self.record(Effect::Argument { index, at: GuestAddress(at) });
            added.push(at);
        }
        self.push_vectors(launch, &added, &[])
    }

    fn push_text(&mut self, text: &[u8], least: usize) -> Result<u64, BadAccess> {
        let size = least.max(text.len() + 1);
        let at = self.context.cpu.gpr[RSP].wrapping_sub(size as u64);
        let (head, padding) = self.memory.bytes_mut(at, size)?.split_at_mut(text.len());
        head.copy_from_slice(text);
        padding.fill(0);
        self.context.cpu.gpr[RSP] = at;
        Ok(at)
    }

    fn push_vectors(&mut self, launch: &Launch, arguments: &[u64], environment: &[u64]) -> Result<(), BadAccess> {
        let count = [(launch.arguments.len() + arguments.len()) as u64];
        let parts: [&[u64]; 8] =
            [&count, &launch.arguments, arguments, &[0], &launch.environment, environment, &[0], &launch.auxiliary];
        let words = parts.concat();
        let at = self.context.cpu.gpr[RSP].wrapping_sub(8 * words.len() as u64) & !15;
        self.context.cpu.gpr[RSP] = at;
        self.put_words(at, &words)
    }
}
