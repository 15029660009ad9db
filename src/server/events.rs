//! `notify-pubsub-events`: announces channels that gain a first subscriber or lose their last.
//!
//! Pub/sub only notes the changes. They are published between commands, so never inside a reply.

use std::collections::VecDeque;

use super::Server;
use crate::client::Kind;
use crate::pubsub::Change;

pub const EVENT_PREFIX: &[u8] = b"__pubsub__:";
const OCCUPIED: &[u8] = b"__pubsub__:occupied";
const VACATED: &[u8] = b"__pubsub__:vacated";

impl Server {
    /// Whether only the server may publish on `channel`.
    #[inline]
    pub fn is_reserved(&self, channel: &[u8]) -> bool {
        self.config.notify_pubsub_events && channel.starts_with(EVENT_PREFIX)
    }

    pub fn announce_changes(&mut self) {
        let next = |server: &mut Self| server.pubsub.changes.as_mut()?.pop_front();
        while let Some(Change { channel, occupied }) = next(self) {
            if !channel.as_ref().starts_with(EVENT_PREFIX) {
                let event = if occupied { OCCUPIED } else { VACATED };
                self.pubsub
                    .publish(&mut self.clients, Kind::Channel, event, channel.as_ref());
            }
        }
    }

    pub(super) fn has_changes_to_announce(&self) -> bool {
        self.pubsub
            .changes
            .as_ref()
            .is_some_and(|changes| !changes.is_empty())
    }

    pub(super) fn apply_event_setting(&mut self) {
        self.announce_changes();
        self.pubsub.changes = self.config.notify_pubsub_events.then(VecDeque::new);
    }
}
