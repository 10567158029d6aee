//! Where functions start and end, from `.eh_frame` and symbols.

use probity_model::ModuleAddress;

use crate::ranges::{self, Span, span};
use crate::{Binary, Symbol, SymbolKind};

/// A function, or a part of one that the compiler moved away.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub span: Span,
    /// Whether it is known to be such a part.
    pub cold: bool,
}

impl Binary {
    /// The extent of the function at an address. A cold part counts as a function of its own.
    pub fn function_bounds(&self, address: ModuleAddress) -> Option<Span> {
        self.region_at(address).map(|region| region.span.clone())
    }

    /// The demangled name of the function at an address, or one such as `sub_4f20` if it has no symbol.
    pub fn function_name(&self, address: ModuleAddress) -> String {
        // Without bounds, all the code since the last known function shares a name.
        let start = self.function_bounds(address).or_else(|| self.gap_at(address)).map_or(address, |span| span.start);
        self.name_at(start)
    }

    /// The name of the function that starts at an address.
    pub(crate) fn name_at(&self, start: ModuleAddress) -> String {
        self.symbols_at(start).first().map_or_else(|| format!("sub_{:x}", start.0), Symbol::demangled)
    }

    pub(crate) fn region_at(&self, address: ModuleAddress) -> Option<&Region> {
        let regions = self.regions();
        Some(&regions[ranges::position(regions, address, |region| region.span.clone())?])
    }

    /// The stretch of code around an address that belongs to no known function.
    pub(crate) fn gap_at(&self, address: ModuleAddress) -> Option<Span> {
        let code = &self.code[ranges::position(&self.code, address, Span::clone)?];
        let (before, after) =
            self.regions().split_at(self.regions().partition_point(|region| region.span.start <= address));
        let start = before.last().map_or(code.start, |region| region.span.end.max(code.start));
        let end = after.first().map_or(code.end, |region| region.span.start.min(code.end));
        (start <= address).then_some(start..end)
    }

    /// Sorted, and without overlaps.
    pub(crate) fn regions(&self) -> &[Region] {
        self.regions.get_or_init(|| {
            let symbols = self.symbols().iter().filter(|symbol| symbol.kind != SymbolKind::Data);
            let named = symbols.map(|symbol| Region {
                span: span(symbol.address.0, symbol.size),
                cold: symbol.name.contains(".cold"),
            });
            let framed = self.frame_entries().iter();
            let framed = framed.map(|entry| Region { span: entry.span.clone(), cold: entry.starts_in_frame });
            let mut regions: Vec<_> = named.chain(framed).filter(|region| self.is_code(region.span.start)).collect();
            regions.sort_by_key(|region| region.span.start);
            regions.dedup_by(|next, kept| {
                if next.span.start == kept.span.start {
                    kept.span.end = kept.span.end.max(next.span.end);
                }
                next.span.start == kept.span.start || next.span.end <= kept.span.end && next.span.start < kept.span.end
            });
            // A function of unknown size reaches to the next one.
            let mut next = ModuleAddress(u64::MAX);
            for Region { span, .. } in regions.iter_mut().rev() {
                let code = ranges::position(&self.code, span.start, Span::clone);
                let limit = code.map_or(next, |index| self.code[index].end.min(next));
                span.end = if span.is_empty() { limit } else { span.end.min(limit) };
                next = span.start;
            }
            regions
        })
    }
}
