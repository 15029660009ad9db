//! The relay's part of INFO.

use super::Relay;
use super::link::{Link, Role};
use super::topology::Mode;

#[derive(Default)]
pub struct Counters {
    pub reconnects: u64,
    pub losses: u64,
    pub forwarded: u64,
    pub received: u64,
    pub last_error: String,
}

impl Relay {
    /// Names and values.
    pub fn status(&self) -> [(&'static str, String); 16] {
        let state = match self.is_up() {
            true => "up",
            false if self.topology.is_starting => "connecting",
            false => "down",
        };
        let mode = match self.topology.mode {
            Mode::Standalone => "standalone",
            Mode::Sentinel => "sentinel",
            Mode::Cluster(_) => "cluster",
        };
        let main = self.topology.main.link.map(|id| &self.links[&id].endpoint);
        let address = main
            .or(self.topology.masters.first())
            .unwrap_or(&self.config.seeds[0]);
        let sum = |figure: fn(&Link) -> usize| self.links.values().map(figure).sum::<usize>();
        let counters = &self.counters;
        [
            ("state", state.into()),
            ("mode", mode.into()),
            ("address", address.to_string()),
            ("shards", self.topology.shards.len().to_string()),
            (
                "shards_up",
                sum(|link| (link.role == Role::Shard && link.is_up()).into()).to_string(),
            ),
            ("subscriptions", self.topics.counts.live.to_string()),
            (
                "subscriptions_pending",
                self.topics.counts.unheard.to_string(),
            ),
            ("covering_patterns", self.folding.covers().to_string()),
            ("queue_bytes", sum(Link::queued_bytes).to_string()),
            (
                "queue_publishes",
                (sum(|link| link.publishes) + self.waiting.len()).to_string(),
            ),
            ("read_buffer_bytes", self.buffered_bytes.to_string()),
            ("messages_forwarded", counters.forwarded.to_string()),
            ("messages_received", counters.received.to_string()),
            ("losses", counters.losses.to_string()),
            ("reconnects", counters.reconnects.to_string()),
            ("last_error", counters.last_error.clone()),
        ]
    }

    /// CONFIG RESETSTAT.
    pub fn reset_counters(&mut self) {
        self.counters = Counters::default();
    }
}
