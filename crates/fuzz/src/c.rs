//! Any text gets probes as if it were preprocessed C. Its length picks the options.

use probity_cprobe::{Options, instrument};

pub fn read(data: &[u8]) {
    let [mcdc, checks, exact, fast, optimised, parallel] = [0, 1, 2, 3, 4, 5].map(|bit| data.len() >> bit & 1 == 1);
    let options = Options { mcdc, checks, exact, fast, optimised, parallel, link_time_optimised: false };
    let source = [b"__probity_begin __probity_has_store __probity_end\n", data].concat();
    instrument(&source, &options, b"").expect("what cannot be parsed is left without probes");
}
