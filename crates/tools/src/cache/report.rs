//! The misses of a whole command, in each of their forms.

use std::io::{self, Write};

use probity_base::grouped;
use serde_json::{Value, json};

use super::{Events, ProcessMisses, Shapes};
use crate::Collected;
use crate::counting::{Costs, write_cachegrind};
use crate::names::Lines;

const EVENT_NAMES: &str = "Ir I1mr ILmr Dr D1mr DLmr Dw D1mw DLmw";
const COLUMNS: [&str; 5] = ["instructions", "data accesses", "I1 misses", "D1 misses", "LL misses"];

/// The sum of all processes.
pub struct CacheReport {
    shapes: Shapes,
    costs: Costs<Events>,
    gathers: u64,
}

/// One for each of [`COLUMNS`].
fn sums(&[fetches, i1, fetches_ll, reads, reads_d1, reads_ll, writes, writes_d1, writes_ll]: &Events) -> [u64; 5] {
    [fetches, reads + writes, i1, reads_d1 + writes_d1, fetches_ll + reads_ll + writes_ll]
}

/// A miss in the last level costs about ten of those in the first.
fn weight(events: &Events) -> u64 {
    let [_, _, i1, d1, ll] = sums(events);
    i1 + d1 + 10 * ll
}

impl CacheReport {
    /// Sums and names what the processes left.
    pub fn new(Collected { results, missing }: &Collected<ProcessMisses>, shapes: Shapes, lines: Lines) -> Self {
        let costs = Costs::new(results.iter().map(|process| &process.tally), *missing, lines);
        Self { shapes, costs, gathers: results.iter().map(|process| process.gathers).sum() }
    }

    /// The totals, and so many rows of each table.
    pub fn text(&self, most: usize) -> String {
        let [fetches, accesses, i1, d1, ll] = sums(&self.costs.total());
        let mut text = format!("{} instructions, {} data accesses\n", grouped(fetches), grouped(accesses));
        let Shapes { i1: code, d1: data, ll: last } = self.shapes;
        for (name, misses, of, shape) in
            [("I1", i1, fetches, code), ("D1", d1, accesses, data), ("LL", ll, i1 + d1, last)]
        {
            let rate = 100.0 * misses as f64 / of.max(1) as f64;
            text += &format!("{:>15} {name} misses {rate:>6.2}%  ({shape})\n", grouped(misses));
        }
        if self.gathers > 0 {
            text += &format!("{:>15} gathers and scatters, whose accesses are left out\n", grouped(self.gathers));
        }
        let columns = |events: Option<&Events>| {
            let cells = events.map_or(COLUMNS.map(String::from), |events| sums(events).map(grouped));
            format!("{:>15} {:>15} {:>12} {:>13} {:>12}", cells[0], cells[1], cells[2], cells[3], cells[4])
        };
        text + &self.costs.tables(most, weight, columns)
    }

    /// Everything.
    pub fn json(&self) -> Value {
        let mut all = self.costs.json(weight, |events| {
            let ([instructions, _, i1, d1, ll], reads, writes) = (sums(events), events[3], events[6]);
            json!({
                "instructions": instructions, "reads": reads, "writes": writes,
                "i1_misses": i1, "d1_misses": d1, "ll_misses": ll,
            })
        });
        (all["caches"], all["gathers"]) = (json!(self.shapes), json!(self.gathers));
        all
    }

    /// For `cg_annotate` and KCachegrind.
    pub fn write_cachegrind(&self, command: &str, mut out: impl Write) -> io::Result<()> {
        let Shapes { i1, d1, ll } = self.shapes;
        writeln!(out, "desc: I1 cache:         {i1}\ndesc: D1 cache:         {d1}\ndesc: LL cache:         {ll}")?;
        write_cachegrind(&self.costs, EVENT_NAMES, command, out)
    }
}
