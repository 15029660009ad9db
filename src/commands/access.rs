//! Where ACL rules meet a request: the check before every command, the record of refusals, and
//! the closing of clients that lose access.
//!
//! Invariant: an open client's user may hold all its subscriptions. So a delivery checks nothing.

use crate::acl::{Channels, Denial, Refusal, UserId};
use crate::client::{Client, ClientId, Kind};
use crate::command_table::{CommandId, flag};
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// Refuses, counts and logs a command that the client's user may not run.
#[inline]
pub fn check_access(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) -> Outcome {
    let user = server.clients[id].user;
    if server.acl.unrestricted(user) {
        return Ok(());
    }
    let Err(denial) = permission(server, user, number, argv) else {
        return Ok(());
    };
    record_denial(server, id, number, argv, denial);
    let name = server.acl.name(user);
    let command = server.commands[number].name.as_bytes();
    Err(match denial {
        Denial::Command => [
            b"NOPERM User ",
            name,
            b" has no permissions to run the '",
            command,
            b"' command",
        ]
        .concat()
        .into(),
        Denial::Channel(_) => "NOPERM No permissions to access a channel".into(),
    })
}

/// Whether `user` may make this request. A refused channel is `argv[1 + index]`.
pub fn permission(
    server: &Server,
    user: UserId,
    number: CommandId,
    argv: &Argv,
) -> Result<(), Denial> {
    let command = server.commands[number];
    if command.has(flag::NO_AUTH) {
        return Ok(());
    }
    let names = argv.from(1).take(if command.has(flag::PUBLISHES) {
        1
    } else {
        usize::MAX
    });
    let channels = if command.has(flag::PATTERNS) {
        Channels::Patterns(names)
    } else if command.has(flag::PUBLISHES | flag::SUBSCRIBES) {
        Channels::Names(names)
    } else {
        Channels::None
    };
    server.acl.check(user, number, argv.get(1), channels)
}

pub fn record_denial(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    argv: &Argv,
    denial: Denial,
) {
    let (counter, reason, object) = match denial {
        Denial::Command => (
            &mut server.stats.acl_denied_command,
            "command",
            server.commands[number].name.as_bytes(),
        ),
        Denial::Channel(index) => (
            &mut server.stats.acl_denied_channel,
            "channel",
            &argv[1 + index],
        ),
    };
    *counter += 1;
    let user = server.acl.name(server.clients[id].user).to_vec();
    log_refusal(server, id, reason, object, &user);
}

/// Adds to ACL LOG.
pub fn log_refusal(
    server: &mut Server,
    id: ClientId,
    reason: &'static str,
    object: &[u8],
    user: &[u8],
) {
    let refusal = Refusal::new(
        reason,
        server.clients[id].phase.is_in_transaction(),
        object,
        user,
    );
    let client = server.describe_client(id);
    let now_ms = server.host.unix_time().as_millis() as u64;
    server.acl.log.record(
        refusal,
        client.into_bytes(),
        now_ms,
        server.config.acllog_max_len,
    );
}

/// Closes the clients of the `changed` users that may not go on as they are
/// (Redis: `ACLKillPubsubClientsIfNeeded`).
pub fn close_revoked(server: &mut Server, changed: impl Fn(UserId) -> bool) {
    for id in server
        .clients
        .select(|client| changed(client.user) && is_revoked(server, client))
    {
        server.kill(id);
    }
}

/// Whether a client's user is gone, or may not have one of the client's subscriptions.
pub fn is_revoked(server: &Server, client: &Client) -> bool {
    let Some(user) = server.acl.user(client.user) else {
        return true;
    };
    let may_keep =
        |kind| user.may_hold(server.pubsub.names_of(client, kind), kind == Kind::Pattern);
    let may_finish = unfinished_subscribe(server, client)
        .is_none_or(|(names, are_patterns)| user.may_hold(names, are_patterns));
    !(may_finish && Kind::ALL.into_iter().all(may_keep))
}

/// The names that a suspended SUBSCRIBE has yet to add, and whether they are patterns. They were
/// checked when it began, and will not be again.
fn unfinished_subscribe<'a>(
    server: &Server,
    client: &'a Client,
) -> Option<(impl Iterator<Item = &'a [u8]> + use<'a>, bool)> {
    let unfinished = client.phase.unfinished()?;
    let query = client.query.as_ref()?;
    let command = server.commands[unfinished.command];
    let argv = query.parser.argv(query.pending());
    let names = argv.from(unfinished.next_argument);
    command
        .has(flag::SUBSCRIBES)
        .then_some((names, command.has(flag::PATTERNS)))
}
