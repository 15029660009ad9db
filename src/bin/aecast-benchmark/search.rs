//! Which rate a target is tried at next: the plan's rates in order, and under `--p99` then the
//! rates between the highest that held and the lowest that did not.

use crate::outcome::Outcome;
use crate::plan::Plan;

/// The search ends when the two rates differ by no more than this part of the lower.
const PRECISION: usize = 10;
/// Or after so many steps, which a server that holds no rate at all would otherwise not reach.
const MOST_BISECTIONS: usize = 6;

#[derive(Default)]
pub struct Search {
    steps: usize,
    /// The highest rate that has held, or 0.
    held: usize,
    /// The lowest rate that has not.
    broke: Option<usize>,
    bisections: usize,
    is_abandoned: bool,
}

/// One step of a search. No rate is as fast as the server answers.
#[derive(Clone, Copy)]
pub struct Step {
    pub rate: Option<usize>,
}

impl Search {
    pub fn next_step(&self, plan: &Plan) -> Option<Step> {
        let rate = match self.broke {
            _ if self.is_abandoned => return None,
            Some(broke) if plan.stops_at_break => {
                plan.p99_limit?;
                Some(self.between(broke)?)
            }
            _ => *plan.rates.get(self.steps)?,
        };
        Some(Step { rate })
    }

    pub fn record(&mut self, plan: &Plan, outcome: &Outcome) {
        self.note(outcome.rate.unwrap_or(0), outcome.holds(plan));
    }

    /// For a target that cannot be measured any more.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    fn note(&mut self, rate: usize, has_held: bool) {
        self.steps += 1;
        self.bisections += usize::from(self.broke.is_some());
        if has_held {
            self.held = rate;
        } else {
            self.broke = Some(rate);
        }
    }

    fn between(&self, broke: usize) -> Option<usize> {
        let is_close = broke.saturating_sub(self.held) <= (self.held / PRECISION).max(1);
        (!is_close && self.bisections < MOST_BISECTIONS).then(|| self.held.midpoint(broke))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bisection_ends_within_a_tenth_of_the_capacity() {
        for capacity in [0, 300, 999, 1000, 1001, 7777, 1_000_000] {
            let mut search = Search::default();
            let mut next = Some(1000);
            while let Some(rate) = next {
                search.note(rate, rate <= capacity);
                next = match search.broke {
                    Some(broke) => search.between(broke),
                    None => Some(2 * rate),
                };
            }
            let close = capacity * 10 / 11..=capacity;
            assert!(
                close.contains(&search.held),
                "{} of {capacity}",
                search.held
            );
        }
    }
}
