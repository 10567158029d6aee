//! One thread of the program, and the loop that runs it.

use std::sync::{Arc, Mutex};

use iced_x86::{Instruction, Mnemonic};

use super::exec::Exec;
use super::halting::Activity;
use super::interpret::Interpreter;
use super::process::{Engine, Process, lock};
use super::{Mode, Stop};
use crate::cache::Event;
use crate::context::{Context, Fault};
use crate::crash::Handlers;
use crate::emulate;
use crate::signals::{Action, ThreadSignals};
use crate::tool::{Guest, Records, Tool};

pub type Actions = [Action; 64];

pub struct Thread {
    pub process: &'static Process,
    pub context: Context,
    pub id: u64,
    pub signals: ThreadSignals,
    pub actions: Arc<Mutex<Actions>>,
    /// Cleared, and woken as a futex, when the thread ends.
    pub id_address: u64,
    /// Whether this is the child of a `vfork`, which only borrows its parent's memory and tool.
    pub is_borrower: bool,
    /// Kept here so that the parent of a `vfork` can free it.
    pub exec: Option<Exec>,
    pub records: Records,
    pub handlers: Handlers,
}

impl Thread {
    pub fn new(process: &'static Process, signals: ThreadSignals, actions: Arc<Mutex<Actions>>) -> Self {
        let mut context = Context::new();
        let records = Records::new(&mut context);
        let id = crate::host::thread_id();
        Self {
            process,
            context,
            id,
            signals,
            actions,
            id_address: 0,
            is_borrower: false,
            exec: None,
            records,
            handlers: Handlers::default(),
        }
    }

    /// Returns when the thread ends and the process does not.
    pub fn run(&mut self) {
        let mut interpreter = (self.process.job.mode == Mode::Interpret).then(Interpreter::default);
        loop {
            self.deliver_waiting_signal();
            self.go_on();
            let is_native = interpreter.as_mut().is_none_or(|interpreter| interpreter.run_until_native(self));
            if is_native && self.run_natively(interpreter.is_some()).is_err() {
                return;
            }
        }
    }

    /// Runs translated code up to a system call or a signal; or, if `stepped`, for one instruction.
    fn run_natively(&mut self, stepped: bool) -> Result<(), Stop> {
        let mut resume = None;
        let process = self.process;
        let mut engine = lock(&process.engine);
        loop {
            let ((cache, mut program), rip) = (engine.translator(), self.context.cpu.rip);
            let program = &mut program;
            let code =
                resume.or_else(|| if stepped { cache.single_step(rip, program) } else { cache.entry(rip, program) });
            drop(engine);
            let Some(code) = code else {
                self.fault(Fault::of_instruction(libc::SIGSEGV, 1, rip));
                return Ok(());
            };
            // An interpreter has already told the tool of the instruction, so a signal must wait for it.
            // SAFETY: the code is in the cache, and faults are caught for the life of the process.
            unsafe { self.context.enter::<true>(code.0, resume.is_some() || stepped) };
            engine = lock(&process.engine);
            let (cache, mut program) = engine.translator();
            resume = match cache.follow_exit(&mut self.context, &mut program, stepped) {
                Event::Jumped => None,
                Event::NotEntered => resume.or(stepped.then_some(code)),
                Event::Resume(resume) | Event::Arguments { resume, .. } => Some(resume),
                Event::RecordsFull(resume) => {
                    self.records.make_room(&mut self.context, self.id, &mut *engine.tool);
                    Some(resume)
                }
                Event::Callback { callback, address, resume, unwritten } => {
                    let stays = engine
                        .with_guest(&mut self.context, self.id, |tool, guest| callback.make(address, tool, guest));
                    self.context.log_cursor -= if stays { 0 } else { unwritten };
                    stays.then_some(resume)
                }
                Event::Fault(fault) => {
                    let (at, fault) = (fault.at, cache.blame(&mut self.context, fault));
                    cache.tell_of_stop(at, fault.at + 1, &mut program);
                    drop(engine);
                    self.fault(fault);
                    return Ok(());
                }
                Event::Emulate(instruction) => {
                    if instruction.mnemonic() == Mnemonic::Syscall {
                        if self.is_at_last_call() {
                            drop(engine);
                            engine = self.halt_others();
                        }
                        self.tell(&mut engine, |tool, guest| tool.system_call(guest));
                        self.announce(&mut engine, Activity::Still);
                    }
                    drop(engine);
                    return self.emulate(&instruction);
                }
            };
            if resume.is_none() && (stepped || self.context.has_signal()) {
                return Ok(());
            }
        }
    }

    fn emulate(&mut self, instruction: &Instruction) -> Result<(), Stop> {
        if instruction.mnemonic() == Mnemonic::Syscall {
            return self.system_call(instruction.next_ip()).map(|()| self.stay_still());
        }
        if let Err(fault) = emulate::carry_out(&mut self.context.cpu, instruction) {
            self.fault(fault);
        }
        Ok(())
    }

    /// Tells the tool of an event, after the records that led up to it.
    pub fn tell(&mut self, engine: &mut Engine, event: impl FnOnce(&mut dyn Tool, &mut dyn Guest)) {
        self.records.drain(&mut self.context, self.id, &mut *engine.tool);
        engine.with_guest(&mut self.context, self.id, event);
    }
}
