//! Who is told when a topic gains its first subscriber or loses its last: the pattern index, the
//! server's presence events, and an extension.

use super::PubSub;
use crate::arena::Index;
use crate::client::Kind;
use crate::name::Name;

/// A channel gained its first subscriber, or lost its last.
pub struct Change {
    pub channel: Name,
    pub occupied: bool,
}

impl PubSub {
    /// Tells those who keep track of topics that one has come.
    #[inline]
    pub(super) fn topic_added(&mut self, kind: Kind, topic: Index, name: &[u8]) {
        let name = self.real_name(kind, name);
        match kind {
            Kind::Channel => self.note_change(name, true),
            Kind::Pattern => self.matcher.add_pattern(topic, name),
            Kind::Shard => {}
        }
    }

    /// Tells those who keep track of topics that one has gone.
    #[inline]
    pub(super) fn topic_removed(&mut self, kind: Kind, topic: Index, name: &[u8]) {
        let name = self.real_name(kind, name);
        match kind {
            Kind::Channel => self.note_change(name, false),
            Kind::Pattern => self.matcher.remove_pattern(topic, name),
            Kind::Shard => {}
        }
        if let Some(vacated) = &mut self.vacated {
            vacated.push_back((kind, name.into()));
        }
    }

    #[inline]
    fn note_change(&mut self, channel: &[u8], occupied: bool) {
        if let Some(changes) = &mut self.changes {
            let channel = channel.into();
            changes.push_back(Change { channel, occupied });
        }
    }
}
