//! What the names in a request mean to a relay.

use crate::client::Kind;
use crate::commands;
use crate::pubsub::{Form, PubSub, Topic};
use crate::relay::fleet::is_reserved;
pub use crate::server::kind_of;
use crate::server::{Outcome, Server};

/// The server's own announcements need no upstream, and the upstream's are not ours. Nor can a
/// message come under the name of a view, or under one that is reserved for relays.
#[inline]
pub fn is_local(server: &Server, kind: Kind, name: &[u8]) -> bool {
    let is_ours = || server.is_reserved(name) || server.pubsub.prefixes().reserve(name);
    is_reserved(name) || (kind == Kind::Channel && is_ours())
}

/// The topics whose subscribers get the messages of `name`: its own, and for a pattern that of
/// `__last__:GLOB`.
pub fn topics_fed_by<'a>(
    pubsub: &'a PubSub,
    kind: Kind,
    name: &[u8],
) -> impl Iterator<Item = &'a Topic> + use<'a> {
    let has_views = kind == Kind::Pattern && pubsub.views.patterns > 0;
    let view = has_views.then(|| [Form::Last.prefix(), name].concat());
    let view = view.and_then(|view| pubsub.topic(kind, &view));
    pubsub.topic(kind, name).into_iter().chain(view)
}

#[inline]
pub fn refuse_reserved(name: &[u8]) -> Outcome {
    match is_reserved(name) {
        true => Err("ERR Names that begin with __aecast__: are reserved for relays".into()),
        false => Ok(()),
    }
}

/// Refuses a publish that a relay cannot take, whichever way it would go up.
#[inline]
pub fn check_publish(server: &Server, kind: Kind, channel: &[u8]) -> Outcome {
    refuse_reserved(channel)?;
    commands::check_publish(server, kind, channel)
}
