//! INFO and ROLE. What they say about the data, and about the server that holds it, is the upstream's.

use super::forward::{ask, local_reply, run_locally};
use super::merge::{CANNOT_ASK, ask_the_same, value};
use crate::client::ClientId;
use crate::relay::passthrough::opening::insist;
use crate::relay::{Identity, Relay};
use crate::resp::{Argv, parse_integer};
use crate::server::{Outcome, Server};

/// The sections in which the upstream has no part.
const OWN_SECTIONS: [&str; 3] = ["upstream", "cpu", "cluster"];
/// Fields of the sections that both fill, which are the upstream's although we have them too.
const DATA_FIELDS: &str = "expired_keys evicted_keys keyspace_hits keyspace_misses \
    tracking_clients watching_clients";
/// Our Memory section has these only because tools expect them.
const NOT_OUR_MEMORY: &str = "maxmemory_policy used_memory_dataset used_memory_lua";

/// `ROLE`. A transaction that has it goes upstream if it can.
pub fn role(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    if server.clients[id].phase.is_executing() {
        return Err(CANNOT_ASK.into());
    }
    let answer = ask(server, id, &[b"ROLE"]).map_err(|stop| insist(server, id, stop))?;
    server.clients.reply(id).raw(&answer);
    Ok(())
}

/// Whether the upstream has a part in the reply to this INFO.
pub fn concerns_data(argv: &Argv) -> bool {
    let is_own = |at| OWN_SECTIONS.iter().any(|name| argv.is(at, name));
    argv.len() == 1 || !(1..argv.len()).all(is_own)
}

/// `INFO [section...]`. It answers without the upstream too, since that is when it is needed most.
pub fn info(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if !concerns_data(argv) {
        return run_locally(server, id, argv);
    }
    let mut theirs = None;
    if argv.resumed_at().is_some() || Relay::of(server).topology.is_up() {
        theirs = ask_the_same(server, id, "INFO", argv)?.ok();
    }
    let relay = Relay::of(server);
    let theirs = match theirs {
        Some(reply) => text(&reply).to_vec(),
        None => known_without_asking(relay.topology.is_up(), relay.identity()),
    };
    let ours = local_reply(server, id, argv)?;
    let merged = merge(parse(text(&ours)), parse(&theirs));
    server.clients.reply(id).verbatim(merged);
    Ok(())
}

/// What the link tells of an upstream that is away, or refuses INFO. Clients wait while `loading`
/// is 1, as they would for a Redis that restarts.
fn known_without_asking(is_up: bool, identity: Option<&Identity>) -> Vec<u8> {
    let mut info = format!("# Persistence\r\nloading:{}\r\n", u8::from(!is_up));
    if let Some(identity) = identity {
        info += &format!("# Server\r\nredis_version:{}\r\n", identity.redis_version());
    }
    if let Some(identity) = identity.filter(|_| is_up) {
        let role = if identity.is_replica {
            "slave"
        } else {
            "master"
        };
        info += &format!("# Replication\r\nrole:{role}\r\n");
    }
    info.into()
}

fn text(reply: &[u8]) -> &[u8] {
    let text = value(reply).text().unwrap_or_default();
    text.strip_prefix(b"txt:").unwrap_or(text)
}

#[derive(Default)]
struct Section {
    title: Vec<u8>,
    fields: Vec<Field>,
}

struct Field {
    name: Vec<u8>,
    value: Vec<u8>,
}

impl Field {
    fn is_among(&self, names: &str) -> bool {
        names.split(' ').any(|name| name.as_bytes() == self.name)
    }
}

fn parse(info: &[u8]) -> Vec<Section> {
    let mut sections = Vec::new();
    for line in info.split(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if let Some(title) = line.strip_prefix(b"# ") {
            sections.push(Section {
                title: title.into(),
                fields: Vec::new(),
            });
        } else if let Some(section) = sections.last_mut()
            && let Some(colon) = memchr::memchr(b':', line)
        {
            section.fields.push(Field {
                name: line[..colon].into(),
                value: line[colon + 1..].into(),
            });
        }
    }
    sections
}

/// Our sections, each with the upstream's part, and then those that we lack.
fn merge(mut ours: Vec<Section>, mut theirs: Vec<Section>) -> Vec<u8> {
    for section in &mut ours {
        let same = theirs.iter().position(|it| it.title == section.title);
        let their_fields = same.map(|at| theirs.remove(at)).unwrap_or_default().fields;
        let fields = &mut section.fields;
        match &section.title[..] {
            b"Persistence" | b"Replication" | b"Modules" | b"Keyspace" => *fields = their_fields,
            b"Memory" => merge_memory(fields, their_fields),
            b"Server" => merge_versions(fields, their_fields),
            b"Upstream" | b"CPU" | b"Cluster" => {}
            _ => merge_counters(fields, their_fields),
        }
    }
    // We would have had these too, if they had been asked for.
    let ours_by_right: [&[u8]; 3] = [b"Server", b"Persistence", b"Replication"];
    theirs.retain(|section| !ours_by_right.contains(&&section.title[..]));

    let write = |Section { title, fields }: &Section| {
        let mut text = [b"# ", &title[..], b"\r\n"].concat();
        for Field { name, value } in fields {
            text.extend([name, &b":"[..], value, b"\r\n"].concat());
        }
        text
    };
    Vec::from_iter(ours.iter().chain(&theirs).map(write)).join(&b"\r\n"[..])
}

/// The upstream's memory has the usual names, and ours the same with a prefix.
fn merge_memory(ours: &mut Vec<Field>, theirs: Vec<Field>) {
    ours.retain(|field| !field.is_among(NOT_OUR_MEMORY));
    for field in ours.iter_mut() {
        field.name.splice(..0, *b"relay_");
    }
    // The upstream may be a relay too.
    let is_of_store = |field: &Field| !field.name.starts_with(b"relay_");
    ours.splice(..0, theirs.into_iter().filter(is_of_store));
}

/// Clients choose their commands by the version. The rest of the section describes this process.
fn merge_versions(ours: &mut Vec<Field>, mut theirs: Vec<Field>) {
    theirs.retain(|field| field.is_among("redis_version valkey_version"));
    if !theirs.is_empty() {
        ours.retain(|field| !field.is_among("redis_version"));
        ours.splice(..0, theirs);
    }
}

/// We keep our own counters, but for those of the data, and add the ones that we lack.
fn merge_counters(ours: &mut Vec<Field>, theirs: Vec<Field>) {
    ours.retain(|field| !field.is_among(DATA_FIELDS));
    let own_count = ours.len();
    for field in theirs {
        match ours[..own_count]
            .iter_mut()
            .find(|it| it.name == field.name)
        {
            // Clients are blocked here by a pause, and there by a command.
            Some(own) if own.is_among("blocked_clients") => {
                let [here, there] = [&*own, &field].map(|it| parse_integer(&it.value).unwrap_or(0));
                own.value = here.saturating_add(there).to_string().into();
            }
            Some(_) => {}
            None => ours.push(field),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "# Server; redis_version:8.8.0; hz:10; ; # Clients; blocked_clients:1; ; \
        # Memory; used_memory:1; maxmemory_policy:noeviction; ; # Persistence; loading:0; ; \
        # Stats; keyspace_hits:0; pubsub_channels:5; ; # Replication; connected_slaves:0; ";

    fn merged(theirs: &[u8]) -> String {
        let ours = parse(OURS.replace("; ", "\r\n").as_bytes());
        let merged = String::from_utf8(merge(ours, parse(theirs))).unwrap();
        merged.replace("\r\n", "; ")
    }

    #[test]
    fn data_is_the_upstreams_and_the_rest_is_ours() {
        let theirs = "# Server; redis_version:9.0.0; hz:50; ; # Clients; blocked_clients:2; ; \
            # Memory; used_memory:2; ; # Persistence; loading:1; ; \
            # Stats; keyspace_hits:7; pubsub_channels:1; sync_full:3; ; \
            # Replication; connected_slaves:4; ; # Keysizes; ";
        let expected = "# Server; redis_version:9.0.0; hz:10; ; # Clients; blocked_clients:3; ; \
            # Memory; used_memory:2; relay_used_memory:1; ; # Persistence; loading:1; ; \
            # Stats; pubsub_channels:5; keyspace_hits:7; sync_full:3; ; \
            # Replication; connected_slaves:4; ; # Keysizes; ";
        assert_eq!(merged(theirs.replace("; ", "\r\n").as_bytes()), expected);
    }

    #[test]
    fn nothing_is_made_up_for_an_upstream_that_is_away() {
        let expected = "# Server; redis_version:8.8.0; hz:10; ; # Clients; blocked_clients:1; ; \
            # Memory; relay_used_memory:1; ; # Persistence; loading:1; ; \
            # Stats; pubsub_channels:5; ; # Replication; ";
        assert_eq!(merged(&known_without_asking(false, None)), expected);
    }
}
