//! Runs a program natively under `ptrace`, as an independent judge of what it executes and where it stops.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};
use probity_model::{Cpu, GuestAddress, LoadedModule, ModuleAddress, Probe, gpr};

pub struct Tracee {
    child: Child,
    memory: File,
}

impl Tracee {
    /// Starts the program and stops it at `main`.
    pub fn start(program: &Path, main: ModuleAddress, argument: &str) -> Tracee {
        let mut command = Command::new(program);
        command.arg(argument).env("LD_BIND_NOW", "1").stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: `ptrace` is a plain system call, which is allowed between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| match libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        let child = command.spawn().unwrap();
        assert_eq!(wait(&child), libc::SIGTRAP);
        let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", child.id())).unwrap();
        let tracee = Tracee { child, memory };

        let main = tracee.modules()[0].to_guest(main);
        let mut original = [0];
        assert!(tracee.read(main, &mut original));
        tracee.memory.write_all_at(&[0xcc], main.0).unwrap();
        assert_eq!(tracee.resume(libc::PTRACE_CONT, 0), libc::SIGTRAP);
        tracee.memory.write_all_at(&original, main.0).unwrap();
        let registers = libc::user_regs_struct { rip: main.0, ..tracee.registers() };
        // SAFETY: the kernel only reads the structure, which is of the type that it expects.
        unsafe { libc::ptrace(libc::PTRACE_SETREGS, tracee.child.id(), 0usize, &raw const registers) };
        tracee
    }

    /// Runs to the next signal other than `SIGUSR1`, which is delivered.
    pub fn run_to_fault(&self) {
        let mut signal = 0;
        while self.resume(libc::PTRACE_CONT, signal) == libc::SIGUSR1 {
            signal = libc::SIGUSR1;
        }
    }

    /// Each instruction up to the return of `main`, and where control went from it.
    pub fn step_through_main(&self) -> Vec<(Instruction, GuestAddress)> {
        let mut steps = Vec::new();
        let mut registers = self.registers();
        let stack = registers.rsp;
        while registers.rsp <= stack {
            let mut bytes = [0; 15];
            self.memory.read_at(&mut bytes, registers.rip).unwrap();
            let instruction = Decoder::with_ip(64, &bytes, registers.rip, DecoderOptions::NONE).decode();
            assert_eq!(self.resume(libc::PTRACE_SINGLESTEP, 0), libc::SIGTRAP);
            registers = self.registers();
            steps.push((instruction, GuestAddress(registers.rip)));
        }
        steps
    }

    /// What an engine would report for the run of `main`.
    pub fn probes(&self) -> Vec<Probe> {
        let probes = self.step_through_main().into_iter().flat_map(|(instruction, next)| {
            let (start, end) = (GuestAddress(instruction.ip()), GuestAddress(instruction.next_ip()));
            let is_branch = instruction.flow_control() == FlowControl::ConditionalBranch;
            [Some(Probe::Block { start, end }), is_branch.then_some(Probe::Branch { site: start, taken: next != end })]
        });
        probes.flatten().collect()
    }

    pub fn read(&self, address: GuestAddress, into: &mut [u8]) -> bool {
        self.memory.read_exact_at(into, address.0).is_ok()
    }

    pub fn cpu(&self) -> Cpu {
        let r = self.registers();
        let mut cpu = Cpu { rip: r.rip, ..Cpu::default() };
        cpu.gpr[..gpr::R8].copy_from_slice(&[r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi]);
        cpu.gpr[gpr::R8..].copy_from_slice(&[r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15]);
        cpu
    }

    /// The mapped ELF files, the executable first.
    pub fn modules(&self) -> Vec<LoadedModule> {
        let mut modules = Vec::<LoadedModule>::new();
        for line in fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap().lines() {
            let Some(slash) = line.find('/') else { continue };
            let path = PathBuf::from(&line[slash..]);
            let mut addresses = line.split([' ', '-']).map(|hex| GuestAddress(u64::from_str_radix(hex, 16).unwrap()));
            let range = addresses.next().unwrap()..addresses.next().unwrap();
            match modules.last_mut() {
                Some(module) if module.path == path => module.range.end = range.end,
                // Only a program that is linked for a fixed place lies below 4 GB.
                _ => {
                    let bias = if range.start.0 >> 32 == 0 { 0 } else { range.start.0 };
                    modules.push(LoadedModule { path, bias, range, under_test: Vec::new() });
                }
            }
        }
        let program = fs::read_link(format!("/proc/{}/exe", self.child.id())).unwrap();
        modules.sort_by_key(|module| module.path != program);
        let mut scope = probity_binary::scope(Vec::new());
        for module in &mut modules {
            let ranges = scope(&module.path).into_iter();
            module.under_test = ranges.map(|it| module.to_guest(it.start)..module.to_guest(it.end)).collect();
        }
        modules
    }

    fn resume(&self, request: libc::c_uint, signal: i32) -> i32 {
        // SAFETY: these requests take no pointer.
        assert_eq!(unsafe { libc::ptrace(request, self.child.id(), 0usize, signal as usize) }, 0);
        wait(&self.child)
    }

    fn registers(&self) -> libc::user_regs_struct {
        let mut registers = std::mem::MaybeUninit::<libc::user_regs_struct>::uninit();
        // SAFETY: the kernel fills the whole structure when it succeeds.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_GETREGS, self.child.id(), 0usize, registers.as_mut_ptr()), 0);
            registers.assume_init()
        }
    }
}

/// The signal that stopped the child.
fn wait(child: &Child) -> i32 {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(child.id() as i32, &mut status, 0) };
    assert!(libc::WIFSTOPPED(status), "the program ended with status {status:#x}");
    libc::WSTOPSIG(status)
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
