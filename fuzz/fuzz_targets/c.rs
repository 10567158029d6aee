//! Any text gets probes as if it were preprocessed C. Its length picks the options.
#![no_main]

use probity_cprobe::{Options, instrument};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [mcdc, checks, exact, optimised, parallel] = [0, 1, 2, 3, 4].map(|bit| data.len() >> bit & 1 == 1);
    let options = Options { mcdc, checks, exact, optimised, parallel, link_time_optimised: false };
    let source = [b"__probity_begin __probity_has_store __probity_end\n", data].concat();
    instrument(&source, &options, b"").expect("what cannot be parsed is left without probes");
});
