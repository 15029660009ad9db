//! The fast lane for a pipeline that repeats a passed command.
//!
//! The first request has gone the plain way. If its checks looked only at its name and its count of
//! arguments, more of the same would pass them too, and go up as the bytes that they came in.

use super::publish::may_echo;
use crate::acl::Categories;
use crate::client::{ClientId, ReplyMode};
use crate::relay::passthrough::catalog::Facts;
use crate::relay::passthrough::state::sender;
use crate::resp::Argv;
use crate::server::Server;
use crate::work::Work;

/// Whether requests like this one, which has just been passed, need no look at their arguments.
#[inline]
pub fn may_repeat(server: &Server, id: ClientId, facts: &Facts, argv: &Argv) -> bool {
    let client = &server.clients[id];
    let user = server.acl.user(client.user);
    // A subcommand and a renamed command both fail this.
    argv.is(0, facts.name)
        && !facts.has_subcommands()
        && !facts.categories.contains(Categories::BLOCKING)
        && user.is_some_and(|user| user.root().allows_all_data())
        // Each request of a subscriber has its own place among the messages.
        && !client.is_subscribed()
        && !may_echo(server, facts)
        && client.reply_mode == ReplyMode::On
        && !client.phase.is_in_transaction()
        && server.monitors.is_empty()
}

/// Sends `count` such requests, unless the conduit is full.
pub fn pass_batch(server: &mut Server, id: ClientId, requests: &[u8], count: usize) -> bool {
    let most_unwritten = server.config.upstream.queue_limit;
    let conduit = sender(server, id);
    if conduit.output().len() >= most_unwritten {
        return false;
    }
    conduit.append(requests);
    conduit.awaited.repeat_last(count);
    server.stats.commands_processed += count as u64;
    server.note_work(Work::copying(requests.len()));
    true
}
