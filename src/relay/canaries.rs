//! *Canaries* find out whether the upstream would run a publish now, or is under CLIENT PAUSE.
//!
//! A paused publish holds up all that follows it on its connection, and cannot be taken back. So a
//! canary goes first: a publish that nobody hears, on a link that carries nothing else. All who ask
//! for a canary during one turn share it.
//!
//! The verdict is quick, and so may be wrong. Nothing that could lose a message depends on it: a
//! silent link is judged by a pause probe.

use std::collections::VecDeque;

use super::event::Event;
use super::link::{Expect, LinkId, Links};
use crate::client::ClientId;

/// The rule that lets a user publish markers allows this name too.
const CHANNEL: &[u8] = b"__aecast__:marker:canary";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Canary(u64);

/// `messages` is how many the relay had received at the first tick that found a client waiting. A
/// later message shows that the upstream is not paused.
#[derive(Clone, Copy, Default, PartialEq)]
enum Answer {
    #[default]
    InTime,
    Late {
        messages: u64,
    },
    Held {
        messages: u64,
    },
    /// The relay's user lacks the right. Asking again on that link would only fill the ACL LOG.
    Refused,
}

#[derive(Default)]
pub struct Canaries {
    /// The link that the last one took.
    link: Option<LinkId>,
    sent: Canary,
    /// Those up to this one are answered, or not waited for.
    settled: Canary,
    /// Somebody has asked for the next.
    is_wanted: bool,
    answer: Answer,
    waiters: Vec<(Canary, ClientId)>,
}

impl Canaries {
    /// A canary that has yet to be sent.
    pub fn ask(&mut self) -> Canary {
        self.is_wanted = true;
        Canary(self.sent.0 + 1)
    }

    /// Whether a client has to wait for a canary. If so, it gets an [`Event::Wake`].
    pub fn keeps_waiting(&mut self, canary: Canary, client: ClientId) -> bool {
        let is_under_way = canary > self.settled;
        if is_under_way {
            self.waiters.push((canary, client));
        }
        is_under_way
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    /// Whether the upstream seems to hold one back, now that `messages` have come in all.
    pub fn is_held(&self, messages: u64) -> bool {
        self.answer == Answer::Held { messages }
    }

    /// Sends the one that was asked for. If there is no link for it, nobody waits.
    pub fn send(&mut self, link: Option<LinkId>, links: &mut Links, events: &mut VecDeque<Event>) {
        self.is_wanted = false;
        self.sent.0 += 1;
        match link {
            Some(id) if matches!(self.answer, Answer::InTime | Answer::Late { .. }) => {
                let link = links.get_mut(&id).expect("it was named");
                link.send(&[b"SPUBLISH", CHANNEL, b""], Expect::Canary(self.sent.0));
                self.link = Some(id);
            }
            _ => self.settle(self.sent, events),
        }
    }

    /// Takes the answer to a canary. An error will do, since it leaves nothing to find out.
    pub fn take_answer(&mut self, number: u64, error: Option<&[u8]>, events: &mut VecDeque<Event>) {
        self.answer = match error {
            Some(error) if error.starts_with(b"NOPERM") => Answer::Refused,
            _ => Answer::InTime,
        };
        self.settle(Canary(number), events);
    }

    /// Gives up a link that is lost, or that stays silent although messages come.
    pub fn follow_link(&mut self, links: &mut Links, messages: u64, events: &mut VecDeque<Event>) {
        let is_dead = matches!(self.answer, Answer::Held { .. }) && !self.is_held(messages);
        if let Some(id) = self.link.take_if(|id| is_dead || !links.contains_key(id)) {
            links.remove(&id);
            self.answer = Answer::InTime;
            self.settle(self.sent, events);
        }
    }

    /// A canary counts as held once clients have waited for it from one tick to the next. The fence
    /// that was sent with it has passed by then, so the upstream is not merely slow.
    pub fn tick(&mut self, messages: u64, events: &mut VecDeque<Event>) {
        match self.answer {
            _ if self.waiters.is_empty() => {}
            Answer::InTime => self.answer = Answer::Late { messages },
            Answer::Late { messages } => {
                self.answer = Answer::Held { messages };
                self.settle(self.sent, events);
            }
            Answer::Held { .. } | Answer::Refused => self.settle(self.sent, events),
        }
    }

    fn settle(&mut self, canary: Canary, events: &mut VecDeque<Event>) {
        self.settled = self.settled.max(canary);
        let done = self.waiters.extract_if(.., |waiter| waiter.0 <= canary);
        events.extend(done.map(|(_, client)| Event::Wake(client)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::relay::link::Link;

    const LINK: LinkId = 1;
    const CLIENT: ClientId = ClientId {
        slot: 0,
        generation: 0,
    };

    /// A canary that a client has waited for until it was woken, while 7 messages had come.
    fn held() -> (Canaries, Links, VecDeque<Event>) {
        let mut canaries = Canaries::default();
        let mut links = Links::from([(LINK, Link::for_test())]);
        let mut events = VecDeque::new();
        let canary = canaries.ask();
        canaries.send(Some(LINK), &mut links, &mut events);
        // Nobody waits for it while the fence is under way.
        canaries.tick(7, &mut events);
        assert!(canaries.keeps_waiting(canary, CLIENT));
        canaries.tick(7, &mut events);
        assert!(events.is_empty() && !canaries.is_held(7));
        canaries.tick(7, &mut events);
        assert!(matches!(events.pop_front(), Some(Event::Wake(CLIENT))));
        assert!(canaries.is_held(7) && !canaries.keeps_waiting(canary, CLIENT));
        (canaries, links, events)
    }

    #[test]
    fn none_is_sent_or_waited_for_until_the_held_one_is_answered() {
        let (mut canaries, mut links, mut events) = held();
        let sent = links[&LINK].output().len();
        let next = canaries.ask();
        canaries.send(Some(LINK), &mut links, &mut events);
        assert!(!canaries.keeps_waiting(next, CLIENT));
        assert_eq!(links[&LINK].output().len(), sent);

        canaries.take_answer(1, None, &mut events);
        let next = canaries.ask();
        canaries.send(Some(LINK), &mut links, &mut events);
        assert!(!canaries.is_held(7) && canaries.keeps_waiting(next, CLIENT));
    }

    #[test]
    fn a_message_shows_that_the_link_is_at_fault() {
        let (mut canaries, mut links, mut events) = held();
        canaries.follow_link(&mut links, 7, &mut events);
        assert!(links.contains_key(&LINK));
        canaries.follow_link(&mut links, 8, &mut events);
        assert!(links.is_empty() && !canaries.is_held(8));
    }
}
