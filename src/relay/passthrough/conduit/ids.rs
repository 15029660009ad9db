//! A client has one id at the relay, and its conduit another at the upstream. Clients see only ours.

use crate::resp::reply::{self, Value};

/// What a conduit needs for the commands that name another client.
#[derive(Default)]
pub struct Ids {
    /// Its own at the upstream, once a reply to HELLO has told it.
    pub upstream: Option<i64>,
    /// Those of the client that its invalidations go to.
    pub redirect: Option<Redirect>,
    /// Some client's invalidations have been redirected to it.
    pub is_target: bool,
}

#[derive(Clone, Copy)]
pub struct Redirect {
    pub ours: u64,
    pub upstream: i64,
}

impl Ids {
    /// Looks for the conduit's id in a reply that may be to HELLO.
    pub(super) fn learn(&mut self, reply: &[u8]) {
        let Ok(reply) = reply::parse(reply) else {
            return;
        };
        let mut items = reply.value.items();
        items.find(|&item| item == Value::Text(b"id"));
        if let Some(Value::Integer(id)) = items.next() {
            self.upstream = Some(id);
        }
    }

    /// Whether a push has to be looked at as a whole.
    pub(super) fn concern_pushes(&self) -> bool {
        self.is_target || self.redirect.is_some()
    }

    /// Puts our id for the target in the place of the upstream's, in a value whose first integer it is.
    pub(super) fn translate(&self, value: &mut Vec<u8>) {
        let Some(Redirect { ours, upstream }) = self.redirect else {
            return;
        };
        let theirs = format!(":{upstream}\r\n");
        if let Some(at) = memchr::memmem::find(value, theirs.as_bytes()) {
            value.splice(at..at + theirs.len(), format!(":{ours}\r\n").bytes());
        }
    }
}
