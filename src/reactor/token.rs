//! What an event's token stands for.

use ae::Token;

use crate::client::ClientId;
use crate::relay::LinkId;

const _: () = assert!(usize::BITS >= 64, "a token holds a slot and a generation");

#[derive(Clone, Copy)]
pub enum Source {
    Client(ClientId),
    /// A relay's link, or the lookup of its host's name.
    Link(LinkId),
    /// The connection to the upstream of the client in this slot.
    Conduit(u32),
    /// Any of them: there are few, so all are tried.
    Listener,
    /// Any listener or connection of `metrics-port`.
    Http,
    Signal,
    /// The program that embeds the server wants it to stop.
    Stop,
}

const LISTENER: usize = usize::MAX - 1;
const SIGNAL: usize = usize::MAX - 2;
const STOP: usize = usize::MAX - 3;
const HTTP: usize = usize::MAX - 4;
/// In the place of a slot, of which there are never so many.
const LINK: usize = u32::MAX as usize - 1;
const CONDUIT: usize = u32::MAX as usize - 2;

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        Token(match source {
            Source::Client(id) => (id.slot as usize) << 32 | id.generation as usize,
            Source::Link(id) => LINK << 32 | id as usize,
            Source::Conduit(slot) => CONDUIT << 32 | slot as usize,
            Source::Listener => LISTENER,
            Source::Http => HTTP,
            Source::Signal => SIGNAL,
            Source::Stop => STOP,
        })
    }
}

impl From<Token> for Source {
    fn from(Token(token): Token) -> Self {
        match token {
            LISTENER => Self::Listener,
            HTTP => Self::Http,
            SIGNAL => Self::Signal,
            STOP => Self::Stop,
            _ if token >> 32 == LINK => Self::Link(token as LinkId),
            _ if token >> 32 == CONDUIT => Self::Conduit(token as u32),
            _ => Self::Client(ClientId {
                slot: (token >> 32) as u32,
                generation: token as u32,
            }),
        }
    }
}
