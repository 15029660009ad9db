//! COMMAND: our own rows, and the upstream's for the commands that are passed.
//!
//! If the upstream cannot be asked, or refuses, the reply has only ours.

use super::forward::{local_reply, pass, run_locally};
use super::merge::{ask_the_same, consult, items, value};
use crate::client::ClientId;
use crate::relay::passthrough::catalog::{Entry, parent_of};
use crate::relay::passthrough::conduit::Expect;
use crate::relay::passthrough::state::Passthrough;
use crate::resp::Argv;
use crate::resp::reply::Value;
use crate::server::{Outcome, Server};

/// Whether a command or subcommand is passed under the name that the upstream has for it.
fn is_passed(server: &mut Server, name: &[u8]) -> bool {
    let parent = name.split(|&byte| byte == b'|').next().unwrap_or_default();
    match Passthrough::of(&mut server.extensions)
        .catalog
        .named(parent)
    {
        Entry::Listed(facts) => parent.eq_ignore_ascii_case(parent_of(facts.name).as_bytes()),
        Entry::Unlisted => true,
        Entry::Withheld => false,
    }
}

/// The name in an item that is a name, or a row that begins with one.
fn name_in(item: &[u8]) -> &[u8] {
    let value = value(item);
    value
        .text()
        .or(value.items().next_text())
        .unwrap_or_default()
}

/// `COMMAND`, `COMMAND INFO [command...]`, `COMMAND LIST [FILTERBY ...]`.
pub fn rows(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let theirs = ask_the_same(server, id, "COMMAND", argv)?.unwrap_or_default();
    let ours = local_reply(server, id, argv)?;
    let mut merged = items(&ours);
    let has_place_for_each = argv.is(1, "info") && argv.len() > 2;
    for (at, row) in items(&theirs).into_iter().enumerate() {
        if value(row) == Value::Null || !is_passed(server, name_in(row)) {
            continue;
        }
        match merged.get_mut(at).filter(|_| has_place_for_each) {
            Some(place) => *place = row,
            None => merged.push(row),
        }
    }
    let mut reply = server.clients.reply(id);
    reply.array(merged.len());
    merged
        .into_iter()
        .fold(&mut reply, |reply, row| reply.raw(row));
    Ok(())
}

/// `COMMAND DOCS [command...]`.
pub fn docs(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let theirs = ask_the_same(server, id, "COMMAND", argv)?.unwrap_or_default();
    let ours = local_reply(server, id, argv)?;
    let mut merged = items(&ours);
    for pair in items(&theirs).chunks_exact(2) {
        if is_passed(server, name_in(pair[0])) {
            merged.extend(pair);
        }
    }
    let mut reply = server.clients.reply(id);
    reply.map(merged.len() / 2);
    merged
        .into_iter()
        .fold(&mut reply, |reply, item| reply.raw(item));
    Ok(())
}

/// `COMMAND COUNT`.
pub fn count(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let theirs = consult(server, id, &[b"COMMAND"])?.unwrap_or_default();
    let mut passed = items(&theirs);
    passed.retain(|row| is_passed(server, name_in(row)));
    let count = server.commands.listed().count() + passed.len();
    server.clients.reply(id).count(count);
    Ok(())
}

/// `COMMAND GETKEYS command [argument...]`.
pub fn getkeys(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_theirs = is_passed(server, &argv[2]) || argv.is(2, "watch");
    if is_theirs && !server.clients[id].phase.is_executing() {
        pass(server, id, argv, Expect::Reply)
    } else {
        run_locally(server, id, argv)
    }
}
