//! INFO, with what it says about data taken from the upstream.

use super::forward::{local_reply, run_locally};
use super::merge::{ask_the_same, value};
use crate::client::ClientId;
use crate::relay::Relay;
use crate::resp::Argv;
use crate::server::{Outcome, Server};

/// These sections are the upstream's.
const DATA_SECTIONS: [&str; 4] = ["Persistence", "Modules", "Keyspace", "Keysizes"];
/// So are these fields, in sections of ours.
const DATA_FIELDS: [&str; 7] = [
    "maxmemory_policy",
    "used_memory_dataset",
    "used_memory_lua",
    "expired_keys",
    "evicted_keys",
    "keyspace_hits",
    "keyspace_misses",
];
/// The other arguments that bring one of those in.
const WITH_DATA: [&str; 6] = ["default", "all", "everything", "server", "memory", "stats"];

/// `INFO [section...]`. Without the upstream it is all ours, since that is when it is needed most.
pub fn info(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_named = |name: &&str| (1..argv.len()).any(|at| argv.is(at, name));
    let has_data = argv.len() == 1 || DATA_SECTIONS.iter().chain(&WITH_DATA).any(is_named);
    let asks = argv.resumed_at().is_some() || (has_data && Relay::of(server).is_up());
    if !asks {
        return run_locally(server, id, argv);
    }
    let Ok(theirs) = ask_the_same(server, id, "INFO", argv)? else {
        return run_locally(server, id, argv);
    };
    let ours = local_reply(server, id, argv)?;
    let merged = merge(&text(&ours), &text(&theirs));
    server.clients.reply(id).verbatim(merged);
    Ok(())
}

fn text(reply: &[u8]) -> String {
    let text = value(reply).text().unwrap_or_default();
    String::from_utf8_lossy(text.strip_prefix(b"txt:").unwrap_or(text)).into()
}

/// Each section without its last line break.
fn sections(info: &str) -> impl Iterator<Item = &str> {
    let sections = info.split("\r\n\r\n").map(str::trim_end);
    sections.filter(|section| !section.is_empty())
}

fn title(section: &str) -> &str {
    let first_line = section.lines().next().unwrap_or_default();
    first_line.trim_start_matches("# ")
}

fn merge(ours: &str, theirs: &str) -> String {
    let is_data = |section: &&str| DATA_SECTIONS.contains(&title(section));
    let mut data = Vec::from_iter(sections(theirs).filter(is_data));
    let mut merged = Vec::new();
    for section in sections(ours) {
        let lines = match data.iter().position(|it| title(it) == title(section)) {
            Some(at) => Vec::from_iter(data.remove(at).lines()),
            None => Vec::from_iter(section.lines().map(|line| choose_line(line, theirs))),
        };
        merged.push(lines.join("\r\n") + "\r\n");
    }
    merged.extend(data.into_iter().map(|section| format!("{section}\r\n")));
    merged.join("\r\n")
}

/// A line of ours, or the upstream's for the same field.
fn choose_line<'a>(line: &'a str, theirs: &'a str) -> &'a str {
    let name = field(line);
    let their_line = || theirs.lines().find(|it| field(it) == name).unwrap_or(line);
    if DATA_FIELDS.contains(&name) {
        their_line()
    } else if name == "redis_version" {
        // Clients choose their commands by it, and both servers have to have those.
        std::cmp::min_by_key(line, their_line(), |line| version(line))
    } else {
        line
    }
}

fn field(line: &str) -> &str {
    line.split_once(':').map_or(line, |(name, _)| name)
}

fn version(line: &str) -> Vec<u32> {
    let numbers = line.split([':', '.']).skip(1);
    numbers.map(|number| number.parse().unwrap_or(0)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_the_upstreams_and_the_rest_is_ours() {
        let ours = "# Server\nredis_version:8.8.0\nhz:10\n\n# Memory\nused_memory:1\n\
                    maxmemory_policy:noeviction\n\n# Keyspace\n";
        let theirs = "# Server\nredis_version:7.2.4\nhz:50\n\n# Memory\nused_memory:2\n\
                      maxmemory_policy:allkeys-lru\n\n# CPU\nused_cpu_sys:3\n\n\
                      # Keyspace\ndb0:keys=4\n\n# Keysizes\n";
        let merged = "# Server\nredis_version:7.2.4\nhz:10\n\n# Memory\nused_memory:1\n\
                      maxmemory_policy:allkeys-lru\n\n# Keyspace\ndb0:keys=4\n\n# Keysizes\n";
        let [ours, theirs, merged] = [ours, theirs, merged].map(|it| it.replace('\n', "\r\n"));
        assert_eq!(merge(&ours, &theirs), merged);
        let newer = theirs.replace("7.2.4", "8.10.0");
        assert!(merge(&ours, &newer).contains("redis_version:8.8.0"));
    }
}
