//! Time events. As in Redis they are an unsorted list, because a server has only a few.

use std::time::{Duration, Instant};

/// Names a timer. A loop never gives out the same id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId(u64);

#[derive(Debug)]
struct Timer {
    id: TimerId,
    /// `None` while its callback runs, and for a delay beyond the clock's range.
    due: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct TimeEvents {
    timers: Vec<Timer>,
    created: u64,
}

impl TimeEvents {
    pub(crate) fn create(&mut self, delay: Duration) -> TimerId {
        self.created += 1;
        let id = TimerId(self.created);
        self.timers.push(Timer {
            id,
            due: Instant::now().checked_add(delay),
        });
        id
    }

    pub(crate) fn delete(&mut self, id: TimerId) -> bool {
        let before = self.timers.len();
        self.timers.retain(|timer| timer.id != id);
        self.timers.len() < before
    }

    pub(crate) fn until_next(&self) -> Option<Duration> {
        let next = self.timers.iter().filter_map(|timer| timer.due).min()?;
        Some(next.saturating_duration_since(Instant::now()))
    }

    /// The earliest timer that was due before `now`. It is silent until [`Self::rearm`].
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<TimerId> {
        let overdue = self
            .timers
            .iter_mut()
            .filter(|timer| timer.due.is_some_and(|due| due < now));
        let timer = overdue.min_by_key(|timer| timer.due)?;
        timer.due = None;
        Some(timer.id)
    }

    pub(crate) fn rearm(&mut self, id: TimerId, delay: Option<Duration>) {
        let Some(delay) = delay else {
            self.delete(id);
            return;
        };
        if let Some(timer) = self.timers.iter_mut().find(|timer| timer.id == id) {
            timer.due = Instant::now().checked_add(delay);
        }
    }
}
