//! Learns what would make nearly every run differ, and so hide the differences that depend on the input.

use std::time::Duration;

use probity_coverage::Defect;
use probity_model::DefectKind;
use probity_suite::{Test, is_on_every_input};

use super::{Found, Other};
use crate::error::Result;
use crate::session::Session;

/// How many of the corpus's new cases are searched for lines that vary.
const MOST_SAMPLES: usize = 16;

impl Other {
    /// Learns from the cases that have joined the corpus, until `until` on the session's clock. Tells whether the
    /// leeway has changed.
    pub(super) fn learn_leeway(&mut self, session: &mut Session, until: Duration) -> Result<bool> {
        let is_late = |session: &Session| session.clock.elapsed() >= until || session.clock.is_in_a_hurry();
        let (before, cases) = (self.pair.leeway.clone(), session.corpus.cases[self.learnt..].to_vec());
        self.learnt += cases.len();
        self.pair.find_constants(&cases, &|| is_late(session))?;
        for case in cases.iter().step_by(cases.len().div_ceil(MOST_SAMPLES).max(1)) {
            if is_late(session) {
                break;
            }
            let sample = self.measure(session, case, false)?;
            if sample.differs == Some(true) && sample.other_exits {
                let narrow = self.pair.leeway.clone();
                self.pair.find_varying(case)?;
                // Most of what varies natively is fixed in the engine, where it can stay.
                if self.pair.leeway != narrow && self.measure(session, case, false)?.differs != Some(false) {
                    self.pair.leeway = narrow;
                }
            }
        }
        Ok(self.pair.leeway != before)
    }

    /// The one defect for what differs on every input, if the tests show it too. It has no place.
    pub(super) fn settle_constant(&mut self, session: &Session, tests: &[Test]) -> Result<Option<Found>> {
        let (cases, clock) = (Vec::from_iter(tests.iter().map(|test| test.case.clone())), &session.clock);
        let until = clock.elapsed().saturating_add(clock.left() / 4);
        self.pair.find_constants(&cases, &|| clock.elapsed() >= until)?;
        let known = self.waiting.iter().position(is_on_every_input);
        let Some((case, detail)) = self.pair.constant_difference(known.map(|at| &self.waiting[at].case))? else {
            return Ok(None);
        };
        let (name, accepted) = known.map(|at| self.waiting.remove(at)).map(|it| (it.name, it.defect.accepted)).unzip();
        let defect = Defect { accepted: accepted.flatten(), ..Defect::new(DefectKind::Difference, Vec::new(), detail) };
        Ok(Some(Found { cause: Default::default(), numbers: Default::default(), case, defect, name }))
    }
}
