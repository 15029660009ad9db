//! A client as a line of CLIENT LIST (Redis: `catClientInfoString`).

use super::keys::TrackingMode;
use super::phase::Wait;
use super::state::{Address, Client, Flush, Life};
use crate::output::Output;
use crate::time::{Nanos, SECOND};

impl Client {
    /// Every field of Redis 8.8, in its order. Those of buffers that we lack are zero.
    pub fn describe(&self, now: Nanos, last_command: &str, user: &[u8]) -> String {
        let Self {
            number,
            peer,
            db,
            traffic,
            ..
        } = self;
        let text = String::from_utf8_lossy;
        let seconds_since = |then: Nanos| (now - then) / SECOND;
        let [channels, patterns, shards] = self.subscriptions.each_ref().map(|list| list.len());
        let shared: usize = self.outputs().map(Output::shared_bytes).sum();
        let spans: usize = self.outputs().map(Output::span_count).sum();
        let fields: [(&str, &dyn std::fmt::Display); 40] = [
            ("id", number),
            ("addr", &peer.remote),
            ("laddr", &peer.local),
            ("fd", &peer.fd),
            ("name", &text(&self.name)),
            ("age", &seconds_since(self.created)),
            ("idle", &seconds_since(self.last_interaction)),
            ("flags", &self.flags()),
            ("db", db),
            ("sub", &channels),
            ("psub", &patterns),
            ("ssub", &shards),
            (
                "multi",
                &self.phase.transaction_len().map_or(-1, |len| len as i64),
            ),
            (
                "watch",
                &self.watched_keys.as_ref().map_or(0, |keys| keys.count()),
            ),
            (
                "qbuf",
                &self.query.as_ref().map_or(0, |query| query.pending().len()),
            ),
            (
                "qbuf-free",
                &self
                    .query
                    .as_ref()
                    .map_or(0, |query| query.capacity() - query.size()),
            ),
            ("argv-mem", &0),
            ("multi-mem", &self.transaction_bytes()),
            ("rbs", &0),
            ("rbp", &0),
            ("obl", &(self.backlog() - shared)),
            ("oll", &spans),
            ("omem", &self.backlog()),
            ("omem-shared", &shared),
            ("omem-unshared", &(self.backlog() - shared)),
            ("tot-mem", &(size_of::<Self>() + self.memory())),
            (
                "events",
                &if self.flush == Flush::Blocked {
                    "rw"
                } else {
                    "r"
                },
            ),
            ("cmd", &last_command),
            ("user", &text(user).replace(char::is_control, "?")),
            ("redir", &self.tracking_redirect()),
            ("resp", &self.protocol.version()),
            ("lib-name", &text(&self.lib_name)),
            ("lib-ver", &text(&self.lib_version)),
            ("io-thread", &0),
            ("tot-net-in", &traffic.bytes_in),
            ("tot-net-out", &traffic.bytes_out),
            ("tot-cmds", &traffic.commands),
            ("read-events", &traffic.reads),
            ("avg-pipeline-len-sum", &traffic.commands),
            ("avg-pipeline-len-cnt", &traffic.reads),
        ];
        fields
            .map(|(name, value)| format!("{name}={value}"))
            .join(" ")
    }

    fn flags(&self) -> String {
        let tracking = self.tracking.as_deref();
        let flags = [
            ('O', self.monitor),
            ('P', self.is_subscribed()),
            ('x', self.phase.is_in_transaction()),
            ('b', self.phase.waits_for() == Some(Wait::Unpause)),
            ('t', tracking.is_some()),
            ('R', tracking.is_some_and(|it| it.is_redirect_broken)),
            (
                'B',
                tracking.is_some_and(|it| it.mode == TrackingMode::Broadcast),
            ),
            ('c', self.life == Life::Draining),
            ('U', matches!(self.peer.remote, Address::Unix(_))),
            ('e', self.no_evict),
            ('T', self.no_touch),
        ];
        let set: String = flags
            .iter()
            .filter(|(_, set)| *set)
            .map(|(letter, _)| letter)
            .collect();
        if set.is_empty() { "N".to_owned() } else { set }
    }
}
