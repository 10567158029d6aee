//! All that is read from an ELF file: headers, segments, symbols, control flow, DWARF and unwind tables.

use probity_binary::{Backtrace, Binary, Cfg, Dictionary, Listing, SourceLines, Survey, Symbolizer, Walker};
use probity_engine::{Trial, Variation};
use probity_model::{Cpu, GuestAddress, LoadedModule, ModuleAddress, Probe, Target};

use crate::save;

/// The engine maps the program and its interpreter, and builds the stack. Nothing of it is run.
pub fn load(data: &[u8]) {
    let target = Target { program: save("program", data), ..Target::default() };
    let _ = Trial::new(&target, Box::new(|_| Vec::new()), None, Variation::default());
}

pub fn read(data: &[u8]) {
    let path = save("program", data);
    let _ = probity_binary::check_program(&path);
    let Ok(binary) = Binary::open(&path) else { return };
    let _ = (binary.module_file(), binary.linkage(), binary.image_extent(), binary.has_function_bounds());
    let under_test = binary.code_under_test();
    let cfg = Cfg::build(&binary, &under_test);
    assert!(cfg.blocks().windows(2).all(|pair| pair[0].end <= pair[1].start));
    Dictionary::build(&binary, &cfg);
    Survey::build(&binary, &under_test);

    let places = Vec::from_iter(cfg.blocks().iter().step_by(cfg.blocks().len() / 8 + 1).map(|block| block.start));
    let (mut listing, lines) = (Listing::new(&binary), SourceLines::new(&binary));
    for &place in &places {
        let _ = (listing.block(place), binary.function_name(place), lines.as_ref().map(|lines| lines.at(place)));
    }

    let guest = |address: ModuleAddress| GuestAddress(address.0);
    let under_test = under_test.into_iter().map(|span| guest(span.start)..guest(span.end)).collect();
    let module = LoadedModule { path, bias: 0, range: GuestAddress(0)..GuestAddress(u64::MAX), under_test };
    follow(&[module], places.into_iter().map(guest).collect());
}

/// Unwinds from each place through a stack that holds only its address, then names and covers them all.
fn follow(modules: &[LoadedModule], addresses: Vec<GuestAddress>) {
    let (mut symbolizer, mut walker) = (Symbolizer::new(), Walker::default());
    for address in &addresses {
        walker.walk(&Cpu { rip: address.0, ..Cpu::default() }, modules, |_| Some(address.0), &mut [*address; 4]);
    }
    for address in addresses.iter().skip(2).take(2) {
        symbolizer.unwind(&Cpu { rip: address.0, ..Cpu::default() }, modules, |at, into| {
            into.copy_from_slice(&address.0.to_le_bytes()[..into.len()]);
            at.0 < 256
        });
    }
    let probes = addresses.iter().map(|&start| Probe::Block { start, end: start + 1 });
    symbolizer.coverage(modules, probes).expect("the file has been opened before");
    symbolizer.line_addresses(&modules[0]);
    symbolizer.frames(&Backtrace { addresses }, modules);
}
