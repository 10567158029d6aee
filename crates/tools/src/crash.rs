//! Where `check` and `gen` place a stack that ran out.

use std::collections::BTreeMap;

use probity_model::{GuestAddress, LoadedModule};

/// Drops the frames inside the lowest call that fills a good part of the stack, since where that ran out is chance.
pub fn start_at_recursion(stack: &mut Vec<GuestAddress>, modules: &[LoadedModule]) {
    let mut calls = BTreeMap::new();
    for (depth, &at) in stack.iter().enumerate().filter(|&(_, &at)| LoadedModule::any_tests(modules, at)) {
        calls.entry(at).or_insert((depth, 0)).1 += 1;
    }
    let most = calls.values().map(|&(_, frames)| frames).max().unwrap_or(0);
    let recurring = calls.into_values().find(|&(_, frames)| frames > 1 && frames * 4 >= most);
    stack.drain(..recurring.map_or(0, |(depth, _)| depth));
}
