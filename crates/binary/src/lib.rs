//! What an x86-64 ELF file says about itself: its code under test, symbols, control flow, source lines and stacks.
//!
//! [`Binary`] is one file. [`Cfg`] and [`Dictionary`] feed the search, and [`Symbolizer`] turns what a run showed
//! into stacks and coverage. Only a damaged header is an error: a damaged table just means that less is known.

mod cfg;
mod coverage;
mod debug_file;
mod dictionary;
mod dwarf;
mod eh_frame;
mod elf;
mod error;
mod go_functions;
mod instructions;
mod line_table;
mod linkage;
mod linked_runtime;
mod listing;
mod options;
mod pointers;
mod program;
mod ranges;
mod regions;
mod scope;
mod shared;
mod source_lines;
mod source_path;
mod source_probes;
mod stored;
mod symbolizer;
mod symbols;
mod unwatchable;
mod unwind;
mod walker;

pub use cfg::{Block, BlockId, Callee, Cfg, Exit, Function, FunctionId, ImportId, Survey};
pub use dictionary::Dictionary;
pub use elf::{Binary, PT_REWRITTEN};
pub use error::{Cause, Error};
pub use instructions::{can_stop, direct_target, is_padding};
pub use linkage::{HARNESS_FUNCTION, Linkage, Sanitizer};
pub use listing::{Listing, intel_formatter};
pub use options::{CommandOption, Takes};
pub use pointers::Pointer;
pub use program::check_program;
pub use scope::{HARNESS_DRIVERS, Scope, is_runtime_library, module_is_named, scope, under_test};
pub use source_lines::SourceLines;
pub use stored::{ReadError, Selection, keep_debug_files, read_store};
pub use symbolizer::Symbolizer;
pub use symbols::{Symbol, SymbolKind};
pub use unwatchable::Unwatchable;
pub use unwind::Backtrace;
pub use walker::Walker;
