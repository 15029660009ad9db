//! When to connect again, and to which of several addresses.

use std::net::SocketAddr;

use crate::relay::link::LinkId;
use crate::time::{MILLISECOND, Nanos, SECOND};

const FIRST_DELAY: Nanos = 200 * MILLISECOND;
const LONGEST_DELAY: Nanos = 3 * SECOND;
/// A link that lasted less than this does not reset the delay, or one that is accepted and at once
/// closed would be tried at full speed.
const STABLE: Nanos = 2 * SECOND;

/// A place for one link, which is filled again whenever it is lost.
#[derive(Default)]
pub struct Reconnector {
    pub link: Option<LinkId>,
    pub has_been_up: bool,
    /// The attempts that failed since it was last up.
    pub failures: usize,
    /// For the next attempt only, since a name may lead elsewhere each time that it is looked up.
    pub address: Option<SocketAddr>,
    /// Which address is next. Each loss moves it on.
    position: usize,
    /// How many times the delay has doubled.
    doublings: u32,
    retry_at: Nanos,
}

impl Reconnector {
    /// The one of `choices` to connect to, if it is time to.
    pub fn due<'a, T>(&self, now: Nanos, choices: &'a [T]) -> Option<&'a T> {
        let is_due = self.link.is_none() && now >= self.retry_at;
        choices
            .get(self.position.checked_rem(choices.len())?)
            .filter(|_| is_due)
    }

    /// Whether its first attempt has yet to end.
    pub fn is_new(&self) -> bool {
        !self.has_been_up && self.failures == 0
    }

    /// Makes the address at this position the next to try.
    pub fn go_to(&mut self, position: usize) {
        self.position = position;
    }

    /// Forgets the delay, because there is a new address to try.
    pub fn hurry(&mut self) {
        self.doublings = 0;
        self.retry_at = 0;
    }

    /// Leaves the place empty until then, whatever the delay would be.
    pub fn rest_until(&mut self, time: Nanos) {
        self.link = None;
        self.retry_at = time;
    }

    /// Notes the end of the link, after `uptime` if it ever was up. There is a delay only once all
    /// `choices` have been tried. Its second half is random, so that relays do not return in step.
    pub fn lost(
        &mut self,
        now: Nanos,
        uptime: Option<Nanos>,
        choices: usize,
        random: &mut fastrand::Rng,
    ) {
        self.link = None;
        self.position += 1;
        self.failures = if uptime.is_some() {
            0
        } else {
            self.failures + 1
        };
        if uptime.is_some_and(|uptime| uptime >= STABLE) {
            self.doublings = 0;
        }
        if self.failures.is_multiple_of(choices.max(1)) {
            let delay = (FIRST_DELAY << self.doublings).min(LONGEST_DELAY);
            self.doublings += u32::from(delay < LONGEST_DELAY);
            self.retry_at = now + random.u64(delay / 2..=delay);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_a_limit_and_varies() {
        let mut reconnector = Reconnector::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut delay = |uptime| {
            reconnector.lost(0, uptime, 1, &mut random);
            reconnector.retry_at / MILLISECOND
        };
        for most in [200, 400, 800, 1600, 3000, 3000] {
            assert!((most / 2..=most).contains(&delay(None)), "{most}");
        }
        assert_ne!(delay(None), delay(None));
        assert!(
            delay(Some(MILLISECOND)) >= 1500,
            "a link that flaps is no success"
        );
        assert!(delay(Some(STABLE)) <= 200);
    }
}
