//! The simulated caches: least recently used lines go, and a write that misses brings its line in.

use std::num::NonZeroU64;

use super::first::FirstLevel;
use super::recency::{Sets, promote};
use super::shape::Shapes;
use super::words::LONGEST_ACCESS;

pub struct Levels {
    pub first: FirstLevel,
    pub last: LastLevel,
    /// Of a longer access only this much is simulated, so that it touches at most two lines.
    longest: u64,
}

impl Levels {
    pub fn new(shapes @ Shapes { i1, d1, ll }: Shapes) -> Self {
        let sets = Sets::new(ll.sets().get() as usize, ll.ways as usize);
        Self {
            first: FirstLevel::new(shapes),
            last: LastLevel {
                sets,
                latest: vec![0; ll.sets().get() as usize],
                count: ll.sets(),
                shift: ll.line.ilog2(),
            },
            longest: i1.line.min(d1.line).min(ll.line).min(LONGEST_ACCESS),
        }
    }

    /// From an access's first byte to its last.
    pub fn extent(&self, bytes: u32) -> u64 {
        u64::from(bytes).clamp(1, self.longest) - 1
    }
}

/// It is too large for the real caches. Its lines are inverted, so that none is 0.
pub struct LastLevel {
    sets: Sets,
    /// A copy of each set's first line, which takes far less room.
    latest: Vec<u64>,
    count: NonZeroU64,
    shift: u32,
}

impl LastLevel {
    /// An access to two lines misses if either does.
    #[inline(always)]
    pub fn misses(&mut self, address: u64, extent: u64) -> bool {
        let (line, next) = (address >> self.shift, address.wrapping_add(extent) >> self.shift);
        self.misses_line(line) | (line != next && self.misses_line(next))
    }

    /// Reads what these addresses will need, so that the real caches fetch it all at once.
    #[inline(always)]
    pub fn warm(&mut self, addresses: impl Iterator<Item = u64>) {
        let mut all = 0;
        for address in addresses {
            let line = address >> self.shift;
            let index = self.index(line);
            let start = std::hint::select_unpredictable(self.latest[index] == !line, 0, index * self.sets.length);
            all ^= self.sets.all()[start];
        }
        std::hint::black_box(all);
    }

    #[inline(always)]
    fn index(&self, line: u64) -> usize {
        (if self.count.is_power_of_two() { line & (self.count.get() - 1) } else { line % self.count }) as usize
    }

    #[inline(always)]
    fn misses_line(&mut self, line: u64) -> bool {
        let index = self.index(line);
        if self.latest[index] == !line {
            return false;
        }
        self.latest[index] = !line;
        let set = self.sets.set(index);
        promote(set, !line) == set.len()
    }
}

#[cfg(test)]
mod tests {
    use super::super::shape::Shape;
    use super::super::words::Word;
    use super::*;

    /// Lines in the order of their last use.
    struct Plain(Shape, Vec<u64>);

    impl Plain {
        fn misses(&mut self, address: u64, extent: u64) -> bool {
            let Self(shape, order) = self;
            let mut hits = true;
            for line in address / shape.line..=(address + extent) / shape.line {
                let set = order.iter().rev().filter(|&&other| other % shape.sets() == line % shape.sets());
                hits &= set.take(shape.ways as usize).any(|&other| other == line);
                order.retain(|&other| other != line);
                order.push(line);
            }
            !hits
        }
    }

    #[test]
    fn agrees_with_lists_of_lines() {
        let mut random = fastrand::Rng::with_seed(3);
        for shapes in [
            ["512,2,64", "768,4,32", "3072,3,128"],
            ["64,1,16", "512,8,64", "2048,4,64"],
            ["1024,8,64", "3072,12,64", "2048,4,64"],
            ["512,16,32", "1024,8,32", "2048,4,64"],
            ["1024,4,64", "2560,20,64", "2048,4,64"],
        ] {
            let [i1, d1, ll] = shapes.map(|shape| shape.parse().unwrap());
            let mut levels = Levels::new(Shapes { i1, d1, ll });
            let [mut code, mut data, mut last] = [i1, d1, ll].map(|shape| Plain(shape, Vec::new()));
            for _ in 0..30 {
                let (mut words, mut expected) = (Vec::new(), Vec::new());
                for index in 0..random.usize(..1200) {
                    // Some lines differ only in their highest bits.
                    let (is_code, address) = (random.bool(), random.u64(..1500) + (random.u64(..3) << 45));
                    let extent = if is_code { 0 } else { levels.extent(random.u32(..40)) };
                    let fetch = [Word::fetch(index).0, levels.first.code_key(address)];
                    words.push(if is_code { fetch } else { [Word::access(index, extent).0, address] });
                    expected
                        .extend(if is_code { &mut code } else { &mut data }.misses(address, extent).then_some(index));
                    assert_eq!(levels.last.misses(address, extent), last.misses(address, extent));
                }
                let (mut start, end, mut found) = (0, words.len(), Vec::new());
                words.extend([[Word::repeat(7).0, 0], [random.u64(..), random.u64(..)]]);
                while start < end {
                    let (done, misses) = levels.first.simulate(&words[start..]);
                    found.extend(misses.iter().map(|&index| start + usize::from(index)));
                    start += done;
                }
                assert_eq!((start, found), (end, expected), "{shapes:?}");
            }
        }
    }
}
