//! Reads text that has only one reading as an LR parser would, with a state and a stack.
//!
//! Where nesting keeps changing, no situation comes again, and numbering each would be most of the work. So a step
//! that is not yet known starts a sprint, which numbers only the situation in which it stops.

use super::chart::{Chart, Item, OUTERMOST, STUCK, Situation};
use super::states::{DEAD, StateId, UNKNOWN};
use super::symbols::decode;
use crate::model::ExprId;

/// After a sprint of fewer bytes, as many steps are learnt before the next is tried.
const SHORT: usize = 32;

/// The one item of a sprint.
struct Runner {
    state: StateId,
    /// The context below the stack.
    context: u32,
    /// Each caller that has no context yet, and what it predicts.
    stack: Vec<(StateId, StateId)>,
}

impl Chart<'_> {
    /// Reads characters until they end or one does not fit. Gives that offset, and the situation there.
    pub fn read(&mut self, entry: ExprId, text: &[u8]) -> (usize, Situation) {
        let alphabet = self.states.language.grammar.alphabet;
        let (mut at, mut situation, mut resting) = (0, self.start(entry), 0);
        while at < text.len() {
            let (c, width) = decode(alphabet, &text[at..]);
            let class = self.states.classes.of(c);
            let mut next = self.known_step(situation, class);
            if next == UNKNOWN {
                if resting == 0 {
                    let length;
                    (length, situation) = self.sprint(situation, &text[at..]);
                    (at, resting) = (at + length, if length < SHORT { SHORT } else { 1 });
                    continue;
                }
                (next, resting) = (self.learn(situation, class), resting - 1);
            }
            if next == STUCK {
                break;
            }
            (at, situation) = (at + width, next);
        }
        (at, situation)
    }

    /// Reads for as long as one item leads to one item. Gives how far, and the situation there.
    #[inline(never)]
    fn sprint(&mut self, from: Situation, text: &[u8]) -> (usize, Situation) {
        let &[Item { state, context }] = self.items(from) else { return (0, from) };
        let alphabet = self.states.language.grammar.alphabet;
        let (mut runner, mut at) = (Runner { state, context, stack: Vec::new() }, 0);
        while at < text.len() {
            let ((c, width), height) = (decode(alphabet, &text[at..]), runner.stack.len());
            if self.stride(&mut runner, self.states.classes.of(c)).is_none() {
                runner.stack.truncate(height);
                break;
            }
            at += width;
        }
        let context = runner.stack.into_iter().fold(runner.context, |context, (state, predicted)| {
            let (context, is_new) = self.contexts.number(&[Item { state, context }]);
            self.predictions.extend(is_new.then_some(predicted));
            context
        });
        (at, self.alone(Item { state: runner.state, context }))
    }

    /// Takes a step if it leads to exactly one item. If not, it has at most pushed a caller.
    #[inline]
    fn stride(&mut self, runner: &mut Runner, class: u32) -> Option<()> {
        let states = &mut self.states;
        let mut next = states.scan(runner.state, class);
        if states.facts(runner.state).has_calls() {
            let predicted = states.predict(DEAD, runner.state);
            let called = states.scan(predicted, class);
            if called != DEAD {
                if next != DEAD || states.facts(runner.state).subtracts || states.facts(predicted).subtracts {
                    return None;
                }
                runner.stack.push((runner.state, predicted));
                next = called;
            }
        }
        let (mut height, mut context) = (runner.stack.len(), runner.context);
        while !states.facts(next).returns.is_empty() && (height > 0 || context != OUTERMOST) {
            let facts = states.facts(next);
            let (&[entry], false) = (&facts.returns[..], facts.waits) else { return None };
            let ((caller, predicted), below) = match height.checked_sub(1) {
                Some(top) => (runner.stack[top], (top, context)),
                None => {
                    let &[caller] = self.contexts.get(context) else { return None };
                    ((caller.state, self.predictions[context as usize]), (0, caller.context))
                }
            };
            match (states.goto(caller, entry), states.goto(predicted, entry)) {
                (resumed, DEAD) => (next, (height, context)) = (resumed, below),
                (DEAD, outer) => next = outer,
                _ => return None,
            }
        }
        (next != DEAD).then(|| {
            runner.stack.truncate(height);
            (runner.state, runner.context) = (next, context);
        })
    }
}
