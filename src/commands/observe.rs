//! What follows a command: its statistics, the slow log and MONITOR.
//!
//! In Redis this is the second half of `call`. Two of these show a request to others, so its
//! passwords are taken out first.

use std::io::Write;

use crate::client::{Address, ClientId};
use crate::command_table::{CommandId, flag};
use crate::config::is_secret;
use crate::output::Bin;
use crate::resp::Argv;
use crate::server::Server;
use crate::split_args::push_quoted;
use crate::time::{MICROSECOND, MILLISECOND, Nanos};

/// A monitor is shown this much of a command. Quoting more would hold up everyone else.
const MONITORED_BYTES: usize = 4 << 20;

/// Times the call that just ended, together with the streak of quick ones before it.
pub fn record_call(
    server: &mut Server,
    id: ClientId,
    number: CommandId,
    argv: &Argv,
    started: Nanos,
) {
    let calls = server.take_streak() + 1;
    server.read_clock();
    let command = server.commands[number];
    let time = server.now() - started;
    server
        .stats
        .record_calls(number, calls, time, server.config.latency_tracking);

    let microseconds = time / MICROSECOND;
    let milliseconds = time / MILLISECOND;
    // A negative setting turns the slow log off, and zero logs every command.
    let threshold = u64::try_from(server.config.slowlog_log_slower_than);
    if threshold.is_ok_and(|least| microseconds >= least) && !command.has(flag::SKIP_SLOWLOG) {
        let client = &server.clients[id];
        let unix_seconds = server.host.unix_time().as_secs();
        server.slowlog.push(
            client,
            redacted(command.name, argv),
            unix_seconds,
            microseconds,
        );
        server
            .slowlog
            .entries
            .truncate(server.config.slowlog_max_len);
    }
    // Here it is zero that means off.
    if (1..=milliseconds).contains(&server.config.latency_monitor_threshold) {
        let event = if command.has(flag::FAST) {
            "fast-command"
        } else {
            "command"
        };
        server
            .latency
            .record(event, server.host.unix_time().as_secs(), milliseconds);
    }
}

/// Shows a command that has run to the monitors (Redis: `replicationFeedMonitors`). As in Redis, an
/// operator's commands are left out.
pub fn feed_monitors(server: &mut Server, id: ClientId, number: CommandId, argv: &Argv) {
    let command = server.commands[number];
    if !server.monitors.is_empty() && !command.has(flag::ADMIN) {
        show_to_monitors(server, id, redacted(command.name, argv));
    }
}

/// Sends each monitor the line for a client's request.
pub fn show_to_monitors<'a>(
    server: &mut Server,
    id: ClientId,
    arguments: impl Iterator<Item = &'a [u8]>,
) {
    let client = &server.clients[id];
    let origin = match &client.peer.remote {
        Address::Unix(path) => format!("unix:{path}"),
        address => address.to_string(),
    };
    show_from(server, client.db, &origin, arguments);
}

/// Sends each monitor the line for a request that has come from `origin`, and was run in the database `db`.
pub fn show_from<'a>(
    server: &mut Server,
    db: u32,
    origin: &str,
    arguments: impl Iterator<Item = &'a [u8]>,
) {
    let time = server.host.unix_time();
    let seconds = time.as_secs();
    let micros = time.subsec_micros();
    let mut line = format!("+{seconds}.{micros:06} [{db} {origin}]").into_bytes();
    let mut omitted = 0;
    for argument in arguments {
        let kept = argument
            .len()
            .min(MONITORED_BYTES.saturating_sub(line.len()));
        if line.len() < MONITORED_BYTES {
            line.push(b' ');
            push_quoted(&mut line, &argument[..kept]);
        }
        omitted += argument.len() - kept;
    }
    if omitted > 0 {
        _ = write!(line, " \"... ({omitted} more bytes)\"");
    }
    line.extend_from_slice(b"\r\n");

    // The line is stored once, and goes to each monitor as a message would.
    let clients = &mut server.clients;
    let span = clients
        .blocks
        .store(Bin::MONITORS, line.len(), |out| out.extend(line));
    for &monitor in &server.monitors {
        if clients.receiving(monitor).is_some() {
            clients.send_shared(monitor, span);
        }
    }
    clients.blocks.release(span);
}

/// The arguments, with whatever may be a password or names a user left out.
fn redacted<'a>(command: &str, argv: &Argv<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> {
    argv.from(0).enumerate().map(move |(at, argument)| {
        let secret = match command {
            "auth" => at >= 1,
            "hello" => at >= 2 && (argv.is(at - 1, "auth") || argv.is(at - 2, "auth")),
            "acl|setuser" | "acl|getuser" | "acl|deluser" => at >= 2,
            "config|set" => at >= 3 && at % 2 == 1 && is_secret(&argv[at - 1]),
            _ => false,
        };
        if secret { b"(redacted)" } else { argument }
    })
}
