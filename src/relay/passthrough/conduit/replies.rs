//! What comes down a conduit: replies and pushes, which go on to the client as their bytes come.

use super::awaited::Expect;
use super::beacon::OwnPush;
use super::{Beacons, Conduit, Multi, Patience, Reading, Right};
use crate::commands::aborted_because;
use crate::relay::handlers::counts::PassedPublish;
use crate::relay::{Loan, is_passing, store_error};
use crate::resp::reply::{self, ReplyEnd, Unreadable, Value};
use crate::resp::scalar_length;

/// What the bytes from a conduit mean for its client, in the order of the stream.
#[derive(Debug, PartialEq)]
pub enum Event<'a> {
    /// Bytes to send it. They may be a part of a value.
    Output(&'a [u8]),
    /// All the output so far makes up whole values, so a message may come next.
    Boundary,
    /// What its output holds back may go, up to this place.
    Release(u64),
    /// The same, by a beacon.
    Beacon(u64),
    /// The publishes for which this was taken have run.
    Repaid(Loan),
    /// Its next reply is the count for a publish, to which the upstream has answered `receivers`.
    Published {
        publish: PassedPublish,
        receivers: usize,
    },
    /// A whole push, from a conduit that may speak another protocol than the client.
    Push(Vec<u8>),
    /// It now has this database.
    Selected(u32),
    /// It now has this name.
    Named(Box<[u8]>),
    /// The reply to the question of its suspended command.
    Answer(Vec<u8>),
}

#[derive(Debug, PartialEq)]
pub enum Trouble {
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

impl Conduit {
    /// Takes what was read, and reports what it means. A reply that has to be looked at as a whole
    /// may be `most_collected` bytes long.
    pub fn receive(
        &mut self,
        bytes: &[u8],
        most_collected: usize,
        report: impl FnMut(Event),
    ) -> Result<(), Trouble> {
        let mut intake = Intake {
            conduit: self,
            most_collected,
            report,
        };
        let outcome = intake.take(bytes);
        self.has_moved = true;
        if !self.awaited.is_owed() {
            self.patience = Patience::Prompt;
        }
        outcome
    }
}

impl Reading {
    fn collect(&mut self, piece: &[u8], most: usize) -> Result<(), Trouble> {
        if self.collected.len() > most {
            let reason = "its answer is longer than a request may be";
            return Err(Trouble::Broken(reason));
        }
        self.collected.extend_from_slice(piece);
        Ok(())
    }
}

/// A conduit, for the length of one read.
struct Intake<'a, Report> {
    conduit: &'a mut Conduit,
    most_collected: usize,
    report: Report,
}

impl<Report: FnMut(Event)> Intake<'_, Report> {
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
        (self.report)(Event::Output(&bytes[..length]));
        Some(length)
    }

    /// Takes as much of one value as there is, and returns that length.
    #[inline]
    fn take_value(&mut self, bytes: &[u8]) -> Result<usize, Trouble> {
        if self.conduit.reading.end.is_none()
            && bytes[0] != b'>'
            && let Some(next) = self.conduit.awaited.first()
            && let Expect::ReleaseAtReply(place) = next.expect
        {
            self.conduit.awaited.pop();
            (self.report)(Event::Release(place));
        }
        let reading = &mut self.conduit.reading;
        let next = self.conduit.awaited.first();
        if reading.end.is_none() {
            if let Some(&(Expect::Marker(number) | Expect::MarkerInExec(number))) =
                next.map(|next| &next.expect)
                && self.conduit.markers.must_wait(number, bytes)
            {
                return Ok(0);
            }
            reading.is_push = bytes[0] == b'>';
            let may_be_ours = self.conduit.beacons != Beacons::Unused;
            reading.is_collected_push =
                reading.is_push && (may_be_ours || self.conduit.ids.concern_pushes());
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

        match next {
            _ if reading.is_collected_push => reading.collect(piece, self.most_collected)?,
            _ if reading.is_push => (self.report)(Event::Output(piece)),
            None => return Err(Trouble::Broken("it sent a reply that answers no request")),
            Some(next) => match next.expect {
                Expect::Exec(_) if reading.refusal.is_some() => {
                    reading.collect(piece, self.most_collected)?
                }
                Expect::Reply | Expect::Exec(_) if next.is_wanted => {
                    (self.report)(Event::Output(piece))
                }
                Expect::Reply | Expect::Exec(_) | Expect::Ignored => {}
                _ => reading.collect(piece, self.most_collected)?,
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
        let first_item = awaited.first().filter(|_| count > 0);
        let is_marked = first_item.is_some_and(|it| matches!(it.expect, Expect::MarkerInExec(_)));
        if is_wanted && !is_marked {
            (self.report)(Event::Output(&bytes[..head.length]));
        }
        self.conduit.reading.items_left = count;
        self.end_reply();
        Ok(head.length)
    }

    #[inline]
    fn end_value(&mut self) -> Result<(), Trouble> {
        let reading = &mut self.conduit.reading;
        reading.end = None;
        if reading.is_collected_push {
            let push = std::mem::take(&mut reading.collected);
            self.act_on_push(push)?;
        } else if !reading.is_push {
            reading.items_left = reading.items_left.saturating_sub(1);
            let is_wanted = self.conduit.awaited.first().is_some_and(|it| it.is_wanted);
            match self.conduit.awaited.pop() {
                Some(Expect::Exec(_)) if reading.refusal.is_none() => {}
                Some(Expect::Reply | Expect::Ignored) | None => {}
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
        while awaited
            .first()
            .is_some_and(|next| next.expect.needs_no_reply())
        {
            match awaited.pop() {
                Some(Expect::Local(reply)) => (self.report)(Event::Output(&reply)),
                Some(Expect::Release(place)) => (self.report)(Event::Release(place)),
                _ => {
                    let loan = self.conduit.loans.pop_front().expect("each has its mark");
                    (self.report)(Event::Repaid(loan));
                }
            }
        }
        (self.report)(Event::Boundary);
    }

    /// Deals with a push that was collected.
    fn act_on_push(&mut self, mut push: Vec<u8>) -> Result<(), Trouble> {
        let conduit = &mut *self.conduit;
        match OwnPush::parse(&push) {
            Some(OwnPush::Beacon(place)) => (self.report)(Event::Beacon(place)),
            Some(OwnPush::Confirmation) => match conduit.awaited.pop() {
                Some(Expect::Beacons) if conduit.beacons == Beacons::Asked => {
                    conduit.beacons = Beacons::On;
                }
                Some(Expect::Beacons | Expect::BeaconsOff) => {}
                _ => return Err(Trouble::Broken("it confirmed what was not asked for")),
            },
            None => {
                if push.starts_with(b">2\r\n$21\r\ntracking-redir-broken") {
                    conduit.ids.translate(&mut push);
                }
                (self.report)(Event::Push(push));
            }
        }
        Ok(())
    }

    /// Deals with a reply that was collected.
    fn act_on_reply(&mut self, expect: Expect, is_wanted: bool) -> Result<(), Trouble> {
        let conduit = &mut *self.conduit;
        let mut reply = std::mem::take(&mut conduit.reading.collected);
        let error = reply::parse_head(&reply)?.value.error().map(Vec::from);
        let refusal = conduit.reading.refusal.take();
        match (expect, error) {
            (Expect::Keeping, error) => conduit.reading.refusal = refusal.or(error),
            (Expect::Exec(_), Some(_)) => {
                let cause = aborted_because(&store_error(&refusal.unwrap_or_default()));
                reply = [b"-", &cause[..], b"\r\n"].concat();
            }
            (Expect::Answer, _) => {
                conduit.is_asking = false;
                (self.report)(Event::Answer(reply));
                return Ok(());
            }
            (Expect::Setup | Expect::Greeting, None) => {
                conduit.ids.learn(&reply);
                conduit.setups -= 1;
            }
            (Expect::Role, None)
                if reply::parse(&reply)?.value.field("role") == Some(b"replica") =>
            {
                return Err(Trouble::Broken("its server is no longer the master"));
            }
            (Expect::Greeting, Some(error)) if error.starts_with(b"NOPERM") => conduit.setups -= 1,
            (Expect::Multi, error) if matches!(conduit.multi, Multi::Asked) => {
                conduit.takes_multi = error.is_none();
                conduit.multi = error.map_or_else(|| Multi::Open(Box::default()), Multi::Refused);
            }
            (Expect::Setup | Expect::Greeting | Expect::Multi, Some(error)) => {
                return Err(Trouble::Refused(error));
            }
            // The commands behind it would be queued, and never run.
            (Expect::Aborted, error)
                if !error
                    .as_ref()
                    .is_some_and(|it| it.starts_with(b"EXECABORT")) =>
            {
                return Err(Trouble::Broken("it has not abandoned the transaction"));
            }
            (Expect::Beacons | Expect::BeaconsOff, Some(_)) => conduit.beacons = Beacons::Refused,
            (Expect::Marker(_), Some(error)) if is_passing(&error) => {}
            (Expect::Marker(_), Some(_)) => conduit.markers.right = Right::Refused,
            (Expect::Marker(number), None) => {
                if conduit.markers.right == Right::Untried {
                    conduit.markers.right = Right::Granted;
                }
                if let Some(place) = conduit.markers.take_place(number) {
                    (self.report)(Event::Release(place));
                }
            }
            // The client's transaction would be aborted for what it has not asked for.
            (Expect::MarkerQueued, Some(error)) if error.starts_with(b"NOPERM") => {
                return Err(Trouble::Refused(error));
            }
            (Expect::MarkerInExec(number), error) => {
                let place = conduit.markers.take_place(number);
                if let Some(place) = place.filter(|_| error.is_none()) {
                    (self.report)(Event::Release(place));
                }
                reply = format!("*{}\r\n", conduit.reading.items_left).into();
            }
            (Expect::Redirected(redirect), None) => conduit.ids.redirect = Some(*redirect),
            (Expect::TrackingState, None) => conduit.ids.translate(&mut reply),
            (Expect::Select(db), None) => (self.report)(Event::Selected(db)),
            (Expect::Replaced(ours), None) => reply = ours,
            (Expect::SetName(name), None) => (self.report)(Event::Named(name)),
            (Expect::Receivers(publish), None) if is_wanted => {
                let receivers = match reply::parse_head(&reply)?.value {
                    reply::Value::Integer(count) => count.try_into().unwrap_or(0),
                    _ => 0,
                };
                reply.clear();
                (self.report)(Event::Published { publish, receivers });
            }
            _ => {}
        }
        if is_wanted && !reply.is_empty() {
            (self.report)(Event::Output(&reply));
        }
        reply.clear();
        conduit.reading.collected = reply;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::{ConduitId, Queue};
    use super::*;
    use crate::client::ClientId;

    /// What a client is sent when the upstream's `input` comes in pieces of `step` bytes.
    fn output_for(input: &[u8], step: usize) -> Result<String, Trouble> {
        let client = ClientId {
            slot: 0,
            generation: 0,
        };
        let mut conduit = Conduit::new(ConduitId { client, serial: 1 }, 0);
        let mut items = Queue::default();
        items.push(Expect::Select(3), true);
        let publish = PassedPublish {
            kind: crate::client::Kind::Channel,
            channel: b"news"[..].into(),
            pattern_changes: 0,
        };
        items.push(Expect::Receivers(publish), true);
        conduit.send(&[b"HELLO"], Expect::Setup);
        conduit.awaited.push(Expect::Reply, true);
        conduit
            .awaited
            .push(Expect::Local(b"+PONG\r\n".into()), true);
        conduit.awaited.push(Expect::Reply, false);
        conduit.awaited.push(Expect::Exec(Box::new(items)), true);

        let mut output = Vec::new();
        for piece in input.chunks(step) {
            conduit.receive(piece, 100, |event| match event {
                Event::Output(bytes) => output.extend(bytes),
                Event::Published { publish, .. } => output.extend(publish.channel),
                Event::Selected(db) => output.extend(format!("<{db}>").bytes()),
                _ => {}
            })?;
        }
        Ok(String::from_utf8(output).unwrap())
    }

    #[test]
    fn a_client_gets_its_own_replies_however_the_bytes_are_split() {
        let input = b"+hello\r\n$2\r\nab\r\n>1\r\n:7\r\n+unwanted\r\n*2\r\n+OK\r\n:99\r\n";
        let expected = "$2\r\nab\r\n+PONG\r\n>1\r\n:7\r\n*2\r\n<3>+OK\r\nnews";
        for step in 1..=input.len() {
            assert_eq!(output_for(input, step).as_deref(), Ok(expected), "{step}");
        }
        let refused = Trouble::Refused(b"NOPERM".into());
        assert_eq!(output_for(b"-NOPERM\r\n", 1), Err(refused));
    }
}
