//! The relay's part of INFO.

use super::Relay;
use super::link::Link;

impl Relay {
    /// Names and values.
    pub fn status(&self) -> Vec<(&'static str, String)> {
        let links = &self.topology.links;
        let sum = |figure: fn(&Link) -> usize| links.values().map(figure).sum::<usize>();
        let topics = &self.subscriptions.topics.counts;
        let counters = &self.topology.counters;
        let publishes = sum(|link| link.publishes) + self.messages.redirected();
        let losses = counters.losses + self.subscriptions.losses;
        let mut status = Vec::from(self.topology.status());
        status.extend([
            ("subscriptions", topics.confirmed.to_string()),
            ("subscriptions_pending", topics.pending.to_string()),
            ("covering_patterns", self.subscriptions.covers().to_string()),
            ("counts", self.counts.state().into()),
            ("queue_bytes", sum(Link::queued_bytes).to_string()),
            ("queue_publishes", publishes.to_string()),
            ("read_buffer_bytes", self.buffered_bytes.to_string()),
            ("messages_forwarded", self.messages.forwarded.to_string()),
            ("messages_received", self.messages.received.to_string()),
            ("losses", losses.to_string()),
            ("reconnects", counters.reconnects.to_string()),
            ("last_error", counters.last_error.clone()),
        ]);
        status
    }

    /// CONFIG RESETSTAT.
    pub fn reset_counters(&mut self) {
        self.topology.counters = Default::default();
        self.subscriptions.losses = 0;
        self.messages.forwarded = 0;
        self.messages.received = 0;
    }
}
