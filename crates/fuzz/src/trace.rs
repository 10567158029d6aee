//! One chunk of a trace is shown. The framing is supplied, or few inputs would get past it.

use probity_tools::{Shown, TraceFilter, show_trace};

pub fn read(data: &[u8]) {
    let framed = [b"probity trace 1\n", &(data.len() as u32).to_le_bytes()[..], &[1, 0, 0, 0], data].concat();
    for trace in [data, &framed] {
        let _ = show_trace(trace, TraceFilter::default(), Shown::Instructions, std::io::sink());
    }
}
