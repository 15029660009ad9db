//! What an event's token stands for.

use ae::Token;

use crate::client::ClientId;

const _: () = assert!(usize::BITS >= 64, "a token holds a slot and a generation");

#[derive(Clone, Copy)]
pub enum Source {
    Client(ClientId),
    /// Any of them: there are few, so all are tried.
    Listener,
    Signal,
    /// The program that embeds the server wants it to stop.
    Stop,
}

const LISTENER: usize = usize::MAX - 1;
const SIGNAL: usize = usize::MAX - 2;
const STOP: usize = usize::MAX - 3;

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        Token(match source {
            Source::Client(id) => (id.slot as usize) << 32 | id.generation as usize,
            Source::Listener => LISTENER,
            Source::Signal => SIGNAL,
            Source::Stop => STOP,
        })
    }
}

impl From<Token> for Source {
    fn from(Token(token): Token) -> Self {
        match token {
            LISTENER => Self::Listener,
            SIGNAL => Self::Signal,
            STOP => Self::Stop,
            _ => Self::Client(ClientId { slot: (token >> 32) as u32, generation: token as u32 }),
        }
    }
}
