//! SLOWLOG, with the entries of both servers: a passed command is slow at the upstream.

use std::cmp::Reverse;

use super::forward::local_reply;
use super::merge::{ask_the_same, items, value};
use crate::client::ClientId;
use crate::resp::reply::Value;
use crate::resp::{Argv, parse_integer};
use crate::server::{Outcome, Server};

const DEFAULT_COUNT: i64 = 10;

/// `SLOWLOG GET [count]`, newest first.
pub fn get(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let theirs = ask_the_same(server, id, "SLOWLOG", argv)?.unwrap_or_default();
    let ours = local_reply(server, id, argv)?;
    let mut entries = [items(&theirs), items(&ours)].concat();
    let unix_seconds = |entry| integer(value(entry).items().nth(1));
    entries.sort_by_key(|&entry| Reverse(unix_seconds(entry)));
    let count = argv.get(2).and_then(parse_integer).unwrap_or(DEFAULT_COUNT);
    entries.truncate(count.try_into().unwrap_or(usize::MAX));
    let mut reply = server.clients.reply(id);
    reply.array(entries.len()).raw(&entries.concat());
    Ok(())
}

/// `SLOWLOG LEN`.
pub fn len(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let theirs = ask_the_same(server, id, "SLOWLOG", argv)?.unwrap_or_default();
    let ours = server.slowlog.entries.len() as i64;
    let sum = integer(Some(value(&theirs))).saturating_add(ours);
    server.clients.reply(id).integer(sum);
    Ok(())
}

fn integer(value: Option<Value>) -> i64 {
    match value {
        Some(Value::Integer(integer)) => integer,
        _ => 0,
    }
}
