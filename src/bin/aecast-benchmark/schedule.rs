//! When to publish and when to stop. Times are counted from the start of the run and come in as arguments.
//!
//! With a rate, each message is due at a fixed moment and carries that moment even if it leaves later. A server that
//! stalls is then charged for all the messages that it kept waiting, not just for the one in flight.

use std::time::Duration;

const DEFAULT_PUBLISHES: u64 = 100_000;
const NS_PER_SECOND: u128 = 1_000_000_000;

pub struct Schedule {
    published: u64,
    limit: u64,
    deadline: Option<Duration>,
    rate: Option<u128>,
}

impl Schedule {
    pub fn new(requests: Option<usize>, duration: Option<Duration>, rate: Option<usize>) -> Self {
        let default = if duration.is_some() {
            u64::MAX
        } else {
            DEFAULT_PUBLISHES
        };
        let limit = requests.map_or(default, |n| n as u64);
        let rate = rate.map(|rate| rate as u128);
        if let (Some(duration), Some(rate)) = (duration, rate) {
            // All that falls due is sent, however late, or a stall at the very end would go unseen.
            let due = (duration.as_nanos() * rate).div_ceil(NS_PER_SECOND) as u64;
            return Self {
                published: 0,
                limit: limit.min(due),
                deadline: None,
                rate: Some(rate),
            };
        }
        Self {
            published: 0,
            limit,
            deadline: duration,
            rate,
        }
    }

    pub fn published(&self) -> u64 {
        self.published
    }

    pub fn is_over(&self, now: Duration) -> bool {
        let out_of_time =
            self.published > 0 && self.deadline.is_some_and(|deadline| now >= deadline);
        out_of_time || self.published == self.limit
    }

    /// How many messages may be published now.
    pub fn due(&self, now: Duration) -> u64 {
        if self.is_over(now) {
            return 0;
        }
        let scheduled = self.rate.map_or(u64::MAX, |rate| {
            (now.as_nanos() * rate / NS_PER_SECOND) as u64 + 1
        });
        scheduled.min(self.limit) - self.published
    }

    /// When the next message is due, if there is a rate and a next message.
    pub fn next_moment(&self) -> Option<Duration> {
        let rate = self.rate.filter(|_| self.published < self.limit)?;
        Some(Duration::from_nanos(
            (u128::from(self.published) * NS_PER_SECOND).div_ceil(rate) as u64,
        ))
    }

    /// Counts one message as published, and returns the moment that its latency is measured from.
    pub fn take(&mut self, now: Duration) -> Duration {
        let moment = self.next_moment().unwrap_or(now);
        self.published += 1;
        moment
    }

    pub fn fraction_done(&self, now: Duration) -> f64 {
        let of_time = self
            .deadline
            .map_or(0.0, |deadline| now.div_duration_f64(deadline));
        (self.published as f64 / self.limit as f64)
            .max(of_time)
            .min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    #[test]
    fn late_messages_are_all_sent_and_keep_their_moments() {
        let mut schedule = Schedule::new(None, Some(ms(40)), Some(100));
        assert_eq!(
            [0, 9, 10, 900].map(|now| schedule.due(ms(now))),
            [1, 1, 2, 4]
        );
        assert_eq!(
            [(); 4].map(|()| schedule.take(ms(900))),
            [0, 10, 20, 30].map(ms)
        );
        assert!(schedule.is_over(ms(900)));
    }

    #[test]
    fn without_a_rate_the_first_limit_reached_ends_the_run() {
        let mut schedule = Schedule::new(Some(3), Some(ms(40)), None);
        assert_eq!(schedule.take(ms(5)), ms(5));
        assert_eq!([39, 40].map(|now| schedule.due(ms(now))), [2, 0]);
    }
}
