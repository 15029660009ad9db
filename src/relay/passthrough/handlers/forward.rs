//! Requests on their way up a conduit, and replies of our own that have to wait behind them.

use crate::acl::Categories;
use crate::client::{ClientId, ReplyMode, Wait};
use crate::command_table::CommandId;
use crate::relay::handlers::{link_owes, suspend};
use crate::relay::passthrough::catalog::{Facts, parent_of, reads_as};
use crate::relay::passthrough::conduit::{Conduits, Expect, Multi, Patience};
use crate::relay::passthrough::markers;
use crate::relay::passthrough::opening::{LATER, STOPPING, insist, wait_until_open};
use crate::relay::passthrough::order::before_request;
use crate::relay::passthrough::state::{Passthrough, conduit_of, sender, session_of};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};
use crate::work::Work;

/// Whether the client is owed replies by its conduit.
#[inline]
pub fn owes(server: &Server, id: ClientId) -> bool {
    conduit_of(server, id).is_some_and(|conduit| conduit.awaited.is_owed())
}

/// Whether a command of the client's has run on its conduit.
pub fn is_in_use(server: &mut Server, id: ClientId) -> bool {
    let conduit = conduit_of(server, id);
    conduit.is_some_and(|conduit| conduit.is_in_use)
}

/// Lets a command go on once the client's conduit can take a request.
#[inline]
pub fn wait_until_ready(server: &mut Server, id: ClientId) -> Outcome {
    check_ready(server, id).map_err(|stop| insist(server, id, stop))?;
    if server.clients[id].is_subscribed() {
        markers::wait_until_known(server, id)?;
    }
    Ok(())
}

/// The same, but with an error if the upstream is away.
#[inline]
fn check_ready(server: &mut Server, id: ClientId) -> Outcome {
    if link_owes(server, id) {
        return Err(LATER);
    }
    if server.is_shutting_down() {
        return Err(STOPPING.into());
    }
    wait_until_open(server, id)?;
    let most_unwritten = server.config.upstream.queue_limit;
    let most_awaited = server.clients.limits.reply_backlog;
    let is_queuing = server.clients[id].phase.is_in_transaction();
    let conduit = sender(server, id);
    // The core discards a transaction by itself when it refuses the EXEC.
    if !is_queuing && !matches!(conduit.multi, Multi::Closed) {
        conduit.abandon_transaction();
    }
    if conduit.output().len() >= most_unwritten || conduit.awaited.size() >= most_awaited {
        return Err(LATER);
    }
    Ok(())
}

/// The first word of a request for the command that Redis calls `name`: as the client spelt it,
/// unless `rename-command` has given it another.
#[inline]
pub fn first_word<'a>(name: &'a str, argv: &'a Argv) -> &'a [u8] {
    if argv.is(0, name) || argv.is(0, parent_of(name)) {
        &argv[0]
    } else {
        parent_of(name).as_bytes()
    }
}

/// Sends a request up a conduit that is ready, with `name` as its first word. The client is then
/// owed the reply.
#[inline]
pub fn send(server: &mut Server, id: ClientId, name: &[u8], argv: &Argv, expect: Expect) {
    let requests = server.clients[id].traffic.commands;
    sender(server, id).drop_unused_caching(requests);
    before_request(server, id);
    let is_subscribed = server.clients[id].is_subscribed();
    if is_subscribed {
        markers::mark_request(server, id);
    }
    let is_wanted = server.clients[id].reply_mode == ReplyMode::On;
    let conduit = sender(server, id);
    conduit.is_in_use = true;
    conduit.caching.take_if(|it| it.after_requests == requests);
    let before = conduit.output().len();
    conduit.encode(name, argv.from(1));
    conduit.awaited.push(expect, is_wanted);
    let length = conduit.output().len() - before;
    if is_subscribed {
        markers::end_write_if_full(server, id);
    }
    server.note_work(Work::copying(length));
}

/// Passes a request that has a row in our own table.
pub fn pass(server: &mut Server, id: ClientId, argv: &Argv, expect: Expect) -> Outcome {
    wait_until_ready(server, id)?;
    let number = row_of(server, argv);
    let name = first_word(server.commands[number].name, argv);
    send(server, id, name, argv, expect);
    Ok(())
}

/// How long the reply to a request may take. `facts` is `None` if the catalog does not list it.
#[inline]
pub fn patience_for(facts: Option<&Facts>, argv: &Argv) -> Patience {
    let Some(Facts { categories, .. }) = facts else {
        return Patience::Unknown;
    };
    // A command that reads streams waits only if it is told to.
    let is_told_to_block = || argv.from(1).any(|word| reads_as(word, "block"));
    let may_block = categories.contains(Categories::BLOCKING)
        && (!categories.contains(Categories::STREAM) || is_told_to_block());
    if categories.contains(Categories::SCRIPTING) {
        Patience::Slow
    } else if may_block {
        Patience::Blocking
    } else {
        Patience::Prompt
    }
}

/// Has an error wait for the replies that the client's conduit [`owes`].
pub fn defer_error(server: &mut Server, id: ClientId, text: &[u8]) {
    server.stats.record_error(text);
    let ((), reply) = server.capture_reply(id, |server| _ = server.clients.reply(id).error(text));
    defer(server, id, reply);
}

pub fn defer_status(server: &mut Server, id: ClientId, text: &str) {
    if server.clients[id].reply_mode == ReplyMode::On {
        defer(server, id, format!("+{text}\r\n").into());
    }
}

/// Puts a reply of our own behind those that the client's conduit [`owes`].
fn defer(server: &mut Server, id: ClientId, reply: Vec<u8>) {
    if reply.is_empty() {
        return;
    }
    let most_awaited = server.clients.limits.reply_backlog;
    let conduit = sender(server, id);
    conduit.fence_invalidations();
    conduit.awaited.push(Expect::Local(reply), true);
    if conduit.awaited.size() >= most_awaited {
        server.clients[id].phase.park(Wait::Extension, None);
    }
}

/// Puts a question of our own to the upstream, and suspends the client's command until it can give
/// the whole reply. The client must not be owed anything. A command that has no answer of its own
/// passes the error through [`insist`].
pub fn ask(server: &mut Server, id: ClientId, words: &[&[u8]]) -> Result<Vec<u8>, Stop> {
    if let Some(answer) = session_of(server, id).answer.take() {
        // Many subscribers ask once, as they connect. They must not keep a conduit for that.
        if !is_in_use(server, id) && !std::mem::replace(&mut session_of(server, id).has_asked, true)
        {
            Conduits::of(server).close(id);
        }
        return Ok(answer);
    }
    if !conduit_of(server, id).is_some_and(|it| it.is_asking) {
        check_ready(server, id)?;
        let conduit = sender(server, id);
        // Redis does not answer a failed login while it has other replies yet to write.
        if conduit.awaited.len() > 0 {
            return Err(LATER);
        }
        conduit.is_asking = true;
        conduit.send(words, Expect::Answer);
    }
    Err(suspend(1))
}

/// The row of a request that has reached a handler.
pub fn row_of(server: &mut Server, argv: &Argv) -> CommandId {
    let row = server.commands.lookup(argv).ok();
    row.expect("it was dispatched")
}

/// Runs a request as a relay without pass-through would.
pub fn run_locally(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let number = row_of(server, argv);
    let handler = Passthrough::of(&mut server.extensions).local_handlers[number];
    handler.expect("its row was changed")(server, id, argv)
}

/// The same, giving the reply to the caller and not to the client.
pub fn local_reply(server: &mut Server, id: ClientId, argv: &Argv) -> Result<Vec<u8>, Stop> {
    let (outcome, reply) = server.capture_reply(id, |server| run_locally(server, id, argv));
    outcome.map(|()| reply)
}

/// Runs a request that no passed command can affect. It need not hold up the pipeline.
pub fn run_in_passing(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if owes(server, id) {
        let reply = local_reply(server, id, argv)?;
        defer(server, id, reply);
        Ok(())
    } else {
        run_in_turn(server, id, argv)
    }
}

/// Runs a request once the client is owed nothing.
pub fn run_in_turn(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let client = &server.clients[id];
    let has_begun = argv.resumed_at().is_some() || client.phase.is_executing();
    if server.is_owed_replies(id) && !has_begun {
        return Err(LATER);
    }
    run_locally(server, id, argv)
}
