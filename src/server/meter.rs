//! Keeping time without looking at the clock for every message.
//!
//! Code charges the [`Work`] that it does, and the clock is read when enough has added up. That
//! serves two ends:
//!
//! - Long work learns when it has passed the deadline that the reactor set, and stops.
//! - Quick calls of one pub/sub command in a row are timed together, as a *streak*, and each is
//!   counted with the mean.

use super::Server;
use crate::command_table::CommandId;
use crate::time::Nanos;
use crate::work::Work;

/// The work between two looks at the clock.
const WORK_PER_LOOK: Work = Work::UNKNOWN;
/// A slow log that is set below this many microseconds needs every command timed on its own.
const PRECISE_SLOWLOG: i64 = 1000;

#[derive(Default)]
pub(super) struct Meter {
    since_last_look: Work,
    deadline: Nanos,
    streak: Streak,
}

/// The calls since the last look that are yet to be counted, all of one command.
#[derive(Default)]
struct Streak {
    command: CommandId,
    calls: u64,
    /// A call can join while the work since the last look is under this.
    most_work: Work,
}

/// Deadlines.
impl Server {
    /// The time of the last look.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.clients.now
    }

    /// Looks at the clock, and counts the streak that this ends.
    pub fn read_clock(&mut self) {
        let before = self.now();
        self.clients.now = self.host.now();
        let calls = self.take_streak();
        if calls > 0 {
            let command = self.meter.streak.command;
            let time = self.now() - before;
            let tracks_latency = self.config.latency_tracking;
            self.stats
                .record_calls(command, calls, time, tracks_latency);
        }
        let times_every_call = !self.monitors.is_empty()
            || (0..PRECISE_SLOWLOG).contains(&self.config.slowlog_log_slower_than);
        self.meter.streak.most_work = if times_every_call {
            Work::NONE
        } else {
            WORK_PER_LOOK
        };
        self.meter.since_last_look = Work::NONE;
    }

    /// Sets when the work that follows should stop, and leave the rest for a later turn.
    pub fn set_deadline(&mut self, deadline: Nanos) {
        self.meter.deadline = deadline;
        self.dropped_in_slice = 0;
    }

    #[inline]
    pub fn is_past_deadline(&self) -> bool {
        self.now() >= self.meter.deadline
    }

    /// Runs `job` whole: nothing in it is left for a later turn.
    pub fn without_deadline(&mut self, job: impl FnOnce(&mut Self)) {
        let deadline = std::mem::replace(&mut self.meter.deadline, Nanos::MAX);
        job(self);
        self.meter.deadline = deadline;
    }

    /// Notes work that was done, and returns whether the deadline has passed.
    #[inline]
    pub fn charge(&mut self, work: Work) -> bool {
        self.note_work(work);
        if self.meter.since_last_look >= WORK_PER_LOOK {
            self.read_clock();
        }
        self.is_past_deadline()
    }

    /// Notes a publish's work without a look, so that the dispatcher can time a heavy one.
    #[inline]
    pub fn note_work(&mut self, work: Work) {
        self.meter.since_last_look += work;
    }
}

/// Streaks.
impl Server {
    /// Ends the streak, unless `command` is the one that it consists of.
    #[inline]
    pub fn switch_streak(&mut self, command: CommandId) {
        if self.meter.streak.command != command {
            if self.meter.streak.calls > 0 {
                self.read_clock();
            }
            self.meter.streak.command = command;
        }
    }

    /// The work that a streak may take: none if a monitor or the slow log must see every call.
    pub fn work_per_streak(&self) -> Work {
        self.meter.streak.most_work
    }

    /// Adds the calls that just ended to the streak. Returns false, and leaves out the last call,
    /// if that one has to be timed now.
    #[inline]
    pub fn join_streak(&mut self, calls: usize) -> bool {
        let joins = self.meter.since_last_look < self.meter.streak.most_work;
        self.meter.streak.calls += calls as u64 - u64::from(!joins);
        joins
    }

    /// Takes over the counting of the streak's calls.
    pub fn take_streak(&mut self) -> u64 {
        std::mem::take(&mut self.meter.streak.calls)
    }
}
