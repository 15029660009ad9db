//! A single-threaded event loop on [`mio`] (Redis: `ae.c`). It knows nothing of Redis.
//!
//! Each turn calls [`Handler::before_sleep`], waits for the kernel, then calls
//! [`Handler::file_event`] for each source that became ready and [`Handler::time_event`] for each
//! timer that is due. One trait takes the place of C's callbacks and their `void *`.
//!
//! ```
//! use ae::{EventLoop, Handler, TimerId};
//! use std::time::Duration;
//!
//! struct Countdown(u32);
//!
//! impl Handler for Countdown {
//!     fn time_event(&mut self, event_loop: &mut EventLoop, _: TimerId) -> Option<Duration> {
//!         self.0 -= 1;
//!         if self.0 == 0 {
//!             event_loop.stop();
//!         }
//!         Some(Duration::from_millis(1))
//!     }
//! }
//!
//! let mut event_loop = EventLoop::new()?;
//! event_loop.create_time_event(Duration::ZERO);
//! let mut countdown = Countdown(3);
//! event_loop.run(&mut countdown)?;
//! assert_eq!(countdown.0, 0);
//! # Ok::<(), std::io::Error>(())
//! ```

mod file_events;
mod time_events;

use std::io;
use std::time::{Duration, Instant};

pub use file_events::{FileEvents, Ready};
pub use mio::{Interest, Token, Waker};
use time_events::TimeEvents;
pub use time_events::TimerId;

/// The most file events taken from the kernel in a turn. The rest come in the next one.
const EVENTS_PER_TURN: usize = 16 * 1024;

/// Whether the loop may block while it waits for events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Nothing is left to do: block until a source is ready or a timer is due.
    UntilEvent,
    /// Work remains: collect the events that are already there and come straight back.
    No,
}

/// The program that a loop drives. Every method does nothing unless overridden.
#[allow(unused_variables)]
pub trait Handler {
    /// The source registered under `token` became ready. [`Ready`] says what that promises.
    fn file_event(&mut self, event_loop: &mut EventLoop, token: Token, ready: Ready) {}

    /// The file event that follows has urgent data, for a source that asked for `Interest::PRIORITY`.
    ///
    /// A read stops short at the urgent mark, so a short read does not show that the source is empty.
    fn urgent_data(&mut self, event_loop: &mut EventLoop, token: Token) {}

    /// `timer` is due. Return the delay until it fires again, or `None` to delete it.
    fn time_event(&mut self, event_loop: &mut EventLoop, timer: TimerId) -> Option<Duration> {
        None
    }

    /// The loop is about to wait (Redis: `beforeSleep`): the place to flush batched output.
    fn before_sleep(&mut self, event_loop: &mut EventLoop) -> Sleep {
        Sleep::UntilEvent
    }
}

/// The loop (Redis: `aeEventLoop`).
#[derive(Debug)]
pub struct EventLoop {
    poll: mio::Poll,
    file_events: FileEvents,
    time_events: TimeEvents,
    stopped: bool,
}

impl EventLoop {
    /// A loop with no events (Redis: `aeCreateEventLoop`).
    pub fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let file_events = FileEvents::new(poll.registry().try_clone()?);
        Ok(Self {
            poll,
            file_events,
            time_events: TimeEvents::default(),
            stopped: false,
        })
    }

    /// The handle through which sources are added and removed.
    pub fn file_events(&self) -> &FileEvents {
        &self.file_events
    }

    /// Starts a timer that fires no sooner than `delay` from now (Redis: `aeCreateTimeEvent`).
    pub fn create_time_event(&mut self, delay: Duration) -> TimerId {
        self.time_events.create(delay)
    }

    /// Cancels a timer, even from its own callback. Returns whether it existed.
    pub fn delete_time_event(&mut self, timer: TimerId) -> bool {
        self.time_events.delete(timer)
    }

    /// Makes [`run`](Self::run) return before it next waits (Redis: `aeStop`).
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    /// Turns until the handler calls [`stop`](Self::stop) (Redis: `aeMain`).
    ///
    /// Fails only if the kernel refuses to poll. A signal merely starts another turn.
    pub fn run(&mut self, handler: &mut impl Handler) -> io::Result<()> {
        let mut events = mio::Events::with_capacity(EVENTS_PER_TURN);
        self.stopped = false;
        while !self.stopped {
            let sleep = handler.before_sleep(self);
            if self.stopped {
                break;
            }
            let timeout = match sleep {
                Sleep::UntilEvent => self.time_events.until_next(),
                Sleep::No => Some(Duration::ZERO),
            };
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result?,
            }
            for event in &events {
                if event.is_priority() {
                    handler.urgent_data(self, event.token());
                }
                handler.file_event(self, event.token(), Ready::of(event));
            }
            self.process_time_events(handler);
        }
        Ok(())
    }

    /// The clock is read once, so a timer that keeps re-arming itself cannot hold the turn.
    fn process_time_events(&mut self, handler: &mut impl Handler) {
        let now = Instant::now();
        while let Some(timer) = self.time_events.pop_due(now) {
            let again = handler.time_event(self, timer);
            self.time_events.rearm(timer, again);
        }
    }
}
