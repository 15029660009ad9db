//! What makes several relays one server. They share nothing but their upstream.

pub mod counts;
mod groups;
pub mod history;
mod views;

/// How the names begin that relays use among themselves at the upstream.
const PREFIX: &[u8] = b"__aecast__:";

/// A relay's clients can neither publish on such a channel, nor hear it, nor see it listed.
#[inline]
pub fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(PREFIX)
}
