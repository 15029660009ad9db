//! What the names in a request mean to a relay.

use crate::client::Kind;
use crate::command_table::flag::{PATTERNS, SHARDED};
use crate::server::{Command, Server};

/// The kind of topic that a command publishes on or subscribes to.
pub fn kind_of(command: &Command) -> Kind {
    if command.has(SHARDED) {
        Kind::Shard
    } else if command.has(PATTERNS) {
        Kind::Pattern
    } else {
        Kind::Channel
    }
}

/// The server's own announcements need no upstream, and the upstream's are not ours.
#[inline]
pub fn is_local(server: &Server, kind: Kind, name: &[u8]) -> bool {
    kind == Kind::Channel && server.is_reserved(name)
}
