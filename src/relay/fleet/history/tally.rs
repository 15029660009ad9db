//! Telling the messages that the store has kept from those that went past it.
//!
//! Both are published alike. But the store first *announces* how many of a channel's next messages
//! it keeps, so one that comes unannounced is *unkept*. Its readers are owed a gap in the IDs.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::{Nanos, SECOND};

/// An announcement's messages follow it at once. If they have not come by then, they never will.
const LIFETIME: Nanos = 2 * SECOND;
/// At most this many channels wait for their gap, and as many have an announcement.
const MOST_CHANNELS: usize = 100_000;

struct Announcement {
    /// How many of its messages have yet to come. `None` if it announced a gap.
    due: Option<usize>,
    heard: Nanos,
}

#[derive(Default)]
pub struct Tally {
    /// Announcements are sure to be heard. Until then no message counts as unkept.
    pub is_complete: bool,
    announcements: BTreeMap<Box<[u8]>, Announcement>,
    owed_a_gap: BTreeSet<Box<[u8]>>,
    next_sweep: Nanos,
}

impl Tally {
    /// A `count` of 0 says that the store has made a gap, at anyone's request.
    pub fn announce(&mut self, channel: &[u8], count: usize, now: Nanos) {
        if count == 0 {
            self.owed_a_gap.remove(channel);
        }
        if count > 0 || self.announcements.len() < MOST_CHANNELS {
            let due = (count > 0).then_some(count);
            let announcement = Announcement { due, heard: now };
            self.announcements.insert(channel.into(), announcement);
        }
    }

    /// Takes note of `count` messages. Returns how many of them, at the end, are unkept.
    pub fn hear(&mut self, channel: &[u8], count: usize) -> usize {
        let mut unkept = count;
        let mut follows_a_gap = false;
        match self.announcements.get_mut(channel).map(|it| &mut it.due) {
            Some(Some(due)) if *due > count => {
                *due -= count;
                unkept = 0;
            }
            Some(Some(due)) => {
                unkept -= *due;
                self.announcements.remove(channel);
            }
            Some(None) => follows_a_gap = true,
            None => {}
        }
        if !self.is_complete {
            unkept = 0;
        }
        // One gap stands for any number of messages in a row.
        if unkept > 0 && !follows_a_gap {
            self.owe_gap(channel);
        }
        unkept
    }

    pub fn owe_gap(&mut self, channel: &[u8]) {
        if self.owed_a_gap.len() < MOST_CHANNELS && !self.owed_a_gap.contains(channel) {
            self.owed_a_gap.insert(channel.into());
        }
    }

    pub fn owes_gaps(&self) -> bool {
        !self.owed_a_gap.is_empty()
    }

    pub fn next_owed_gap(&mut self) -> Option<Box<[u8]>> {
        self.owed_a_gap.pop_first()
    }

    /// For when announcements may have gone unheard.
    pub fn forget_announcements(&mut self) {
        self.is_complete = false;
        self.announcements.clear();
    }

    pub fn tick(&mut self, now: Nanos) {
        if now >= self.next_sweep {
            self.next_sweep = now + LIFETIME;
            self.announcements.retain(|_, it| now - it.heard < LIFETIME);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_of_unannounced_messages_is_owed_one_gap() {
        let mut tally = Tally::default();
        assert_eq!(tally.hear(b"c", 1), 0, "its announcement may be unheard");
        tally.is_complete = true;
        tally.announce(b"c", 3, 0);
        assert_eq!([2, 2].map(|count| tally.hear(b"c", count)), [0, 1]);
        assert!(tally.owes_gaps());

        tally.announce(b"c", 0, 0);
        assert_eq!(tally.hear(b"c", 1), 1);
        assert!(!tally.owes_gaps(), "the last ID is a gap already");
        tally.announce(b"c", 1, 0);
        assert_eq!(tally.hear(b"c", 2), 1);
        assert_eq!(tally.next_owed_gap().as_deref(), Some(&b"c"[..]));
    }
}
