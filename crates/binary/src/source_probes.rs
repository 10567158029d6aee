//! Which functions of a file were compiled with source probes, for where there is no DWARF to say so.
//!
//! The notes know functions by name. A `static` one can share that with others, so its code must set a probe too.

use std::collections::{BTreeMap, BTreeSet};

use probity_coverage::source::{UNITS_SECTION, noted_functions};
use probity_model::ModuleAddress;

use crate::ranges::{self, Span, span};
use crate::{Binary, SymbolKind};

/// How the name of a unit's array of probes starts.
const ARRAY_PREFIX: &str = "__probity_";

pub struct SourceProbes<'a> {
    binary: &'a Binary,
    /// By name, whether each function that is so called got probes.
    noted: BTreeMap<String, bool>,
    arrays: Vec<Span>,
}

impl<'a> SourceProbes<'a> {
    /// `None` if the file has none.
    pub fn read(binary: &'a Binary) -> Option<Self> {
        binary.section(UNITS_SECTION)?;
        let arrays =
            binary.symbols().iter().filter(|it| it.kind == SymbolKind::Data && it.name.starts_with(ARRAY_PREFIX));
        let arrays = ranges::union(arrays.map(|array| span(array.address.0, array.size)));
        Some(Self { binary, noted: noted_functions(binary.data()), arrays })
    }

    /// The entries of those of these functions, each with its blocks, that the notes speak for.
    pub fn spoken_for<'b>(
        &self,
        functions: impl Iterator<Item = (ModuleAddress, &'b [Span])>,
    ) -> BTreeSet<ModuleAddress> {
        let named = functions.filter_map(|(entry, blocks)| {
            // A compiler's copy of `f` is `f.part.0` or the like.
            let &has_probes = self.noted.get(self.binary.name_at(entry).split('.').next()?)?;
            Some((entry, has_probes, blocks.iter().any(|block| self.names_a_probe(block))))
        });
        let named: Vec<_> = named.collect();
        // In the large code model no instruction spells out an address.
        let code_tells = named.iter().any(|&(.., sets_one)| sets_one);
        named
            .into_iter()
            .filter(|&(_, has_probes, sets_one)| sets_one || !has_probes || !code_tells)
            .map(|it| it.0)
            .collect()
    }

    fn names_a_probe(&self, code: &Span) -> bool {
        let is_probe = |address| ranges::contains(&self.arrays, address);
        self.binary.decoder(code).into_iter().any(|it| self.binary.address_where(&it, is_probe).is_some_and(is_probe))
    }
}
