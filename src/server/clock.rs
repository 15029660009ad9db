//! Keeping time without looking at the clock for every message.
//!
//! A look costs a fifth of a PUBLISH. So code *charges* a rough figure for the work it does, and
//! the clock is read when enough has added up. That serves two ends:
//!
//! - Work is cut into *slices* of real time, so that no client keeps the others waiting.
//! - Quick publishes in a row are timed together, as a *run*, and each is counted with the mean.

use super::Server;
use crate::command_table::CommandId;
use crate::time::{MILLISECOND, Nanos};

const SLICE: Nanos = MILLISECOND;
/// The work between two looks at the clock. A unit of work is about 10 ns.
const WORK_PER_LOOK: usize = 5000;
/// A slow log that is set below this many microseconds needs every command timed on its own.
const PRECISE_SLOWLOG: i64 = 1000;

#[derive(Default)]
pub(super) struct Stopwatch {
    /// The work since the last look.
    work: usize,
    slice_end: Nanos,
    /// The calls since the last look that are yet to be counted, all of one command.
    run_calls: u64,
    run_command: CommandId,
    /// A call can join the run while `work` is under this.
    run_work_limit: usize,
}

impl Server {
    /// The time of the last look.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.clients.now
    }

    /// Looks at the clock, and counts the run that this ends.
    pub fn read_clock(&mut self) {
        let before = std::mem::replace(&mut self.clients.now, self.host.now());
        let calls = self.take_run();
        if calls > 0 {
            let (command, time) = (self.stopwatch.run_command, self.now() - before);
            self.stats
                .record_calls(command, calls, time, self.config.latency_tracking);
        }
        let precise = !self.monitors.is_empty()
            || (0..PRECISE_SLOWLOG).contains(&self.config.slowlog_log_slower_than);
        self.stopwatch.run_work_limit = if precise { 0 } else { WORK_PER_LOOK };
        self.stopwatch.work = 0;
    }

    pub fn start_slice(&mut self) {
        self.read_clock();
        self.stopwatch.slice_end = self.now() + SLICE;
    }

    #[inline]
    pub fn slice_is_over(&self) -> bool {
        self.now() >= self.stopwatch.slice_end
    }

    /// Runs `work` with no end to the slice, so that nothing in it is left for a later turn.
    pub fn without_slices(&mut self, work: impl FnOnce(&mut Self)) {
        let slice_end = std::mem::replace(&mut self.stopwatch.slice_end, Nanos::MAX);
        work(self);
        self.stopwatch.slice_end = slice_end;
    }

    /// Notes work that was done, and returns whether the slice is over.
    #[inline]
    pub fn charge(&mut self, work: usize) -> bool {
        self.note_work(work);
        if self.stopwatch.work >= WORK_PER_LOOK {
            self.read_clock();
        }
        self.slice_is_over()
    }

    /// Notes a publish's work without a look, so that the dispatcher can time a heavy one.
    #[inline]
    pub fn note_work(&mut self, work: usize) {
        self.stopwatch.work += work;
    }

    /// Ends the run, unless `command` is the one that it consists of.
    #[inline]
    pub fn switch_run(&mut self, command: CommandId) {
        if self.stopwatch.run_command != command {
            if self.stopwatch.run_calls > 0 {
                self.read_clock();
            }
            self.stopwatch.run_command = command;
        }
    }

    /// The work that a run may take. Zero if a monitor or the slow log wants to see every call.
    pub fn work_per_run(&self) -> usize {
        self.stopwatch.run_work_limit
    }

    /// Adds the calls that just ended to the run. Leaves out the last if it has to be timed now.
    #[inline]
    pub fn join_run(&mut self, calls: usize) -> bool {
        let joins = self.stopwatch.work < self.stopwatch.run_work_limit;
        self.stopwatch.run_calls += calls as u64 - u64::from(!joins);
        joins
    }

    /// Takes over the counting of the run's calls.
    pub fn take_run(&mut self) -> u64 {
        std::mem::take(&mut self.stopwatch.run_calls)
    }
}
