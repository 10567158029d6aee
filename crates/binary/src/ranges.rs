//! Sets of addresses, as sorted ranges that do not overlap.

use std::ops::Range;

use probity_model::ModuleAddress;

pub type Span = Range<ModuleAddress>;

pub fn span(start: u64, size: u64) -> Span {
    ModuleAddress(start)..ModuleAddress(start.saturating_add(size))
}

pub fn length(span: &Span) -> u64 {
    span.end.0 - span.start.0
}

/// Sorts spans and joins those that touch.
pub fn union(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

/// The parts of `from` that are not in `holes`.
pub fn subtract(from: &[Span], holes: &[Span]) -> Vec<Span> {
    let mut left = Vec::new();
    for whole in from {
        let mut start = whole.start;
        for hole in overlapping(holes, whole, Span::clone) {
            left.push(start..hole.start);
            start = hole.end;
        }
        left.push(start..whole.end);
    }
    left.retain(|span| !span.is_empty());
    left
}

/// The addresses that are in both.
pub fn intersect(first: &[Span], second: &[Span]) -> Vec<Span> {
    subtract(first, &subtract(first, second))
}

/// The items that share an address with `wanted`.
pub fn overlapping<'a, T>(items: &'a [T], wanted: &Span, span_of: impl Fn(&T) -> Span) -> &'a [T] {
    let rest = &items[items.partition_point(|item| span_of(item).end <= wanted.start)..];
    &rest[..rest.partition_point(|item| span_of(item).start < wanted.end)]
}

/// The index of the item that holds an address.
pub fn position<T>(items: &[T], address: ModuleAddress, span_of: impl Fn(&T) -> Span) -> Option<usize> {
    let index = items.partition_point(|item| span_of(item).end <= address);
    items.get(index).is_some_and(|item| span_of(item).start <= address).then_some(index)
}

pub fn contains(spans: &[Span], address: ModuleAddress) -> bool {
    position(spans, address, Span::clone).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtraction_agrees_with_testing_each_address() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let [from, holes] = [(); 2].map(|()| [(); 4].map(|()| span(random.u64(..40), random.u64(..12))));
            let left = subtract(&union(from.clone()), &union(holes.clone()));
            for address in (0..60).map(ModuleAddress) {
                let is_in = |spans: &[Span]| spans.iter().any(|span| span.contains(&address));
                assert_eq!(contains(&left, address), is_in(&from) && !is_in(&holes));
            }
        }
    }
}
