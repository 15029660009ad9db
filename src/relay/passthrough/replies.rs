//! What comes down a conduit: replies and pushes, which go on to the client as their bytes come.
//!
//! A conduit is read only as fast as its client reads, so a large reply waits in the upstream's
//! buffer and not in ours. While the client has only a part of a value, its messages are held back.

use super::closing::{fail, wake};
use super::conduit::Expect;
use super::conduit::{Conduit, Multi, Patience};
use super::opening::UNREACHABLE;
use crate::client::{ClientId, Life};
use crate::relay::handlers::count_receivers;
use crate::resp::reply::{self, ReplyEnd, Unreadable, Value};
use crate::resp::{push_header, scalar_length};
use crate::server::Server;
use crate::work::Work;

/// One read takes this much, and none is made while the client has as much yet to be sent.
const WINDOW: usize = 128 * 1024;

enum Trouble {
    /// It has sent what we cannot follow.
    Broken(&'static str),
    /// The error with which it refused to follow the client's state.
    Refused(Vec<u8>),
}

impl From<Unreadable> for Trouble {
    fn from(_: Unreadable) -> Self {
        Self::Broken("it does not speak RESP")
    }
}

impl Server {
    /// How many bytes may be read from a client's conduit now.
    pub fn conduit_room(&mut self, id: ClientId) -> usize {
        let (passthrough, clients) = self.passthrough_and_clients();
        let Some(conduit) = passthrough.conduit(id) else {
            return 0;
        };
        let client = &clients[id];
        // Our own reading must not get a client cut.
        let window = WINDOW.min(clients.limits.of(client).lowest() / 4);
        let has_room = conduit.sent_at < client.traffic.bytes_out + window as u64;
        if has_room && client.is_connected() {
            window
        } else {
            0
        }
    }

    /// Takes what was read from a client's conduit.
    pub fn take_from_conduit(&mut self, id: ClientId, bytes: &[u8]) {
        let Some(mut conduit) = self.passthrough().session(id).conduit.take() else {
            return;
        };
        let was_owed = conduit.awaited.is_owed();
        let mut intake = Intake {
            server: self,
            id,
            conduit: &mut conduit,
        };
        let outcome = intake.take(bytes);
        conduit.has_moved = true;
        if conduit.awaited.len() == 0 {
            conduit.patience = Patience::Prompt;
            conduit.echo_bytes = 0;
        }
        // Behind a part of a reply only a message can come, since later replies wait their turn.
        let is_exposed = conduit.reading.is_push || self.clients[id].is_listening();
        if is_exposed && conduit.is_inside_value() {
            self.clients.hold_output(id);
        }

        let client = &mut self.clients[id];
        conduit.sent_at = client.traffic.bytes_out + client.output().len() as u64;
        let is_owed = conduit.awaited.is_owed();
        if was_owed && !is_owed {
            client.is_owed_replies = false;
            if client.life() == Life::Draining {
                self.clients.schedule_visit(id);
            }
        }
        self.clients.schedule_write(id, false);
        self.clients.check_output_limits(id);
        let is_waiting = conduit.keeps_client_waiting();
        let is_full = conduit.awaited.size() >= self.clients.limits.reply_backlog;
        self.passthrough().session(id).conduit = Some(conduit);
        self.account_for_conduit(id);
        self.note_work(Work::copying(bytes.len()));

        match outcome {
            Ok(()) if is_waiting || is_full => {}
            Ok(()) => wake(self, id),
            Err(Trouble::Broken(reason)) => fail(self, id, reason, UNREACHABLE.as_bytes()),
            Err(Trouble::Refused(error)) => {
                let reason = "it refused the client's login, database or transaction";
                fail(self, id, reason, &error);
            }
        }
    }
}

/// One client and its conduit, for the length of one read.
struct Intake<'a> {
    server: &'a mut Server,
    id: ClientId,
    conduit: &'a mut Conduit,
}

impl Intake<'_> {
    fn take(&mut self, fresh: &[u8]) -> Result<(), Trouble> {
        let mut joined = std::mem::take(&mut self.conduit.reading.unscanned);
        let mut bytes = fresh;
        if !joined.is_empty() {
            joined.extend_from_slice(fresh);
            bytes = &joined;
        }
        while !bytes.is_empty() {
            let length = match self.take_repeats(bytes) {
                Some(length) => length,
                None => self.take_value(bytes)?,
            };
            if length == 0 {
                self.conduit.reading.unscanned = bytes.to_vec();
                break;
            }
            bytes = &bytes[length..];
        }
        Ok(())
    }

    /// Hands on a row of plain replies in one piece, as far as they are short and whole. Nothing
    /// has to happen between them, so this only saves time.
    #[inline]
    fn take_repeats(&mut self, bytes: &[u8]) -> Option<usize> {
        let reading = &self.conduit.reading;
        if reading.end.is_some() || reading.items_left > 0 {
            return None;
        }
        let most = self.conduit.awaited.repeats();
        let mut count = 0;
        let mut length = 0;
        while count < most
            && let Some(next) = scalar_length(&bytes[length..])
        {
            count += 1;
            length += next;
        }
        if count == 0 {
            return None;
        }
        self.conduit.awaited.pop_repeats(count);
        self.server.clients.stream(self.id, &bytes[..length]);
        Some(length)
    }

    /// Takes as much of one value as there is, and returns that length.
    #[inline]
    fn take_value(&mut self, bytes: &[u8]) -> Result<usize, Trouble> {
        let reading = &mut self.conduit.reading;
        let next = self.conduit.awaited.first();
        if reading.end.is_none() {
            reading.is_push = bytes[0] == b'>';
            if bytes[0] == b'*' && next.is_some_and(|next| matches!(next.expect, Expect::Exec(_))) {
                match reply::parse_head(bytes) {
                    Err(Unreadable::Incomplete) => return Ok(0),
                    Ok(head) if head.value == Value::Null => {}
                    head => return self.begin_items(head?, bytes),
                }
            }
        }
        let end = reading.end.get_or_insert_with(ReplyEnd::default);
        let length = end.scan(bytes)?;
        let is_whole = end.is_reached();
        let piece = &bytes[..length];

        let clients = &mut self.server.clients;
        match next {
            _ if reading.is_push => clients.stream(self.id, piece),
            None => return Err(Trouble::Broken("it sent a reply that answers no request")),
            Some(next) => match next.expect {
                Expect::Reply | Expect::Exec(_) if next.is_wanted => clients.stream(self.id, piece),
                Expect::Reply | Expect::Exec(_) | Expect::Ignored => {}
                _ if reading.collected.len() > clients.limits.request => {
                    return Err(Trouble::Broken(
                        "its answer is longer than a request may be",
                    ));
                }
                _ => reading.collected.extend_from_slice(piece),
            },
        }
        if is_whole {
            self.end_value()?;
        }
        Ok(length)
    }

    /// Takes the header of EXEC's array. Its items then come as replies of their own.
    fn begin_items(&mut self, head: reply::Reply, bytes: &[u8]) -> Result<usize, Trouble> {
        let awaited = &mut self.conduit.awaited;
        let is_wanted = awaited.first().is_some_and(|exec| exec.is_wanted);
        let count = head.value.items().len();
        if !matches!(awaited.first().map(|it| &it.expect), Some(Expect::Exec(items)) if items.len() == count)
        {
            return Err(Trouble::Broken(
                "its answer to EXEC does not fit the transaction",
            ));
        }
        if let Some(Expect::Exec(items)) = awaited.pop() {
            awaited.prepend(*items, is_wanted);
        }
        if is_wanted {
            self.server.clients.stream(self.id, &bytes[..head.length]);
        }
        self.conduit.reading.items_left = count;
        self.end_reply();
        Ok(head.length)
    }

    #[inline]
    fn end_value(&mut self) -> Result<(), Trouble> {
        let reading = &mut self.conduit.reading;
        reading.end = None;
        if !reading.is_push {
            reading.items_left = reading.items_left.saturating_sub(1);
            let is_wanted = self.conduit.awaited.first().is_some_and(|it| it.is_wanted);
            match self.conduit.awaited.pop() {
                Some(Expect::Reply | Expect::Exec(_) | Expect::Ignored) | None => {}
                Some(expect) => self.act_on_reply(expect, is_wanted)?,
            }
        }
        self.end_reply();
        Ok(())
    }

    /// Unless more items of an array follow, sends all that waited for the value that has ended.
    #[inline]
    fn end_reply(&mut self) {
        if self.conduit.reading.items_left > 0 {
            return;
        }
        let awaited = &mut self.conduit.awaited;
        while matches!(awaited.first(), Some(next) if matches!(next.expect, Expect::Local(_))) {
            if let Some(Expect::Local(reply)) = awaited.pop() {
                self.server.clients.stream(self.id, &reply);
            }
        }
        self.server.clients.release_output(self.id);
    }

    /// Deals with a reply that was collected.
    fn act_on_reply(&mut self, expect: Expect, is_wanted: bool) -> Result<(), Trouble> {
        let conduit = &mut *self.conduit;
        let mut reply = std::mem::take(&mut conduit.reading.collected);
        let error = reply::parse_head(&reply)?.value.error().map(Vec::from);
        let client = &mut self.server.clients[self.id];
        match (expect, error) {
            (Expect::Answer, _) => {
                conduit.is_asking = false;
                self.server.passthrough().session(self.id).answer = Some(reply);
                return Ok(());
            }
            (Expect::Setup | Expect::Greeting, None) => conduit.setups -= 1,
            (Expect::Greeting, Some(error)) if error.starts_with(b"NOAUTH") => conduit.setups -= 1,
            (Expect::Multi, error) if matches!(conduit.multi, Multi::Asked) => {
                conduit.takes_multi = error.is_none();
                conduit.multi = error.map_or_else(|| Multi::Open(Box::default()), Multi::Refused);
            }
            (Expect::Setup | Expect::Greeting | Expect::Multi, Some(error)) => {
                return Err(Trouble::Refused(error));
            }
            (Expect::Select(db), None) => client.db = db,
            (Expect::SetName(name), None) => client.name = name,
            (Expect::Receivers { kind, channel }, None) => {
                reply.clear();
                let receivers = count_receivers(self.server, kind, &channel);
                push_header(&mut reply, b':', receivers);
            }
            _ => {}
        }
        if is_wanted {
            self.server.clients.stream(self.id, &reply);
        }
        reply.clear();
        conduit.reading.collected = reply;
        Ok(())
    }
}
