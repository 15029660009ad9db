//! A line in the log for a command of Redis's that aecast lacks.
//!
//! Many applications swallow the error, and then fail in silence. The log is where an operator can
//! learn why, and which setting helps.

use log::warn;

use crate::client::ClientId;
use crate::server::Server;

/// A module's commands are known only by their prefixes, so a client can make up any number.
const MOST_NAMES: usize = 1000;
const LONGEST_NAME: usize = 64;

/// Commands that concern a Redis server itself. Monitoring tools try them, and need no help.
const ABOUT_THE_SERVER: &str = "bgrewriteaof bgsave clusterscan commandlog failover hotkeys \
    lastsave lolwut memory psync replconf replicaof save slaveof sync trimslots";

const NEEDS_DATA: &str = "aecast stores no data. To serve it, put a Redis behind aecast: set \
    upstream to its URL, and upstream-passthrough to yes";
const NEEDS_SENTINEL: &str = "aecast is no Sentinel. To serve it, set present-as to sentinel";

/// Warns about the unknown command `name`, the first time that any client sends it.
pub fn advise_on(server: &mut Server, id: ClientId, name: &[u8]) {
    if name.len() > LONGEST_NAME || server.advised_commands.len() >= MOST_NAMES {
        return;
    }
    let name = name.to_ascii_lowercase();
    if server.advised_commands.contains(&name) || server.needs_auth(id) {
        return;
    }
    let Some(advice) = advice_on(server, &name) else {
        return;
    };
    warn!(
        "Refused {} from {}: {advice}. This is logged once for each command.",
        name.to_ascii_uppercase().escape_ascii(),
        server.clients[id],
    );
    server.advised_commands.insert(name);
}

/// What an operator can do about a command. A name that Redis lacks too is only a client's mistake.
fn advice_on(server: &Server, name: &[u8]) -> Option<&'static str> {
    let is_named = |other: &str| other.as_bytes() == name;
    let table = &server.commands;
    if name != b"sentinel" && !server.acl.knows_command(name) {
        return None;
    }
    // One of our own is unknown only because `rename-command` has hidden it.
    let is_ours = table.ids().any(|number| is_named(table[number].name));
    if is_ours || ABOUT_THE_SERVER.split(' ').any(is_named) {
        None
    } else if name == b"sentinel" {
        Some(NEEDS_SENTINEL)
    } else {
        Some(NEEDS_DATA)
    }
}
