//! Finds the functions that never return, and removes the edges after their calls.
//!
//! No function returns until a way to its end is found. A call of one that is not yet known to return waits for it,
//! so each block is visited once.

use super::{BlockId, Callee, Cfg, Exit, FunctionId};

const NEVER_RETURN: &str = "abort exit _exit _Exit quick_exit pthread_exit thrd_exit err errx verr verrx longjmp \
    _longjmp siglongjmp __longjmp_chk __assert __assert_fail __assert_perror_fail __stack_chk_fail \
    __stack_chk_fail_local __chk_fail __fortify_fail __libc_fatal __cxa_throw __cxa_rethrow __cxa_bad_cast \
    __cxa_bad_typeid __cxa_pure_virtual __cxa_call_unexpected __cxa_throw_bad_array_new_length _Unwind_Resume \
    _ZSt9terminatev";

fn never_returns(import: &str) -> bool {
    NEVER_RETURN.split(' ').any(|name| name == import)
        || import.starts_with("_ZSt") && import.contains("__throw_")
        || import.contains("4core9panicking")
}

pub fn mark(cfg: &mut Cfg) {
    let import_returns: Vec<bool> = cfg.imports.iter().map(|name| !never_returns(name)).collect();
    let mut search = Search {
        import_returns,
        returns: vec![false; cfg.functions.len()],
        waiting: vec![Vec::new(); cfg.functions.len()],
        seen: vec![false; cfg.blocks.len()],
        pending: cfg.functions.iter().map(|function| function.entry).collect(),
    };
    while let Some(block) = search.pending.pop() {
        search.visit(cfg, block);
    }
    for index in 0..cfg.blocks.len() {
        if let Exit::Call { callee, returns: true } = cfg.blocks[index].exit
            && !search.returns(cfg, callee)
        {
            cfg.blocks[index].exit = Exit::Call { callee, returns: false };
            cfg.edges[index].start += 1;
        }
    }
}

struct Search {
    import_returns: Vec<bool>,
    returns: Vec<bool>,
    /// For each function, the calls to visit again if it turns out to return.
    waiting: Vec<Vec<BlockId>>,
    seen: Vec<bool>,
    pending: Vec<BlockId>,
}

impl Search {
    fn returns(&self, cfg: &Cfg, callee: Callee) -> bool {
        match callee {
            Callee::Import(import) => self.import_returns[import.0 as usize],
            _ => entered(cfg, callee).is_none_or(|function| self.returns[function.0 as usize]),
        }
    }

    fn visit(&mut self, cfg: &Cfg, id: BlockId) {
        let (block, mut successors) = (cfg.block(id), cfg.successors(id));
        let mut leaves = match block.exit {
            Exit::Call { callee, returns: true } | Exit::TailCall(callee) if !self.returns(cfg, callee) => {
                if let Some(function) = entered(cfg, callee) {
                    self.waiting[function.0 as usize].push(id);
                }
                successors = successors.get(1..).unwrap_or_default();
                false
            }
            Exit::Return | Exit::TailCall(_) => true,
            Exit::Switch => successors.is_empty(),
            Exit::Branch => successors.len() < 2,
            Exit::Goto | Exit::Call { .. } | Exit::Trap => false,
        };
        for &next in successors {
            if cfg.block(next).function != block.function {
                leaves = true;
            } else if !std::mem::replace(&mut self.seen[next.0 as usize], true) {
                self.pending.push(next);
            }
        }
        if leaves {
            self.returns[block.function.0 as usize] = true;
            self.pending.append(&mut self.waiting[block.function.0 as usize]);
        }
    }
}

/// The function whose entry is called.
fn entered(cfg: &Cfg, callee: Callee) -> Option<FunctionId> {
    let Callee::Block(target) = callee else { return None };
    let function = cfg.block(target).function;
    (cfg.functions[function.0 as usize].entry == target).then_some(function)
}
