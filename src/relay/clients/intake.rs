//! What comes from the upstream: its messages are published, and its answers passed on.

use super::answers::{Answer, Due};
use crate::client::{ClientId, Kind, Life, ReplyMode, Wait};
use crate::relay::{Event, LinkId, Message, Ticket};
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
            let is_due = self.charge(Work::REPLY) || intake.consumed >= most_bytes;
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
                    let open = nodes.filter(|node| self.clients[node.client].is_open());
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
        if let Some(answers) = &mut self.session(id).answers {
            answers.is_in_line = false;
        }
        if self.clients[id].phase.waits_for() == Some(Wait::Extension) {
            self.clients.wake(id);
        }
    }

    /// Gives a publish a place among its client's replies.
    pub(super) fn issue_ticket(&mut self, id: ClientId) -> Ticket {
        let client = &mut self.clients[id];
        let is_wanted = client.reply_mode == ReplyMode::On;
        client.is_owed_replies = true;
        let answers = self.session(id).answers.get_or_insert_default();
        Ticket {
            client: id,
            number: answers.reserve(is_wanted),
        }
    }

    /// Fills a place, and sends the replies that waited for it. Returns the client if that
    /// completes what its EXEC waits for.
    pub(super) fn answer(&mut self, ticket: Ticket, answer: Answer) -> Option<ClientId> {
        let id = ticket.client;
        let life = self.clients.get(id)?.life();
        if !matches!(life, Life::Open | Life::Draining) {
            return None;
        }
        let mut answers = self.session(id).answers.take()?;
        answers.fill(ticket.number, answer);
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
