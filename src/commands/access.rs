//! Where ACL rules meet a request: the check before every command, and the record of refusals.
//!
//! A user has one or more *selectors*, each a set of commands and channels. A request is allowed if
//! one selector allows all of it: the command, and every channel that it names.

use crate::acl::{Channels, Denial, Refusal, UserId};
use crate::client::{ClientId, Wait};
use crate::command_table::{CommandId, flag};
use crate::resp::Argv;
use crate::server::{Command, LongCheck, Outcome, Server, Stop, kind_of};
use crate::work::Work;

/// A check does this much however late it is, so that one of ordinary size is never put off.
const UNINTERRUPTED_WORK: Work = Work::SUBSCRIPTION.times(1000);

/// Refuses, counts and logs a command that the client's user may not run
/// (Redis: `ACLCheckAllPerm`).
#[inline]
pub fn check_access(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) -> Outcome {
    let user = server.clients[id].user;
    // The usual case, and all that a server without rules pays.
    if server.acl.unrestricted(user) {
        return Ok(());
    }
    let verdict = if server.commands[number].has(flag::SUBSCRIBES) {
        check_in_slices(server, id, number, argv).ok_or(Stop::Retry(Wait::Turn))?
    } else {
        let name = argv.get(1).unwrap_or_default();
        server.note_work(work_to_check(server, user, name));
        permission(server, user, number, argv)
    };
    let Err(denial) = verdict else {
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
        // As in Redis, the reply does not say which channel. ACL LOG does.
        Denial::Channel(_) => "NOPERM No permissions to access a channel".into(),
    })
}

/// The verdict of [`permission`] on a command that may name any number of channels. `None` if the
/// deadline came first: the next call goes on from there.
fn check_in_slices(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    argv: &Argv,
) -> Option<Result<(), Denial>> {
    let command = server.commands[number];
    let user = server.clients[id].user;
    let earlier = server.reviews.long_checks.remove(&id);
    let mut check = earlier.unwrap_or(LongCheck {
        selector: 0,
        channel: 0,
        denial: Denial::Command,
    });
    let mut done = Work::NONE;
    loop {
        // Each selector in turn is tried on each name, until one has passed them all.
        let user = server.acl.user(user);
        let Some(selector) = user.and_then(|it| it.all_selectors().nth(check.selector)) else {
            return Some(Err(check.denial));
        };
        let Some(name) = argv.get(1 + check.channel) else {
            return Some(Ok(()));
        };
        let name = judged_name(server, command, name);
        let channels = channels_of(command, std::iter::once(name));
        match selector.check(number, argv.get(1), channels) {
            Ok(()) => check.channel += 1,
            Err(denial) => {
                // The error is that of the selector which got furthest.
                if denial != Denial::Command {
                    check.denial = check.denial.max(Denial::Channel(check.channel));
                }
                check.selector += 1;
                check.channel = 0;
            }
        }
        let work = selector.work_to_check(name);
        done += work;
        if server.charge(work) && done >= UNINTERRUPTED_WORK {
            server.reviews.long_checks.insert(id, check);
            return None;
        }
    }
}

/// The most that the check of one channel can cost `user`.
pub fn work_to_check(server: &Server, user: UserId, name: &[u8]) -> Work {
    let user = server.acl.user(user);
    user.map_or(Work::NONE, |user| user.work_to_check(name))
}

/// A subscription to a view is judged by the real channel, whose messages it would get.
#[inline]
fn judged_name<'a>(server: &Server, command: &Command, name: &'a [u8]) -> &'a [u8] {
    if command.has(flag::SUBSCRIBES) {
        server.pubsub.real_name(kind_of(command), name)
    } else {
        name
    }
}

/// What a command's `names` are to the rules. Leaving a channel needs no right to it.
fn channels_of<I>(command: &Command, names: I) -> Channels<I> {
    if !command.has(flag::PUBLISHES | flag::SUBSCRIBES) {
        Channels::None
    } else if command.has(flag::PATTERNS) {
        Channels::Patterns(names)
    } else {
        Channels::Names(names)
    }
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
    // A publish names one channel, and then comes its message.
    let names = argv.from(1).take(if command.has(flag::PUBLISHES) {
        1
    } else {
        usize::MAX
    });
    let names = names.map(|name| judged_name(server, command, name));
    let channels = channels_of(command, names);
    server.acl.check(user, number, argv.get(1), channels)
}

/// Counts a refusal for INFO, and adds it to ACL LOG.
pub fn record_denial(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    argv: &Argv,
    denial: Denial,
) {
    let command = server.commands[number];
    let (counter, reason, object) = match denial {
        Denial::Command => (
            &mut server.stats.acl_denied_command,
            "command",
            command.name.as_bytes(),
        ),
        Denial::Channel(index) => {
            let channel = judged_name(server, command, &argv[1 + index]);
            (&mut server.stats.acl_denied_channel, "channel", channel)
        }
    };
    *counter += 1;
    let user = server.acl.name(server.clients[id].user).to_vec();
    log_refusal(server, id, reason, object, &user);
}

/// Adds to ACL LOG (Redis: `addACLLogEntry`). `object` is the command or the channel that was refused.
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
