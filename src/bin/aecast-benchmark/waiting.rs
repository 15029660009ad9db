//! The subscribers that have something to be read, oldest first.
//!
//! In an application the publishers are programs of their own, and do not wait while subscribers
//! read. Here one thread plays all. So subscribers wait in line, and are read a few at a time, with
//! the publishers served in between.

use std::collections::VecDeque;

use mio::event::Event;

/// What the events for a connection have said since it was last served.
#[derive(Clone, Copy, Default)]
pub struct Readiness {
    pub has_input: bool,
    pub is_closed: bool,
}

impl Readiness {
    pub fn of(event: &Event) -> Self {
        Self {
            has_input: event.is_readable() || event.is_read_closed() || event.is_error(),
            is_closed: event.is_read_closed(),
        }
    }
}

pub struct Waiting {
    line: VecDeque<usize>,
    /// By subscriber. It is there for those in the line.
    readiness: Vec<Option<Readiness>>,
}

impl Waiting {
    pub fn new(subscribers: usize) -> Self {
        Self {
            line: VecDeque::new(),
            readiness: vec![None; subscribers],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn push(&mut self, subscriber: usize, news: Readiness) {
        let readiness = self.readiness[subscriber].get_or_insert_with(|| {
            self.line.push_back(subscriber);
            Readiness::default()
        });
        readiness.has_input |= news.has_input;
        readiness.is_closed |= news.is_closed;
    }

    pub fn pop(&mut self) -> Option<(usize, Readiness)> {
        let subscriber = self.line.pop_front()?;
        Some((subscriber, self.readiness[subscriber].take()?))
    }
}
