//! Where ACL rules meet a request: the check before every command, and the record of refusals.

use crate::acl::{Channels, Denial, Refusal, UserId};
use crate::client::ClientId;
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
    let Err(denial) = permission(server, user, number, argv) else { return Ok(()) };
    record_denial(server, id, number, argv, denial);
    let (name, command) = (server.acl.name(user), server.commands[number].name.as_bytes());
    Err(match denial {
        Denial::Command => {
            [b"NOPERM User ", name, b" has no permissions to run the '", command, b"' command"]
                .concat()
                .into()
        }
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
    let names = argv.from(1).take(if command.has(flag::PUBLISHES) { 1 } else { usize::MAX });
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
        Denial::Channel(index) => {
            (&mut server.stats.acl_denied_channel, "channel", &argv[1 + index])
        }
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
    let refusal = Refusal::new(reason, server.clients[id].transaction.is_some(), object, user);
    let (client, now_ms) = (server.describe_client(id), server.host.unix_time().as_millis() as u64);
    server.acl.log.record(refusal, client.into_bytes(), now_ms, server.config.acllog_max_len);
}
