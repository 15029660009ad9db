//! All the runs of a plan: at each step of their searches, the targets take turns for several rounds.
//!
//! A different target goes first in each round, so that a slow spell of the machine favours nobody.

use crate::audience::Audiences;
use crate::interrupt;
use crate::outcome::{Ending, Outcome};
use crate::plan::Plan;
use crate::run;
use crate::search::Search;

pub struct Series<'a> {
    /// By rate, and then by target. Each is the sum of its rounds.
    pub outcomes: Vec<Outcome<'a>>,
    /// Why runs could not begin.
    pub errors: Vec<String>,
}

pub fn measure<'a>(plan: &'a Plan) -> Series<'a> {
    let audiences = Audiences::new(&plan.workload);
    let mut series = Series {
        outcomes: Vec::new(),
        errors: Vec::new(),
    };
    let mut searches = Vec::from_iter(plan.targets.iter().map(|_| Search::default()));
    while !interrupt::has_come() && searches.iter().any(|it| it.next_step(plan).is_some()) {
        let mut sums: Vec<Option<Outcome>> = plan.targets.iter().map(|_| None).collect();
        for index in turns(plan) {
            if interrupt::has_come() {
                break;
            }
            let sum = &mut sums[index];
            let was_cut_short = sum
                .as_ref()
                .is_some_and(|sum| sum.ending != Ending::Finished);
            let Some(step) = searches[index].next_step(plan).filter(|_| !was_cut_short) else {
                continue;
            };
            match run::measure(plan, &plan.targets[index], step.rate, &audiences) {
                Ok(outcome) => match sum {
                    Some(sum) => sum.add(outcome),
                    None => *sum = Some(outcome),
                },
                Err(error) => {
                    series.errors.push(error.to_string());
                    searches[index].abandon();
                }
            }
        }
        for (sum, search) in sums.into_iter().zip(&mut searches) {
            let Some(sum) = sum else { continue };
            search.record(plan, &sum);
            series.outcomes.push(sum);
        }
    }
    series.outcomes.sort_by_key(|outcome| outcome.rate);
    series
}

/// The targets of one step's runs, in order.
fn turns(plan: &Plan) -> impl Iterator<Item = usize> {
    let targets = plan.targets.len();
    (0..plan.rounds).flat_map(move |round| (0..targets).map(move |turn| (round + turn) % targets))
}
