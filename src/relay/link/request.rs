//! What the relay remembers of a request until its reply comes.

use super::limits::Limit;
use crate::client::Kind;
use crate::config::Retention;
use crate::name::Name;
use crate::relay::event::{Tag, Ticket};
use crate::time::Nanos;

/// A topic that may have lost its entry by the time that this is read.
pub struct TopicName {
    pub kind: Kind,
    pub name: Name,
}

/// The request that a reply will answer.
pub enum Expect {
    /// One whose answer does not matter, such as a heartbeat.
    Anything,
    /// A PING that shows that all before it has come down.
    Fence,
    /// The publish of this number, which shows that the upstream is not paused.
    Canary(u64),
    Question(Question),
    Change(Change),
    Publish(Forward),
    /// One call of the script that keeps publishes, for several channels.
    Kept(Vec<Forward>),
    Multi,
    /// A publish inside a transaction.
    Queued(Forward),
    Exec,
    /// A request of the relay's own, whose reply is handed on as it is.
    Tagged(Tag),
    Counting(Counting),
}

/// Ties an answer about counts to its question. Only who hears the question can know it, so a script
/// that a client runs at the upstream cannot make an answer up.
pub type Nonce = [u8; 8];

/// A request on a side link, for the counts of subscribers.
#[derive(Clone, Copy)]
pub enum Counting {
    /// The requests that join the other relays, and the last of them.
    Joining,
    Joined,
    /// A question to the other relays, and an answer to one of them.
    Question(Nonce),
    Answer,
    /// PUBSUB NUMSUB.
    Subscribers(Nonce),
    /// The header of the reply to PUBSUB CHANNELS, and then one of the names that are `left`.
    Channels(Nonce),
    Channel {
        nonce: Nonce,
        left: usize,
    },
}

impl Counting {
    /// Whether this relay's own clients wait for the reply.
    pub fn is_for_survey(self) -> bool {
        !matches!(self, Self::Joining | Self::Joined | Self::Answer)
    }
}

/// A request that finds out who is at the other end, or where the masters are.
pub enum Question {
    Greeting,
    /// An AUTH with a new login.
    Login,
    Limit(Limit),
    /// A later HELLO, which tells whether the server is a master.
    Role,
    /// The Cluster's slot map, to be used.
    Slots,
    /// The same from the main link's node, which shows whether it is still in a Cluster.
    OwnSlots,
    /// The nodes that another master knows.
    Members,
    /// The master that a Sentinel knows.
    Master,
    /// What kind of server it is.
    Info,
    IsAecast,
    /// A request of a pause probe, any answer to which will do.
    IsRunning,
    /// That probe's HELLO, and its MULTI.
    ProbeLogin,
    Multi,
    Trial(Trial),
}

/// The ways in which a pause probe tries a publish that nobody hears. All but the first really run.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    /// In a transaction that is then given up.
    Queued,
    /// On a shard channel, which no pattern matches, of a name that a rule such as `&app:*` allows.
    LongerName,
    /// For a user or a server without shard channels.
    OwnChannel,
    /// For a user with only exact names: it asks whether the shard channel of the same name has
    /// subscribers, and publishes there if not.
    Listeners,
    SameName,
}

/// A request that changes what the link is subscribed to.
pub enum Change {
    Subscribe {
        topic: TopicName,
        serial: u64,
    },
    Unsubscribe(TopicName),
    /// A HELLO that marks where the answer to an SUNSUBSCRIBE has ended.
    Barrier(TopicName),
}

/// The transaction whose replies are arriving.
#[derive(Default)]
pub struct Transaction {
    pub queued: Vec<Forward>,
    /// The first error, which says more than the EXECABORT that follows.
    pub refusal: Option<Box<[u8]>>,
}

/// A publish that has no answer yet, or several in a row that differ only in their payloads.
pub struct Forward {
    /// That of the first.
    pub ticket: Ticket,
    pub count: usize,
    pub kind: Kind,
    pub channel: Name,
    pub payload_bytes: usize,
    /// The upstream keeps them by this rule. They are one call of a script, with one reply.
    pub rule: Option<Retention>,
    /// Only for a link to one of a Cluster's masters.
    pub spare: Option<Box<Spare>>,
}

impl Forward {
    /// Takes the first `count` publishes, which are not all of them.
    pub fn split_off(&mut self, count: usize) -> Self {
        let ticket = self.ticket;
        self.ticket.number += count as u64;
        self.count -= count;
        Self {
            ticket,
            count,
            channel: self.channel.as_ref().into(),
            spare: None,
            ..*self
        }
    }
}

/// What it takes to send a publish again.
pub struct Spare {
    pub payloads: Vec<Box<[u8]>>,
    pub in_transaction: bool,
    pub redirections: u8,
    pub not_before: Nanos,
}
