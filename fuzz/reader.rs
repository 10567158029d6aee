//! libFuzzer's entry. The variable `READER` names the reader.
#![no_main]

use std::sync::LazyLock;

use probity_fuzz::{Reader, prepare};

static READER: LazyLock<Reader> = LazyLock::new(|| prepare(&std::env::var("READER").unwrap_or_default()));

libfuzzer_sys::fuzz_target!(|data: &[u8]| READER(data));
