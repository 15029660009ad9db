//! The counters that CONFIG RESETSTAT clears (Redis: the `stat_*` fields of `redisServer`).

use std::collections::{BTreeMap, VecDeque};

use hdrhistogram::Histogram;

use super::recent_max::RecentMax;
use crate::time::{Nanos, SECOND};

const ERROR_CODES_KEPT: usize = 128;
/// The "instantaneous" rates are averages over this many runs of the cron.
const RATE_SAMPLES: usize = 16;

#[derive(Clone, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub time: Nanos,
    pub rejected: u64,
    pub failed: u64,
    /// Durations, from the first call under `latency-tracking`.
    pub histogram: Option<Box<Histogram<u64>>>,
}

#[derive(Default)]
pub struct Stats {
    /// By command id.
    pub commands: Vec<CommandStats>,
    /// Error replies by their first word.
    pub errors: BTreeMap<String, u64>,
    pub error_replies: u64,
    pub commands_processed: u64,
    pub connections_received: u64,
    pub rejected_connections: u64,
    pub tls_handshakes_failed: u64,
    pub net_input_bytes: u64,
    pub net_output_bytes: u64,
    pub reads: u64,
    pub writes: u64,
    pub turns: u64,
    pub longest_turn: RecentMax,
    pub acl_denied_auth: u64,
    pub acl_denied_command: u64,
    pub acl_denied_key: u64,
    pub acl_denied_channel: u64,
    pub acl_denied_tls_cert: u64,
    pub peak_memory: usize,
    samples: VecDeque<(Nanos, [u64; 3])>,
}

impl Stats {
    pub fn new(commands: usize) -> Self {
        Self {
            commands: vec![CommandStats::default(); commands],
            ..Self::default()
        }
    }

    /// Counts `calls` of one command that took `time` together.
    pub fn record_calls(&mut self, command: usize, calls: u64, time: Nanos, track_latency: bool) {
        self.commands_processed += calls;
        let stats = &mut self.commands[command];
        stats.calls += calls;
        stats.time += time;
        if track_latency && calls > 0 {
            let new =
                || Box::new(Histogram::new_with_max(SECOND, 2).expect("the bounds are valid"));
            stats
                .histogram
                .get_or_insert_with(new)
                .saturating_record_n(time / calls, calls);
        }
    }

    pub fn record_error(&mut self, text: &[u8]) {
        self.error_replies += 1;
        let code = text.split(|&byte| byte == b' ').next().unwrap_or_default();
        let code = String::from_utf8_lossy(code);
        if let Some(count) = self.errors.get_mut(&*code) {
            *count += 1;
        } else if self.errors.len() < ERROR_CODES_KEPT {
            self.errors.insert(code.into_owned(), 1);
        }
    }

    pub fn sample_rates(&mut self, now: Nanos) {
        self.samples.truncate(RATE_SAMPLES);
        let totals = [
            self.commands_processed,
            self.net_input_bytes,
            self.net_output_bytes,
        ];
        self.samples.push_front((now, totals));
    }

    /// Recent commands, bytes in and bytes out, each per second.
    pub fn rates(&self) -> [f64; 3] {
        match (self.samples.front(), self.samples.back()) {
            (Some((end, new)), Some((start, old))) if end > start => {
                let seconds = (end - start) as f64 / SECOND as f64;
                std::array::from_fn(|at| (new[at] - old[at]) as f64 / seconds)
            }
            _ => [0.0; 3],
        }
    }
}
