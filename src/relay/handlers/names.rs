//! What the names in a request mean to a relay.

use crate::client::Kind;
use crate::server::Server;
pub use crate::server::kind_of;

/// The server's own announcements need no upstream, and the upstream's are not ours. Nor can a
/// message come under the name of a view.
#[inline]
pub fn is_local(server: &Server, kind: Kind, name: &[u8]) -> bool {
    kind == Kind::Channel && (server.is_reserved(name) || server.pubsub.prefixes().reserve(name))
}
