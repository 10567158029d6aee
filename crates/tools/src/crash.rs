//! How `check` and `gen` tell of a crash.

use std::collections::BTreeMap;

use probity_model::{GuestAddress, LoadedModule};

/// Such as "killed by SIGFPE".
pub fn killed_by(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal);
    name.map_or_else(|| format!("killed by signal {signal}"), |name| format!("killed by {name}"))
}

/// Drops the frames inside the lowest call that fills a good part of the stack, since where that ran out is chance.
pub fn start_at_recursion(stack: &mut Vec<GuestAddress>, modules: &[LoadedModule]) {
    let mut calls = BTreeMap::new();
    for (depth, &at) in stack.iter().enumerate().filter(|&(_, &at)| modules.iter().any(|it| it.is_under_test(at))) {
        calls.entry(at).or_insert((depth, 0)).1 += 1;
    }
    let most = calls.values().map(|&(_, frames)| frames).max().unwrap_or(0);
    let recurring = calls.into_values().find(|&(_, frames)| frames > 1 && frames * 4 >= most);
    stack.drain(..recurring.map_or(0, |(depth, _)| depth));
}
