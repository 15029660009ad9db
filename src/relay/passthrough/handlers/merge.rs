//! What it takes to make one reply out of ours and the upstream's.

use super::forward::{ask, local_reply};
use crate::client::ClientId;
use crate::resp::Argv;
use crate::resp::reply::{self, Value};
use crate::server::{Outcome, Server, Stop};

pub const CANNOT_ASK: &str = "ERR The upstream can't be asked inside this transaction";

/// Asks the upstream the client's own request, under Redis's `name` for it. If it cannot be asked,
/// or refuses, the inner error is its reason.
pub fn ask_the_same(
    server: &mut Server,
    id: ClientId,
    name: &str,
    argv: &Argv,
) -> Result<Result<Vec<u8>, Stop>, Stop> {
    let words = Vec::from_iter([name.as_bytes()].into_iter().chain(argv.from(1)));
    consult(server, id, &words)
}

/// Like [`ask_the_same`], for any request.
pub fn consult(
    server: &mut Server,
    id: ClientId,
    words: &[&[u8]],
) -> Result<Result<Vec<u8>, Stop>, Stop> {
    if server.clients[id].phase.is_executing() {
        return Ok(Err(CANNOT_ASK.into()));
    }
    match ask(server, id, words) {
        Ok(answer) => Ok(match value(&answer).error() {
            Some(error) => Err(error.to_vec().into()),
            None => Ok(answer),
        }),
        Err(Stop::Error(error)) => Ok(Err(Stop::Error(error))),
        Err(wait) => Err(wait),
    }
}

/// Runs an administrative command at both servers. `name` is Redis's for it.
pub fn run_at_both(server: &mut Server, id: ClientId, name: &str, argv: &Argv) -> Outcome {
    let theirs = ask_the_same(server, id, name, argv)?;
    let ours = local_reply(server, id, argv);
    report_both(server, id, ours, theirs)
}

/// Says OK if both servers did. If only one did, the error says which.
pub fn report_both(
    server: &mut Server,
    id: ClientId,
    ours: Result<Vec<u8>, Stop>,
    theirs: Result<Vec<u8>, Stop>,
) -> Outcome {
    let (half, cause) = match (ours, theirs) {
        (Ok(_), Ok(_)) => {
            server.clients.reply(id).ok();
            return Ok(());
        }
        (Ok(_), Err(Stop::Error(cause))) => ("the relay, but not at the upstream", cause),
        (Err(Stop::Error(cause)), Ok(_)) => ("the upstream, but not at the relay", cause),
        (Err(stop), _) | (_, Err(stop)) => return Err(stop),
    };
    let cause = cause.strip_prefix(b"ERR ").unwrap_or(&cause);
    let opening = format!("ERR Done at {half}: ");
    Err([opening.as_bytes(), cause].concat().into())
}

/// The value of a whole reply. A reply that CLIENT REPLY silenced is empty, and counts as null.
pub fn value(reply: &[u8]) -> Value<'_> {
    reply::parse(reply).map_or(Value::Null, |reply| reply.value)
}

/// The bytes of each item of an aggregate. Those of a map are keys and values in turn.
pub fn items(reply: &[u8]) -> Vec<&[u8]> {
    let Ok(head) = reply::parse_head(reply) else {
        return Vec::new();
    };
    let mut rest = &reply[head.length..];
    let next = |_| rest.split_off(..reply::parse(rest).ok()?.length);
    (0..head.value.items().len()).map_while(next).collect()
}
