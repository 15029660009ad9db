//! CONFIG GET and CONFIG SET. A setting that has an effect here is ours, and any other is about
//! data, and so the upstream's.

use super::forward::{local_reply, pass, run_locally};
use super::merge::{ask_the_same, items, value};
use crate::client::ClientId;
use crate::config::has_effect;
use crate::relay::passthrough::conduit::Expect;
use crate::relay::passthrough::opening::insist;
use crate::resp::Argv;
use crate::server::{Outcome, Server};

const MIXED: &str = "ERR CONFIG SET can't change the relay's settings and the upstream's at once";

/// Whether these are all exact names of the upstream's settings.
pub fn is_all_data<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> bool {
    names.all(|name| !has_effect(name) && !name.iter().any(|byte| b"*?[".contains(byte)))
}

/// `CONFIG GET parameter...`.
pub fn get(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.from(2).all(has_effect) {
        return run_locally(server, id, argv);
    }
    let theirs = ask_the_same(server, id, "CONFIG", argv)?;
    let ours = local_reply(server, id, argv)?;
    let mut found = pairs(&ours, true);
    let theirs = match theirs {
        Err(reason) if found.is_empty() => return Err(insist(server, id, reason)),
        theirs => theirs.unwrap_or_default(),
    };
    found.extend(pairs(&theirs, false));
    let mut reply = server.clients.reply(id);
    reply.map(found.len() / 2);
    found
        .into_iter()
        .fold(&mut reply, |reply, item| reply.raw(item));
    Ok(())
}

/// Names and values in turn, of the settings that have an effect here or of the others.
fn pairs(reply: &[u8], with_effect: bool) -> Vec<&[u8]> {
    let is_kept = |pair: &&[&[u8]]| value(pair[0]).text().is_some_and(has_effect) == with_effect;
    let items = items(reply);
    items
        .chunks_exact(2)
        .filter(is_kept)
        .flatten()
        .copied()
        .collect()
}

/// `CONFIG SET parameter value...`.
pub fn set(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let mut names = argv.from(2).step_by(2);
    let is_executing = server.clients[id].phase.is_executing();
    if argv.len() % 2 == 1 || names.clone().all(has_effect) {
        run_locally(server, id, argv)
    } else if is_executing || names.any(has_effect) {
        Err(MIXED.into())
    } else {
        pass(server, id, argv, Expect::Reply)
    }
}
