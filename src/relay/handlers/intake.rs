//! What comes from the upstream: its messages are published, and its answers passed on.

use super::answers::{Answer, Due};
use super::deliver::{count_receivers, deliver, is_quick_to_match};
use super::names::is_local;
use crate::client::{ClientId, Kind, Life, ReplyMode, Wait};
use crate::relay::{Download, Event, LinkId, Message, Model, Received, Ticket, is_relay};
use crate::server::Server;
use crate::work::Work;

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
    /// Takes what a link has sent, until the deadline passes or `most_bytes` are consumed.
    ///
    /// `after_exec`, the messages at the start are those of a transaction that has just run. The
    /// deadline does not part them, or its client's next request would come between.
    pub fn take_from_upstream(
        &mut self,
        link: LinkId,
        bytes: &[u8],
        most_bytes: usize,
        after_exec: bool,
    ) -> Intake {
        let mut is_in_transaction = after_exec;
        let mut intake = Intake::default();
        let mut model = None;
        let mut download = None;
        while !intake.interrupted {
            let rest = &bytes[intake.consumed..];
            // The first value is often the only one, and then a batch is not worth setting up.
            let batched = match (intake.consumed, rest) {
                (0, _) | (_, []) => 0,
                _ => {
                    let download = download.get_or_insert_with(Download::new);
                    self.take_batch(link, model.as_ref(), rest, download)
                }
            };
            let length = match batched {
                1.. => batched,
                0 => match self.take_value(link, rest, &mut model) {
                    Some(length) => length,
                    None => break,
                },
            };
            intake.consumed += length;
            intake.exec = self.act_on_relay_events();
            is_in_transaction &= rest.first() == Some(&b'>') && rest.get(length) == Some(&b'>');
            let is_due = (self.charge(Work::REPLY) && !is_in_transaction)
                || intake.consumed >= most_bytes
                || self.clients.needs_writes();
            // A publisher that has its answer may count on the message being queued.
            let splits_a_pair = batched == 0 && rest[0] == b':' && rest.get(length) == Some(&b'>');
            intake.interrupted = intake.exec.is_some() || (is_due && !splits_a_pair);
        }
        self.act_on_relay_events();
        intake
    }

    /// Takes one reply or message, and returns its length. A new message becomes the `model`.
    fn take_value<'a>(
        &mut self,
        link: LinkId,
        bytes: &'a [u8],
        model: &mut Option<Model<'a>>,
    ) -> Option<usize> {
        let Received { length, message } = self.relay().receive(link, bytes)?;
        *model = None;
        if let Some(Message {
            kind,
            channel,
            payload,
        }) = message
            && !is_local(self, kind, &channel)
        {
            deliver(self, kind, &channel, &payload);
            if is_quick_to_match(self, &channel) {
                *model = Model::of(kind, &bytes[..length]);
            }
        }
        Some(length)
    }

    /// Takes what continues the `model`, and returns its length, which may be zero.
    fn take_batch<'a>(
        &mut self,
        link: LinkId,
        model: Option<&Model<'a>>,
        bytes: &'a [u8],
        download: &mut Download<'a>,
    ) -> usize {
        let kind = model.map_or(Kind::Channel, |model| model.kind);
        let is_ordinary =
            |channel: &[u8]| !is_local(self, kind, channel) && is_quick_to_match(self, channel);
        let relay = self.as_relay().expect("the server is a relay");
        relay.scan_download(link, model, bytes, download, is_ordinary);
        let mut published = 0;
        if let messages @ [_, ..] = download.messages() {
            let clients = &mut self.clients;
            let batch = self
                .pubsub
                .publish_batch(clients, None, kind, messages, Work::UNKNOWN);
            self.note_work(batch.work + Work::BATCHED_REQUEST * batch.messages);
            published = batch.messages;
        }
        self.relay().finish_download(link, download, published)
    }

    /// Returns a client whose EXEC can now run, if there is one. It is woken in any case.
    pub fn act_on_relay_events(&mut self) -> Option<ClientId> {
        let mut exec = None;
        while let Some(event) = self.relay().next_event() {
            match event {
                Event::Accepted {
                    ticket,
                    count,
                    kind,
                    channel,
                } => {
                    let receivers = count_receivers(self, kind, channel.as_ref());
                    exec = self.answer(ticket, count, Ok(receivers)).or(exec);
                }
                Event::Failed { ticket, error } => {
                    exec = self.answer(ticket, 1, Err(error)).or(exec)
                }
                Event::Wake(id) => self.wake_from_upstream(id),
                Event::Gap { kind, name } => self.close_subscribers(kind, &name),
                Event::Down => {
                    self.pubsub.history.begin_new_epochs();
                    // A relay behind this one must not go on saying that it is up.
                    for id in self.clients.select(|client| is_relay(&client.name)) {
                        self.close_after_reply(id);
                    }
                }
            }
        }
        exec
    }

    fn close_subscribers(&mut self, kind: Kind, name: &[u8]) {
        let Some(topic) = self.pubsub.topic(kind, name) else {
            return;
        };
        let subscribers = self.pubsub.listeners(topic).map(|node| node.client);
        let open = Vec::from_iter(subscribers.filter(|&id| self.clients[id].is_open()));
        self.note_work(Work::SUBSCRIPTION * open.len());
        for id in open {
            self.close_after_reply(id);
        }
    }

    fn wake_from_upstream(&mut self, id: ClientId) {
        if self.clients.get(id).is_none() {
            return;
        }
        if let Some(answers) = &mut self.session(id).answers {
            answers.is_in_line = false;
        }
        if self.clients[id].phase.waits_for() == Some(Wait::Extension) {
            self.clients.wake(id);
        }
    }

    /// Gives a publish a place among its client's replies.
    pub(super) fn issue_ticket(&mut self, id: ClientId) -> Ticket {
        self.issue_tickets(id, 1)
    }

    /// The same for `count` in a row. Returns the ticket of the first.
    pub(super) fn issue_tickets(&mut self, id: ClientId, count: usize) -> Ticket {
        let client = &mut self.clients[id];
        let is_ordered = client.is_subscribed() || client.phase.is_executing();
        let is_wanted = client.reply_mode == ReplyMode::On;
        client.is_owed_replies = true;
        let answers = self.session(id).answers.get_or_insert_default();
        Ticket {
            client: id,
            number: answers.reserve(count, is_wanted),
            is_ordered,
        }
    }

    /// Fills `count` places, and sends the replies that waited for them. Returns the client if that
    /// completes what its EXEC waits for.
    pub(super) fn answer(
        &mut self,
        ticket: Ticket,
        count: usize,
        answer: Answer,
    ) -> Option<ClientId> {
        let id = ticket.client;
        let life = self.clients.get(id)?.life();
        if !matches!(life, Life::Open | Life::Draining) {
            return None;
        }
        let mut answers = self.session(id).answers.take()?;
        if let Ok(receivers) = answer
            && let Some(is_wanted) = answers.take_unfilled(ticket.number, count)
        {
            if is_wanted {
                self.clients.confirmation(id).counts(receivers, count);
            }
        } else {
            answers.fill(ticket.number, count, &answer);
        }
        while !answers.for_exec
            && let Some(due) = answers.take()
        {
            self.send_answer(id, due);
        }
        let is_complete = answers.is_complete();
        let is_in_line = answers.is_in_line;
        let runs_exec = is_complete && answers.for_exec && life == Life::Open;
        self.session(id).answers = (!is_complete || runs_exec).then_some(answers);
        self.clients[id].is_owed_replies = !is_complete;

        self.clients.schedule_write(id, false);
        if life == Life::Draining {
            self.clients.schedule_visit(id);
        }
        if is_complete && !is_in_line {
            self.wake_from_upstream(id);
        }
        runs_exec.then_some(id)
    }

    fn send_answer(&mut self, id: ClientId, due: Due) {
        if let Err(error) = &due.answer {
            self.stats.record_error(error);
        }
        if due.is_wanted {
            let mut reply = self.clients.confirmation(id);
            match due.answer {
                Ok(receivers) => reply.count(receivers),
                Err(error) => reply.error(&error),
            };
        }
    }
}
