//! What was measured on one target at one rate.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::plan::{Plan, Target};
use crate::verify::Faults;

/// The share of a rate that a server must reach. The rest allows for a hiccup at the end of a run.
const KEPT_UP_SHARE: f64 = 0.9;

#[derive(Debug, PartialEq)]
pub enum Ending {
    Finished,
    Interrupted,
    /// The server fell too far behind, for the reason given.
    Overloaded(String),
    /// The server refused a command or closed a connection.
    Failed(String),
}

impl Ending {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Interrupted => "interrupted",
            Self::Overloaded(_) => "overloaded",
            Self::Failed(_) => "failed",
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Finished | Self::Interrupted => None,
            Self::Overloaded(reason) | Self::Failed(reason) => Some(reason),
        }
    }
}

pub struct Outcome<'a> {
    pub target: &'a Target,
    pub rate: Option<usize>,
    pub rounds: u32,
    pub ending: Ending,
    pub publishes: u64,
    pub elapsed: Duration,
    /// One value for each delivery.
    pub latency_ns: Histogram<u64>,
    /// What each process named with `--pid` used during the run.
    pub cpu: Vec<Duration>,
    pub faults: Faults,
    /// Deliveries that were still awaited when the run was cut short. They are not counted as lost.
    pub in_flight: u64,
}

impl Outcome<'_> {
    /// Takes in a later round.
    pub fn add(&mut self, round: Self) {
        self.rounds += round.rounds;
        self.ending = round.ending;
        self.publishes += round.publishes;
        self.elapsed += round.elapsed;
        self.latency_ns += round.latency_ns;
        self.cpu = self
            .cpu
            .iter()
            .zip(round.cpu)
            .map(|(&sum, cpu)| sum + cpu)
            .collect();
        self.faults += round.faults;
        self.in_flight += round.in_flight;
    }

    /// Whether the server delivered everything, and about as fast as it was asked to.
    pub fn kept_up(&self) -> bool {
        // The last message of each round needs this long even on an idle server, far away perhaps.
        let travel = Duration::from_nanos(self.latency_ns.min()) * self.rounds;
        let seconds = self.elapsed.saturating_sub(travel).as_secs_f64();
        let least = self.rate.unwrap_or(0) as f64 * seconds * KEPT_UP_SHARE;
        self.publishes as f64 >= least && self.ending.reason().is_none() && self.faults.is_clean()
    }

    /// Whether the server kept up, and within the plan's limit on latency if there is one.
    pub fn holds(&self, plan: &Plan) -> bool {
        let is_within = |limit| self.latency(0.99).is_some_and(|p99| p99 < limit);
        self.kept_up() && plan.p99_limit.is_none_or(is_within)
    }

    pub fn is_of(&self, target: &Target) -> bool {
        std::ptr::eq(self.target, target)
    }

    pub fn deliveries(&self) -> u64 {
        self.latency_ns.len()
    }

    /// The latency that this share of deliveries stayed within, if there were any.
    pub fn latency(&self, quantile: f64) -> Option<Duration> {
        let nanoseconds = self.latency_ns.value_at_quantile(quantile);
        (self.deliveries() > 0).then_some(Duration::from_nanos(nanoseconds))
    }

    pub fn latency_us(&self, quantile: f64) -> Option<f64> {
        self.latency(quantile)
            .map(|latency| latency.as_nanos() as f64 / 1e3)
    }

    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    pub fn us_per_publish(&self, cpu: Duration) -> f64 {
        cpu.as_secs_f64() * 1e6 / self.publishes as f64
    }

    /// Of all the processes together, if any was named.
    pub fn cpu_us_per_publish(&self) -> Option<f64> {
        (!self.cpu.is_empty()).then(|| self.us_per_publish(self.cpu.iter().sum()))
    }
}
