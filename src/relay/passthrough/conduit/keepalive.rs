//! How often the conduits of silent subscribers have to say something.
//!
//! Redis's `timeout` spares a subscriber, but to Redis a conduit is none. Most can simply be opened
//! again. Those that hold state, such as tracked keys, send a request now and then. The setting may
//! be unreadable, so the period is as short as is cheap, and shorter if that proves too long.

use crate::time::{Nanos, SECOND};

pub const SHORTEST_PERIOD: Nanos = SECOND;
const LONGEST_PERIOD: Nanos = 30 * SECOND;
/// From all conduits together, if the longest period allows.
const REQUESTS_PER_SECOND: Nanos = 100;

pub struct Keepalive {
    longest_period: Nanos,
}

impl Default for Keepalive {
    fn default() -> Self {
        Self {
            longest_period: LONGEST_PERIOD,
        }
    }
}

impl Keepalive {
    /// For each of so many conduits.
    pub fn period(&self, conduits: usize) -> Nanos {
        let shared = conduits as Nanos * SECOND / REQUESTS_PER_SECOND;
        shared.clamp(SHORTEST_PERIOD, self.longest_period)
    }

    /// Takes note that the upstream has closed a conduit which had been quiet for this long.
    pub fn note_timeout(&mut self, quiet: Nanos) {
        self.longest_period = (quiet / 2).clamp(SHORTEST_PERIOD, self.longest_period);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_grows_with_the_crowd_until_the_upstream_objects() {
        let mut keepalive = Keepalive::default();
        let seconds = |it: &Keepalive| [1, 1000, 8000].map(|crowd| it.period(crowd) / SECOND);
        assert_eq!(seconds(&keepalive), [1, 10, 30]);
        keepalive.note_timeout(12 * SECOND);
        assert_eq!(seconds(&keepalive), [1, 6, 6]);
    }
}
