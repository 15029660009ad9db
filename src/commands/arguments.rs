//! Reading arguments, and the errors that many commands share.
//!
//! An argument is bytes, and only its command knows whether they are a number, a keyword or a name.
//! The errors are Redis's to the letter, because libraries tell them apart by their text.

use crate::client::ClientId;
use crate::config::Access;
use crate::resp::{Argv, parse_integer};
use crate::server::{Server, Stop};
use crate::stringmatch::{LONGEST_WILD_PATTERN, is_too_long};

pub const SYNTAX_ERROR: &str = "ERR syntax error";
pub const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";

/// An argument as a number (Redis: `getLongLongFromObjectOrReply`). Only the plain spelling counts,
/// so `+1` and `01` are errors.
pub fn integer(argument: &[u8]) -> Result<i64, Stop> {
    integer_or(argument, NOT_AN_INTEGER)
}

/// The same, with the command's own error for an argument that is no number.
pub fn integer_or(argument: &[u8], otherwise: &'static str) -> Result<i64, Stop> {
    parse_integer(argument).ok_or(otherwise.into())
}

/// An integer of at least `least`, or else the error `otherwise`.
pub fn integer_from(argument: &[u8], least: i64, otherwise: &'static str) -> Result<i64, Stop> {
    parse_integer(argument)
        .filter(|&value| value >= least)
        .ok_or(otherwise.into())
}

/// The one of `keywords`, which are in lower case, that `argument` spells in any case.
pub fn keyword(argument: &[u8], keywords: &[&'static str]) -> Option<&'static str> {
    let is_spelt = |keyword: &&str| argument.eq_ignore_ascii_case(keyword.as_bytes());
    keywords.iter().copied().find(is_spelt)
}

/// A client's text as Redis repeats it in an error: cut at a NUL, and at `most` bytes.
pub fn shown(text: &[u8], most: usize) -> &[u8] {
    let text = &text[..text.len().min(most)];
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// An error that repeats a client's text between two constant parts.
pub fn error_about(before: &str, text: &[u8], after: &str) -> Stop {
    [before.as_bytes(), shown(text, 64 * 1024), after.as_bytes()]
        .concat()
        .into()
}

/// Redis: `addReplyErrorArity`.
#[cold]
pub fn wrong_arity(command: &str) -> Stop {
    format!("ERR wrong number of arguments for '{command}' command").into()
}

/// For a subcommand whose arguments passed the arity check but do not fit
/// (Redis: `addReplySubcommandSyntaxError`).
pub fn subcommand_syntax_error(argv: &Argv) -> Stop {
    let after = format!(
        "'. Try {} HELP.",
        argv[0].to_ascii_uppercase().escape_ascii()
    );
    error_about(
        "ERR unknown subcommand or wrong number of arguments for '",
        &argv[1],
        &after,
    )
}

/// Whether an `enable-*` setting lets this client through.
pub fn is_allowed(server: &Server, id: ClientId, access: Access) -> bool {
    match access {
        Access::No => false,
        Access::Yes => true,
        Access::Local => server.clients[id].peer.remote.is_local(),
    }
}

/// Refuses a glob that could take seconds to match.
pub fn check_pattern(pattern: &[u8]) -> Result<(), Stop> {
    if is_too_long(pattern) {
        let text =
            format!("ERR A pattern with ? or [ cannot be longer than {LONGEST_WILD_PATTERN} bytes");
        return Err(text.into());
    }
    Ok(())
}
