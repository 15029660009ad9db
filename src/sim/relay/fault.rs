//! The ways in which a relay can be worse than the Redis behind it.

use crate::client::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A reply or an invalidation is not the one that Redis would have sent.
    WrongBytes,
    /// A client got an error where Redis would have made it wait, or closed it.
    ErrorReply,
    /// A request did not run, though it was answered or its client only left behind it.
    DroppedRequest,
    /// A request ran twice, or although it was refused.
    PhantomRequest,
    /// A client's requests took effect in another order, or a transaction was split.
    ReorderedRequests,

    ReorderedMessages,
    /// A subscription lacks a message at its start or in its middle.
    Gap,
    /// A subscription lacks a message that was published before it ended.
    LostToUnsubscribe,
    /// A subscription got a message from before it began, or after it ended.
    StrayMessage,
    /// A subscription began or ended between two messages of one transaction.
    SplitTransaction,
    /// A message came before a reply that Redis sent first.
    OvertakenReply,
    /// A message or a reply came before an invalidation that Redis sent first.
    OvertakenInvalidation,
    /// A client's own message came behind the reply to a later request.
    LateEcho,
    /// A message came behind the reply to a request that was made after its publish was over.
    LateMessage,

    /// PUBSUB is not what one Redis could have said, or PUBLISH says 0 of a message that somebody got.
    WrongCount,

    /// A client still waits when all is well again.
    Hang,
    /// A client was closed, or a link given up, though no harm had come to it.
    NeedlessCut,
    /// The upstream cut a link for what the relay's own clients had published.
    LinkOverflow,
    /// The relay holds bytes that neither `maxmemory-clients` nor INFO counts.
    UncountedBytes,
}

/// What has been done to one relay, or happened upstream, that may cost its clients something.
#[derive(Clone, Copy, Default)]
pub struct Harm {
    /// It may have lost any connection.
    pub links: bool,
    /// A Cluster's slots have moved.
    pub slots: bool,
    /// How many of its conduits were broken or refused.
    pub conduits: usize,
}

impl Harm {
    pub fn may_cost(self, kind: Kind) -> bool {
        self.links || (self.slots && kind == Kind::Shard)
    }

    pub fn is_any(self) -> bool {
        self.links || self.slots || self.conduits > 0
    }
}

/// The faults of one run, each with what showed it.
#[derive(Default)]
pub struct Findings(pub Vec<(Fault, String)>);

impl Findings {
    pub fn add(&mut self, fault: Fault, evidence: String) {
        self.0.push((fault, evidence));
    }
}

/// Bytes for a person to read, without their padding.
pub fn show(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace(['~', '^'], "");
    text.replace("\r\n", " ")
}
