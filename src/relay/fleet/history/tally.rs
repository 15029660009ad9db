//! Telling the messages that the store has kept from those that went past it.
//!
//! Both are published alike. But the store first *announces* how many of a channel's next messages
//! it keeps, so one that comes unannounced is *unkept*. Its readers are owed a gap in the IDs.

use std::collections::{BTreeMap, BTreeSet};

use crate::time::{Nanos, SECOND};

/// An announcement's messages follow it at once. If they have not come by then, they never will.
const LIFETIME: Nanos = 2 * SECOND;
/// The channels that wait for their gap take at most this much: about 100,000 with short names.
const MOST_OWED_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 64;
/// Remembering a gap only saves asking for another. So it is done for few channels, with short names.
const MOST_GAPS: usize = 10_000;
const LONGEST_NAME_OF_A_GAP: usize = 256;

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
    owed_bytes: usize,
    next_sweep: Nanos,
}

impl Tally {
    /// A `count` of 0 says that the store has made a gap, at anyone's request.
    pub fn announce(&mut self, channel: &[u8], count: usize, now: Nanos) {
        if count == 0 && self.owed_a_gap.remove(channel) {
            self.owed_bytes -= ENTRY_BYTES + channel.len();
        }
        let has_room =
            self.announcements.len() < MOST_GAPS && channel.len() <= LONGEST_NAME_OF_A_GAP;
        if count > 0 || has_room {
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
        if self.owed_bytes < MOST_OWED_BYTES && !self.owed_a_gap.contains(channel) {
            self.owed_a_gap.insert(channel.into());
            self.owed_bytes += ENTRY_BYTES + channel.len();
        }
    }

    pub fn owes_gaps(&self) -> bool {
        !self.owed_a_gap.is_empty()
    }

    pub fn next_owed_gap(&mut self) -> Option<Box<[u8]>> {
        let channel = self.owed_a_gap.pop_first()?;
        self.owed_bytes -= ENTRY_BYTES + channel.len();
        Some(channel)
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
    fn long_names_that_wait_for_a_gap_take_bounded_memory() {
        let mut tally = Tally::default();
        for _ in 0..2 {
            (0..20).for_each(|byte| tally.owe_gap(&vec![byte; 1 << 20]));
            assert_eq!(std::iter::from_fn(|| tally.next_owed_gap()).count(), 8);
        }
    }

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
