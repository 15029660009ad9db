//! All the runs of a plan: at each rate, the targets take turns for several rounds.
//!
//! A different target goes first in each round, so that a slow spell of the machine favours nobody.

use crate::audience::Audiences;
use crate::interrupt;
use crate::outcome::{Ending, Outcome};
use crate::plan::Plan;
use crate::run;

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
    let mut has_left = vec![false; plan.targets.len()];
    for &rate in &plan.rates {
        let mut sums: Vec<Option<Outcome>> = plan.targets.iter().map(|_| None).collect();
        for index in turns(plan) {
            if interrupt::has_come() {
                break;
            }
            let sum = &mut sums[index];
            let was_cut_short = sum
                .as_ref()
                .is_some_and(|sum| sum.ending != Ending::Finished);
            if has_left[index] || was_cut_short {
                continue;
            }
            match run::measure(plan, &plan.targets[index], rate, &audiences) {
                Ok(outcome) => match sum {
                    Some(sum) => sum.add(outcome),
                    None => *sum = Some(outcome),
                },
                Err(error) => {
                    series.errors.push(error.to_string());
                    has_left[index] = true;
                }
            }
        }
        for (sum, has_left) in sums.into_iter().zip(&mut has_left) {
            let Some(sum) = sum else { continue };
            *has_left |= plan.stops_at_break && !sum.kept_up();
            series.outcomes.push(sum);
        }
    }
    series
}

/// The targets of one rate's runs, in order.
fn turns(plan: &Plan) -> impl Iterator<Item = usize> {
    let targets = plan.targets.len();
    (0..plan.rounds).flat_map(move |round| (0..targets).map(move |turn| (round + turn) % targets))
}
