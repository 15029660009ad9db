//! Messages that were delivered before they came down the link.
//!
//! A transaction may publish on a channel and then leave it, or join it. Each of its messages is
//! for those who are subscribed at that point, so EXEC delivers it there and then. That keeps the
//! upstream's order if its *echo*, the copy on the link, is the next message to come. The echo is
//! then dropped.
//!
//! Before 7.2, Redis puts the echoes inside its reply to EXEC. They are *postponed* until that has
//! ended, which is where later releases have them.

use std::collections::VecDeque;

use crate::client::{ClientId, Kind};
use crate::relay::link::{LinkId, Links, Message};

struct Echo {
    link: LinkId,
    kind: Kind,
    channel: Box<[u8]>,
    payload: Box<[u8]>,
}

/// Publishes in a row of one client.
#[derive(Clone, Copy)]
struct Accepted {
    link: LinkId,
    client: ClientId,
    count: usize,
}

#[derive(Default)]
pub struct Early {
    /// The link of the last reply.
    replied: LinkId,
    /// For each link the last to be accepted, unless it has brought a message since. A Cluster's
    /// other links go on answering in the middle of a reply to EXEC.
    accepted: Vec<Accepted>,
    /// Only those that the upstream has a subscription for will come.
    echoes: VecDeque<Echo>,
    postponed: VecDeque<(LinkId, Message<'static>)>,
}

impl Early {
    /// Takes note of a reply. The echoes that have not come before it never will.
    #[inline]
    pub fn note_reply(&mut self, link: LinkId) {
        self.replied = link;
        if self.echoes.capacity() > 0 {
            self.echoes.retain(|echo| echo.link != link);
            self.echoes.shrink_to_fit();
        }
    }

    /// Takes note that the last reply has accepted `count` publishes that EXEC is to deliver.
    pub fn note_accepted(&mut self, client: ClientId, count: usize) {
        let link = self.replied;
        let earlier = self.accepted_of(client).filter(|it| it.link == link);
        self.accepted
            .retain(|it| it.link != link && it.client != client);
        self.accepted.push(Accepted {
            link,
            client,
            count: count + earlier.map_or(0, |it| it.count),
        });
    }

    fn accepted_of(&self, client: ClientId) -> Option<Accepted> {
        self.accepted.iter().find(|it| it.client == client).copied()
    }

    /// Whether the echoes of a client's last `count` publishes are the next messages on their link.
    pub fn are_next(&self, client: ClientId, count: usize) -> bool {
        self.accepted_of(client).is_some_and(|it| it.count >= count)
    }

    /// Has the echo dropped of a publish for which [`Self::are_next`] holds.
    pub fn expect(&mut self, client: ClientId, kind: Kind, channel: &[u8], payload: &[u8]) {
        self.echoes.push_back(Echo {
            link: self.accepted_of(client).expect("they are next").link,
            kind,
            channel: channel.into(),
            payload: payload.into(),
        });
    }

    /// Takes note of a new message, and returns whether it has been delivered already.
    #[inline]
    pub fn is_echo(&mut self, link: LinkId, message: &Message) -> bool {
        self.accepted.retain(|it| it.link != link);
        while let Some(at) = self.echoes.iter().position(|echo| echo.link == link) {
            let echo = self.echoes.remove(at).expect("it was found");
            let is_it = echo.kind == message.kind && *echo.channel == *message.channel;
            if is_it && *echo.payload == *message.payload {
                return true;
            }
        }
        false
    }

    pub fn postpone(&mut self, link: LinkId, message: Message) {
        self.postponed.push_back((link, message.into_owned()));
    }

    /// The next of a link's postponed messages, once the reply that they came in has ended.
    #[inline]
    pub fn next_postponed(&mut self, links: &Links, link: LinkId) -> Option<Message<'static>> {
        if self.postponed.is_empty() || links.get(&link)?.is_inside_exec() {
            return None;
        }
        let at = self.postponed.iter().position(|&(id, _)| id == link)?;
        self.postponed.remove(at).map(|(_, message)| message)
    }

    /// Forgets what it had of links that are lost.
    pub fn tidy(&mut self, links: &Links) {
        self.accepted.retain(|it| links.contains_key(&it.link));
        self.echoes.retain(|echo| links.contains_key(&echo.link));
        self.postponed.retain(|(link, _)| links.contains_key(link));
        if self.postponed.is_empty() {
            self.postponed.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_on_another_link_do_not_part_those_of_a_transaction() {
        let generation = 0;
        let [one, other] = [1, 2].map(|slot| ClientId { slot, generation });
        let mut early = Early::default();
        for (link, client) in [(1, one), (2, other), (1, one)] {
            early.note_reply(link);
            early.note_accepted(client, 1);
        }
        assert!(early.are_next(one, 2) && early.are_next(other, 1));
        assert!(!early.are_next(one, 3));
    }
}
