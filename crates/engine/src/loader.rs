//! Does what `execve` does: maps the program and its interpreter, and builds the first stack.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{EM_X86_64, PF_R, PF_W, PF_X};
use object::read::elf::{FileHeader, ProgramHeader};
use probity_model::gpr::RSP;
use probity_model::{Case, GuestAddress, Target};

use crate::layout::{self, ENGINE_DATA, PAGE, PIE_HEAP, STACK, page_down, page_up};
use crate::memory::{BadAccess, Source};
use crate::modules::Image;
use crate::sealed::{Effect, Sealed, USER_ID};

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
        let (image, bias) = self.map_image(&target.program)?;
        let entry = image.header.e_entry(LE).wrapping_add(bias);
        self.context.cpu.rip = entry;
        let mut interpreter_bias = 0;
        if let Some(path) = &image.interpreter {
            let (interpreter, bias) = self.map_image(Path::new(OsStr::from_bytes(path)))?;
            self.context.cpu.rip = interpreter.header.e_entry(LE).wrapping_add(bias);
            interpreter_bias = bias;
        }
        let heap = image.span.end + (1 << 20)..ENGINE_DATA.start;
        self.place_heap(if image.is_position_independent() || heap.is_empty() { PIE_HEAP } else { heap });

        let first = &image.segments[0];
        let file_start = first.p_vaddr(LE).wrapping_sub(first.p_offset(LE)).wrapping_add(bias);
        let auxiliary = vec![
            [libc::AT_PHDR, file_start.wrapping_add(image.header.e_phoff(LE))],
            [libc::AT_PHENT, image.header.e_phentsize(LE).into()],
            [libc::AT_PHNUM, image.header.e_phnum(LE).into()],
            [libc::AT_BASE, interpreter_bias],
            [libc::AT_ENTRY, entry],
        ];
        let launch = self.build_stack(target, auxiliary, bind_now && image.interpreter.is_some());
        let launch = launch.map_err(|_| "the arguments and the environment do not fit on the stack")?;
        Ok(Launch { entry, ..launch })
    }

    fn map_image(&mut self, path: &Path) -> Result<(Image, u64), String> {
        let refuse = |cause: &dyn std::fmt::Display| format!("cannot load {}: {cause}", path.display());
        let file = File::open(path).map_err(|error| refuse(&error))?;
        let image = Image::read(&file).map_err(|error| refuse(&error))?;
        if image.header.e_machine(LE) != EM_X86_64 || image.span.is_empty() {
            return Err(refuse(&"it is not an x86-64 executable"));
        }
        let size = image.span.end - image.span.start;
        let place = match image.is_position_independent() {
            true => self.modules.place(path, size).or_else(|| self.memory.find_free(size)),
            false => Some(image.span.clone()).filter(layout::is_for_guest),
        };
        let place = place.ok_or_else(|| refuse(&"it needs addresses that probity itself uses"))?;
        let bias = place.start.wrapping_sub(image.span.start);
        let file_size = file.metadata().map_err(|error| refuse(&error))?.len();
        for segment in &image.segments {
            let (offset, stored) = segment.file_range(LE);
            if offset.saturating_add(stored) > file_size || stored > segment.p_memsz(LE) {
                return Err(refuse(&"the file is truncated"));
            }
            let start = segment.p_vaddr(LE).wrapping_add(bias);
            let bits = [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)];
            let protection = bits.iter().filter(|bit| segment.p_flags(LE) & bit.0 != 0).map(|bit| bit.1).sum();
            let from_file = page_down(start)..if stored > 0 { page_up(start + stored) } else { page_down(start) };
            if !from_file.is_empty() {
                self.memory.map(&from_file, protection, Source::File(&file, page_down(offset)));
            }
            if segment.p_memsz(LE) > stored {
                let tail = from_file.end.saturating_sub(start + stored);
                self.memory.bytes_mut(start + stored, tail as usize).unwrap_or_default().fill(0);
                self.memory.map_data(&(from_file.end..start + segment.p_memsz(LE)));
            }
        }
        if self.memory.exhausted {
            return Err(refuse(&"its segments cannot be mapped within the memory limit"));
        }
        self.modules.add(path, &image, bias);
        Ok((image, bias))
    }

    fn build_stack(&mut self, target: &Target, mut pairs: Vec<[u64; 2]>, bind_now: bool) -> Result<Launch, BadAccess> {
        self.memory.map_data(&STACK);
        self.context.cpu.gpr[RSP] = STACK.end - 8;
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
