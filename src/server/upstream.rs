//! Where the relay meets the clients: its messages are published, and its events acted on.

use super::{SUBSCRIPTION_WORK, Server};
use crate::client::{Answer, ClientId, Flush, Hold, Kind, Life, ReplyMode};
use crate::relay::{Event, LinkId, Message, Relay, Ticket};

/// The work of reading one value from the upstream, for [`Server::charge`].
const VALUE_WORK: usize = 15;

/// The queue of vacated topics keeps room for this many when it is empty.
const IDLE_ROOM: usize = 1024;

/// What came of a link's input.
#[derive(Default)]
pub struct Intake {
    pub consumed: usize,
    /// It stopped before the input ran out.
    pub interrupted: bool,
    /// This client's EXEC has to run before the rest, in which its own messages come.
    pub exec: Option<ClientId>,
}

impl Server {
    /// For code that runs only in a relay.
    pub fn relay(&mut self) -> &mut Relay {
        self.relay.as_mut().expect("the server is a relay")
    }

    /// Takes what a link has sent, until the slice is over or `most_bytes` are consumed.
    pub fn take_from_upstream(&mut self, link: LinkId, bytes: &[u8], most_bytes: usize) -> Intake {
        let mut intake = Intake::default();
        while !intake.interrupted
            && let Some((length, message)) = self.relay().receive(link, &bytes[intake.consumed..])
        {
            intake.consumed += length;
            // Announcements are about one server's subscribers, so the upstream's are not ours.
            if let Some(Message {
                kind,
                channel,
                payload,
            }) = message
                && !(kind == Kind::Channel && self.is_reserved(&channel))
            {
                let published = self
                    .pubsub
                    .publish(&mut self.clients, kind, &channel, &payload);
                self.note_work(published.work);
            }
            intake.exec = self.act_on_relay_events();
            let is_due = self.charge(VALUE_WORK) || intake.consumed >= most_bytes;
            // A publisher that has its answer may count on the message being queued.
            let splits_a_pair = bytes[intake.consumed - length] == b':'
                && bytes.get(intake.consumed) == Some(&b'>');
            intake.interrupted = intake.exec.is_some() || (is_due && !splits_a_pair);
        }
        self.act_on_relay_events();
        intake
    }

    /// Returns a client whose EXEC can now run, if there is one. It is woken in any case.
    pub fn act_on_relay_events(&mut self) -> Option<ClientId> {
        let mut exec = None;
        while let Some(event) = self.relay().events.pop_front() {
            match event {
                Event::Accepted {
                    ticket,
                    kind,
                    channel,
                } => {
                    let receivers = self.pubsub.count_receivers(kind, channel.as_ref());
                    exec = self.answer(ticket, Ok(receivers)).or(exec);
                }
                Event::Failed { ticket, error } => exec = self.answer(ticket, Err(error)).or(exec),
                Event::Wake(id) => self.wake_from_upstream(id),
                Event::Gap { kind, name } => {
                    let topic = self.pubsub.topic(kind, name.as_ref());
                    let nodes = topic
                        .into_iter()
                        .flat_map(|topic| self.pubsub.subscribers(topic));
                    let open = nodes.filter(|node| self.clients[node.client].life == Life::Open);
                    for id in Vec::from_iter(open.map(|node| node.client)) {
                        self.close_after_reply(id);
                    }
                }
            }
        }
        exec
    }

    fn wake_from_upstream(&mut self, id: ClientId) {
        if self.clients.get(id).is_none() {
            return;
        }
        if let Some(answers) = &mut self.clients[id].answers {
            answers.is_in_line = false;
        }
        if self.clients[id].hold == Some(Hold::Upstream) {
            self.clients.wake(id);
        }
    }

    /// Gives a publish a place among its client's replies.
    pub fn issue_ticket(&mut self, id: ClientId) -> Ticket {
        let client = &mut self.clients[id];
        let wanted = client.reply_mode == ReplyMode::On;
        Ticket {
            client: id,
            number: client.answers.get_or_insert_default().reserve(wanted),
        }
    }

    /// Fills a place, and sends the replies that waited for it. Returns the client if that
    /// completes what its EXEC waits for.
    pub fn answer(&mut self, ticket: Ticket, answer: Answer) -> Option<ClientId> {
        let id = ticket.client;
        self.clients
            .get(id)
            .filter(|client| client.is_connected())?;
        let mut answers = self.clients[id].answers.take()?;
        answers.fill(ticket.number, answer);
        let (is_complete, is_in_line) = (answers.is_complete(), answers.is_in_line);
        while !answers.for_exec
            && let Some((answer, wanted)) = answers.take()
        {
            self.send_answer(id, answer, wanted);
        }
        let client = &mut self.clients[id];
        let runs_exec = is_complete && answers.for_exec && client.life == Life::Open;
        client.answers = (!is_complete || runs_exec).then_some(answers);
        if client.life == Life::Draining && client.flush == Flush::Idle {
            // A visit by the scheduler is what closes it, even with nothing to write.
            client.flush = Flush::Queued;
            self.clients.pending_replies.push_back(id);
        }
        self.clients.schedule_write(id, false);
        if is_complete && !is_in_line {
            self.wake_from_upstream(id);
        }
        runs_exec.then_some(id)
    }

    fn send_answer(&mut self, id: ClientId, answer: Answer, wanted: bool) {
        if let Err(error) = &answer {
            self.stats.record_error(error);
        }
        if wanted {
            let mut reply = self.clients.confirmation(id);
            match answer {
                Ok(receivers) => reply.count(receivers),
                Err(error) => reply.error(&error),
            };
        }
    }

    /// Puts an error behind the answers that a client is owed. It is then held, so that errors
    /// cannot pile up.
    #[cold]
    pub(super) fn defer_error(&mut self, id: ClientId, text: &[u8]) {
        let ticket = self.issue_ticket(id);
        self.clients[id].hold = Some(Hold::Upstream);
        self.answer(ticket, Err(text.into()));
    }

    /// Ends the claim of a client's command, if it has one.
    pub fn release_claim(&mut self, id: ClientId) {
        if let Some(claiming) = self.clients[id].claiming.take() {
            self.relay().release(claiming.id);
        }
    }

    pub(super) fn relay_has_work(&self) -> bool {
        let (Some(relay), Some(vacated)) = (&self.relay, &self.pubsub.vacated) else {
            return false;
        };
        relay.has_released_claims() || !relay.events.is_empty() || !vacated.is_empty()
    }

    /// Drops the upstream subscriptions that nobody needs, and sends what was waiting.
    pub(super) fn tend_relay(&mut self) {
        if self.relay_has_work() {
            self.start_slice();
        }
        while let (Some(relay), Some(vacated)) = (&mut self.relay, &mut self.pubsub.vacated) {
            let next = vacated.pop_front();
            if next.is_none() {
                vacated.shrink_to(IDLE_ROOM);
            }
            let has_subscribers = |kind, name: &[u8]| self.pubsub.topic(kind, name).is_some();
            match next {
                Some((kind, name)) if has_subscribers(kind, name.as_ref()) => {}
                Some((kind, name)) => relay.vacated(kind, name.as_ref()),
                None if !relay.has_released_claims() => break,
                None => {}
            }
            relay.tidy_claim(has_subscribers);
            if self.charge(SUBSCRIPTION_WORK) {
                break;
            }
        }
        self.relay().advance();
        self.act_on_relay_events();
    }
}
