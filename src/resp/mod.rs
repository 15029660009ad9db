//! RESP, Redis's wire protocol: requests in, values out, and another server's replies in.

mod argv;
pub mod buffer;
mod encode;
mod integer;
mod parser;
mod repeat;
pub mod reply;
#[cfg(test)]
mod reply_tests;

pub use argv::{Argv, OwnedArgv};
pub use encode::{Protocol, push_bulk, push_header};
pub use integer::parse_integer;
pub use parser::{Limits, Parsed, Parser};
pub use repeat::{ANY_WORDS, Repeat, scalar_length};
