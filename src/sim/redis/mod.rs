//! A model of one Redis: plain maps, one request at a time, and a log of all that it ran.
//!
//! It plays two parts. It is the upstream that the relays of a run share, and afterwards a second
//! one serves the same clients directly, to show what they should have been told.
//!
//! To teach it a command, write a function and give it a row in [`table`].

mod connection;
mod keys;
mod pause;
mod pubsub;
mod reply;
mod store;
mod table;
mod topology;

use std::collections::{BTreeSet, VecDeque};

use super::model::{Bytes, Transaction, Words};
use crate::client::Kind;
use crate::resp::reply::{Unreadable, parse};
pub use connection::{NARROW_COMMANDS, PASSWORD};
use keys::Keyspace;
pub use pause::Pause;
pub use pubsub::{PUBLISHING_SCRIPT, is_forbidden, verb_prefix};
pub use reply::Reply;
use store::Store;
pub use store::{Entry, EntryId};
use table::Command;
pub use topology::{Shape, Topology};

/// A position in [`Redis::connections`].
pub type Id = usize;
/// An error is the text of its reply.
type Outcome = Result<(), String>;

/// A place in the one order of all that Redis does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    /// A position in [`Redis::steps`].
    pub step: usize,
    /// The step's own reply is 0, and what its commands cause is counted from 1.
    pub part: usize,
}

/// A request that was admitted, and so had its place in the order.
pub struct Step {
    pub connection: Id,
    /// One command, or all those of an EXEC, even if WATCH aborted it.
    pub commands: Vec<Words>,
    /// Nothing ran: the connection closed while it was blocked in this command.
    pub gives_up: bool,
}

pub struct Message {
    pub moment: Moment,
    pub kind: Kind,
    pub channel: Bytes,
    pub payload: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Request,
    Message,
    Invalidation,
}

/// A value on its way to a connection.
pub struct Sent {
    pub reply: Reply,
    pub resp3: bool,
    pub cause: Cause,
    pub moment: Moment,
}

#[derive(Default)]
pub struct Connection {
    /// The node that it was made to, or nothing for no node in particular.
    pub host: String,
    pub name: Bytes,
    /// By [`Kind`].
    pub subscriptions: [BTreeSet<Bytes>; 3],
    /// It runs nothing more, and closes once its output is gone.
    pub is_closing: bool,
    /// What has yet to be encoded, and the encoded values that the network has yet to take.
    pub sent: Vec<Sent>,
    pub output: VecDeque<Bytes>,
    /// The command that it waits in.
    pub blocked_in: Option<Words>,
    input: Bytes,
    requests: VecDeque<Words>,
    /// What its own request has caused for it, which follows the reply.
    deferred: Vec<Sent>,
    resp3: bool,
    user: Bytes,
    db: u32,
    is_tracking: bool,
    transaction: Option<Transaction>,
    watched: BTreeSet<(u32, Bytes)>,
    has_lost_watch: bool,
}

#[derive(Default)]
pub struct Redis {
    pub topology: Topology,
    /// The hard `client-output-buffer-limit pubsub`.
    pub output_limit: Option<usize>,
    /// The relays' user lacks some channels.
    pub has_strict_acl: bool,
    pub pause: Option<Pause>,

    pub connections: Vec<Connection>,
    /// Every request that has arrived, whether it ran or not.
    pub arrivals: Vec<Words>,
    pub steps: Vec<Step>,
    pub messages: Vec<Message>,
    /// The connections that the output limit has closed.
    pub overflows: Vec<Id>,
    pub store: Store,
    keyspace: Keyspace,
    /// Whose request is running, and how far it has come.
    current: Option<Id>,
    moment: Moment,
}

impl Connection {
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions.iter().any(|names| !names.is_empty())
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }
}

/// The network's side.
impl Redis {
    pub fn accept(&mut self, host: &str) -> Id {
        self.connections.push(Connection {
            host: host.into(),
            user: b"default".into(),
            ..Connection::default()
        });
        self.connections.len() - 1
    }

    /// Runs the requests that these bytes complete.
    pub fn receive(&mut self, id: Id, bytes: &[u8]) {
        let connection = &mut self.connections[id];
        connection.input.extend_from_slice(bytes);
        loop {
            let request = match parse(&connection.input) {
                Ok(request) => request,
                Err(Unreadable::Incomplete) => break,
                Err(Unreadable::Malformed) => panic!("connection {id} breaks the protocol"),
            };
            let words = request.value.items().map(|it| it.text().unwrap().into());
            let words = Words::from_iter(words);
            connection.input.drain(..request.length);
            connection.requests.push_back(words.clone());
            self.arrivals.push(words);
        }
        self.run_waiting_requests();
    }

    fn run_waiting_requests(&mut self) {
        // One request may unblock another connection's.
        while let Some((id, words)) = self.next_request() {
            self.run(id, &words);
        }
        self.flush();
    }

    fn next_request(&mut self) -> Option<(Id, Words)> {
        let may_run = |(id, it): (Id, &Connection)| {
            !it.requests.is_empty()
                && it.blocked_in.is_none()
                && !it.is_closing
                && !self.is_held(id)
        };
        let id = self.connections.iter().enumerate().position(may_run)?;
        Some((id, self.connections[id].requests.pop_front()?))
    }

    /// Encodes what was sent, and closes the subscribers that are past the output limit.
    pub fn flush(&mut self) {
        for id in 0..self.connections.len() {
            let connection = &mut self.connections[id];
            if connection.sent.is_empty() {
                continue;
            }
            let sent = connection.sent.drain(..);
            let frames = sent.map(|sent| sent.reply.encoded(sent.resp3));
            connection.output.extend(frames);
            let backlog: usize = connection.output.iter().map(Vec::len).sum();
            if connection.is_subscribed() && self.output_limit.is_some_and(|it| backlog >= it) {
                connection.output.clear();
                self.overflows.push(id);
                self.close(id);
            }
        }
    }

    /// Takes note that nothing more will come from a connection.
    pub fn close(&mut self, id: Id) {
        let connection = &mut self.connections[id];
        connection.is_closing = true;
        connection.is_tracking = false;
        connection.subscriptions = Default::default();
        if let Some(command) = connection.blocked_in.take() {
            self.keyspace.blocked.retain(|&other| other != id);
            self.steps.push(Step {
                connection: id,
                commands: vec![command],
                gives_up: true,
            });
        }
    }
}

/// Running requests.
impl Redis {
    pub fn run(&mut self, id: Id, words: &Words) {
        self.current = Some(id);
        self.moment = Moment {
            step: self.steps.len(),
            part: 0,
        };
        match self.admit(id, words) {
            Err(error) => self.reject(id, words, error),
            Ok(command) => match &mut self.connections[id].transaction {
                Some(transaction) if !command.is_never_queued() => {
                    transaction.queued.push(words.clone());
                    self.reply(id, Reply::Status("QUEUED"));
                }
                _ => {
                    self.steps.push(Step {
                        connection: id,
                        commands: vec![words.clone()],
                        gives_up: false,
                    });
                    self.call(id, words);
                }
            },
        }
        self.current = None;
        let connection = &mut self.connections[id];
        let deferred = &mut connection.deferred;
        deferred.sort_by_key(|sent| sent.cause == Cause::Message);
        connection.sent.append(deferred);
        self.serve_blocked();
    }

    /// Whether a request would get as far as its work. For an EXEC, that is the transaction's.
    pub fn would_run(&self, id: Id, words: &Words) -> bool {
        let transaction = &self.connections[id].transaction;
        let is_sound = transaction.as_ref().is_some_and(|it| !it.spoilt);
        let command = self.admit(id, words);
        command.is_ok_and(|command| command.name != "exec" || is_sound)
    }

    /// The checks on a request, in Redis's order.
    fn admit(&self, id: Id, words: &Words) -> Result<&'static Command, String> {
        let connection = &self.connections[id];
        let command = table::find(words)?;
        connection::check_rights(connection, command.name)?;
        self.check_channels(id, command.name, words)?;
        self.check_slot(id, words)?;
        if connection.is_subscribed() && !connection.resp3 && !command.suits_a_subscriber() {
            return Err(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
                 RESET are allowed in this context",
                command.name
            ));
        }
        Ok(command)
    }

    fn reject(&mut self, id: Id, words: &Words, mut error: String) {
        let connection = &mut self.connections[id];
        if words[0].eq_ignore_ascii_case(b"exec") {
            connection.end_transaction();
            let cause = error.trim_start_matches("ERR ");
            error = format!("EXECABORT Transaction discarded because of: {cause}");
        } else if let Some(transaction) = &mut connection.transaction {
            transaction.spoilt = true;
        }
        self.reply(id, Reply::Error(error));
    }

    fn call(&mut self, id: Id, words: &Words) {
        let command = table::find(words).expect("it was admitted");
        self.moment.part += 1;
        if let Err(error) = (command.run)(self, id, words) {
            self.reply(id, Reply::Error(error));
        }
    }

    fn reply(&mut self, id: Id, reply: Reply) {
        self.send(id, reply, Cause::Request);
    }

    /// For a command to end with.
    fn answer(&mut self, id: Id, reply: Reply) -> Outcome {
        self.reply(id, reply);
        Ok(())
    }

    fn send(&mut self, id: Id, reply: Reply, cause: Cause) {
        let connection = &mut self.connections[id];
        let mut sent = Sent {
            reply,
            resp3: connection.resp3,
            cause,
            moment: self.moment,
        };
        match (self.current == Some(id), cause) {
            (true, Cause::Request) => {
                sent.moment.part = 0;
                connection.sent.push(sent);
            }
            (true, _) => connection.deferred.push(sent),
            (false, _) => connection.sent.push(sent),
        }
    }
}

fn text(word: &[u8]) -> String {
    String::from_utf8_lossy(word).into()
}
