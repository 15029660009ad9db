//! How much a client may make the server hold, worked out once from the settings.

use super::state::Client;
use crate::config::{Config, OutputLimit};
use crate::time::{Nanos, SECOND};

/// No setting allows a larger request or transaction: positions in one are 32 bits wide.
const MAX_REQUEST_BYTES: usize = (1 << 31) - 1;
/// As in Redis, `client-query-buffer-limit` spares arguments that are already parsed. Unlike in
/// Redis, only this many bytes of them, or a part of `memory-limit` if that is less.
const PARSED_ARGUMENTS_BYTES: usize = 32 << 20;
/// Smaller output limits act as this one, and it is the limit before AUTH. It stands in for the
/// fixed buffer that Redis does not count.
const SMALLEST_OUTPUT_LIMIT: usize = 16 * 1024;
const MOST_INPUT_PER_ROUND: usize = 512 * 1024;
const MOST_OUTPUT_PER_ROUND: usize = 16 << 20;
const MOST_BACKLOG_PER_ROUND: usize = 8 << 20;
/// Under `write-interval-ms`, a backlog of this size is worth a write of its own.
const MOST_DELAYED: usize = 32 * 1024;

/// One class's output limits. `usize::MAX` is no limit.
#[derive(Clone, Copy)]
pub struct ClassLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_time: Nanos,
}

impl ClassLimit {
    fn new(limit: OutputLimit) -> Self {
        let bytes = |bytes| or_unlimited(bytes).max(SMALLEST_OUTPUT_LIMIT);
        let soft_time = limit.soft_seconds.saturating_mul(SECOND);
        Self {
            hard: bytes(limit.hard),
            soft: bytes(limit.soft),
            soft_time,
        }
    }

    /// The backlog at which one of the two limits starts to matter.
    pub fn lowest(self) -> usize {
        self.hard.min(self.soft)
    }
}

pub struct Limits {
    normal: ClassLimit,
    pubsub: ClassLimit,
    monitor: ClassLimit,
    /// No subscriber with a smaller backlog is near a limit.
    pub subscriber_alarm: usize,
    /// No client with a smaller backlog is near a limit or has to be held.
    pub reply_alarm: usize,
    /// A client with this much unread output is not read from.
    pub reply_backlog: usize,
    /// Unparsed input plus a queued transaction.
    pub query: usize,
    /// One whole request.
    pub request: usize,
    /// Once all clients together hold this much input, they are read sparingly.
    pub input_alarm: usize,
    /// How much input may run before its output is offered to the sockets. It is a small part of
    /// the limits, so that the server's own batching never cuts a reader who keeps up.
    pub input_per_round: usize,
    /// How much memory may be queued before that, for all clients together.
    pub output_per_round: usize,
    /// How large one client's backlog may grow before that, as many patterns multiply its share.
    pub backlog_per_round: usize,
    /// Nothing has to be done about a smaller backlog than this when a message joins it.
    pub backlog_alarm: usize,
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let query = config.client_query_buffer_limit.min(MAX_REQUEST_BYTES);
        let parsed = PARSED_ARGUMENTS_BYTES.min(or_unlimited(config.memory_limit_bytes()) / 16);
        let request = (query + parsed).min(MAX_REQUEST_BYTES);
        let reply_backlog = or_unlimited(config.client_reply_backlog);
        let pubsub = ClassLimit::new(config.output_limits.pubsub);
        let mut normal = ClassLimit::new(config.output_limits.normal);
        // Redis gives a monitor the normal limits, which by default are none.
        let monitor = if normal.lowest() == usize::MAX {
            pubsub
        } else {
            normal
        };
        // Holding a client bounds its replies between commands. This bounds those of one EXEC.
        if normal.hard == usize::MAX {
            normal.hard = reply_backlog.saturating_add(request);
        }
        let subscriber_alarm = pubsub.lowest().min(monitor.lowest());
        let backlog_per_round = (pubsub.hard / 4).min(MOST_BACKLOG_PER_ROUND);
        let most_delayed = if config.write_interval_ms > 0 {
            MOST_DELAYED
        } else {
            usize::MAX
        };
        let all_clients = or_unlimited(config.maxmemory_clients_bytes());
        Self {
            normal,
            pubsub,
            monitor,
            subscriber_alarm,
            backlog_per_round,
            backlog_alarm: subscriber_alarm.min(backlog_per_round).min(most_delayed),
            output_per_round: (all_clients / 4).clamp(1, MOST_OUTPUT_PER_ROUND),
            reply_alarm: SMALLEST_OUTPUT_LIMIT.min(reply_backlog),
            reply_backlog,
            query,
            request,
            input_alarm: all_clients / 4,
            input_per_round: (normal.hard.min(pubsub.hard) / 8).min(MOST_INPUT_PER_ROUND),
        }
    }

    /// The output limits of the class that `client` is in now.
    pub fn of(&self, client: &Client) -> ClassLimit {
        if client.is_subscribed() {
            self.pubsub
        } else if client.monitor {
            self.monitor
        } else {
            self.normal
        }
    }

    /// The limit on replies to a client that has yet to log in.
    pub fn before_auth(&self) -> usize {
        SMALLEST_OUTPUT_LIMIT
    }
}

fn or_unlimited(bytes: usize) -> usize {
    if bytes == 0 { usize::MAX } else { bytes }
}
