//! CONFIG GET and CONFIG SET, which go to the server that a setting belongs to.

use super::forward::{local_reply, pass, run_locally};
use super::merge::{ask_the_same, consult, items, report_both, value};
use crate::client::ClientId;
use crate::commands::is_allowed;
use crate::config::{Config, has_effect};
use crate::relay::passthrough::conduit::Expect;
use crate::relay::passthrough::opening::insist;
use crate::resp::{Argv, OwnedArgv, parse_integer};
use crate::server::{Outcome, Server};

/// Redis may allow only local clients to set these, and to Redis the relay may be a local client.
const PROTECTED: [&str; 3] = ["dir", "dbfilename", "lua-enable-insecure-api"];

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Relay,
    Upstream,
    Both,
    /// The limits of replicas are the upstream's, and those of other clients are ours.
    ByClass,
}

fn owner_of(name: &[u8]) -> Owner {
    match Config::main_name(name) {
        // We have these too, but an application that asks for them means its data.
        Some("maxmemory" | "dir" | "databases") => Owner::Upstream,
        // A passed command meets these at both servers.
        Some("proto-max-bulk-len" | "client-query-buffer-limit") => Owner::Both,
        Some("slowlog-log-slower-than" | "slowlog-max-len") => Owner::Both,
        Some("client-output-buffer-limit") => Owner::ByClass,
        // The upstream might read a name only up to a NUL. Here it is unknown.
        _ if has_effect(Config::without_own_prefix(name)) || name.contains(&0) => Owner::Relay,
        _ => Owner::Upstream,
    }
}

/// Whether these are all exact names of settings that only the upstream has a say in.
pub fn is_all_data<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> bool {
    let is_glob = |name: &[u8]| name.iter().any(|byte| b"*?[".contains(byte));
    names.all(|name| owner_of(name) == Owner::Upstream && !is_glob(name))
}

/// A setting's name and value.
type Pair = (Vec<u8>, Vec<u8>);

/// `CONFIG GET parameter...`.
pub fn get(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if is_all_data(argv.from(2)) && !server.clients[id].phase.is_executing() {
        return pass(server, id, argv, Expect::Reply);
    }
    let theirs = match argv.from(2).all(|name| owner_of(name) == Owner::Relay) {
        true => Ok(Vec::new()),
        false => ask_the_same(server, id, "CONFIG", argv)?,
    };
    let mut found = own_settings(server, argv);
    let theirs = match theirs {
        Err(reason) if found.is_empty() => return Err(insist(server, id, reason)),
        theirs => theirs.unwrap_or_default(),
    };
    for pair in items(&theirs).chunks_exact(2) {
        let [name, text] = [pair[0], pair[1]].map(|it| value(it).text().unwrap_or_default());
        let own = found.iter_mut().find(|it| it.0.eq_ignore_ascii_case(name));
        match (owner_of(name), own) {
            (Owner::Upstream, _) => found.push((name.into(), text.into())),
            (Owner::Both, Some((_, ours))) if limit(text) < limit(ours) => *ours = text.into(),
            (Owner::ByClass, Some((_, ours))) => {
                // Redis lists replicas second, behind the four words for normal clients.
                let mut words = output_limits(ours, false);
                words.splice(4..4, output_limits(text, true));
                *ours = words.join(&b' ');
            }
            _ => {}
        }
    }
    let mut reply = server.clients.reply(id);
    reply.map(found.len());
    for (name, text) in found {
        reply.bulk(name).bulk(text);
    }
    Ok(())
}

/// The settings of the relay's that a CONFIG GET asks for.
fn own_settings(server: &Server, argv: &Argv) -> Vec<Pair> {
    let mut found = server.config.get(&Vec::from_iter(argv.from(2)));
    found.retain(|(name, _)| owner_of(name) != Owner::Upstream);
    for name in argv
        .from(2)
        .filter(|&name| Config::without_own_prefix(name) != name)
    {
        if !found.iter().any(|it| it.0.eq_ignore_ascii_case(name)) {
            let setting = server.config.get(&[Config::without_own_prefix(name)]).pop();
            found.extend(setting.map(|(_, text)| (name.into(), text)));
        }
    }
    found
}

/// Of two limits, the lower is the one that a client meets. A negative one is switched off.
fn limit(text: &[u8]) -> u64 {
    parse_integer(text).map_or(u64::MAX, i64::cast_unsigned)
}

/// `CONFIG SET parameter value...`. We check our part, the upstream sets its own, and then we set ours.
pub fn set(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.len() % 2 == 1 {
        return run_locally(server, id, argv);
    }
    let mut own_pairs = Vec::new();
    let mut their_pairs = Vec::new();
    for (name, text) in argv.from(2).zip(argv.from(3)).step_by(2) {
        if owner_of(name) != Owner::Upstream {
            own_pairs.push((Config::without_own_prefix(name), text));
        }
        let their_text = match owner_of(name) {
            Owner::Relay => None,
            Owner::ByClass => {
                Some(output_limits(text, true).join(&b' ')).filter(|it| !it.is_empty())
            }
            Owner::Upstream | Owner::Both => Some(text.to_vec()),
        };
        their_pairs.extend(their_text.map(|text| (name, text)));
    }
    let own_words = own_pairs.iter().flat_map(|&(name, text)| [name, text]);
    let ours = OwnedArgv::from_iter(argv.from(0).take(2).chain(own_words));
    if their_pairs.is_empty() {
        return run_locally(server, id, &ours.whole());
    }
    check_protected(server, id, argv)?;
    if own_pairs.is_empty() && !server.clients[id].phase.is_executing() {
        return pass(server, id, argv, Expect::Reply);
    }
    if argv.resumed_at().is_none() {
        let may_set_protected = is_allowed(server, id, server.config.enable_protected_configs);
        let trial = server.config.with(&own_pairs, may_set_protected);
        trial.map_err(|reason| [b"ERR ", &reason[..]].concat())?;
    }
    let mut their_words = vec![b"CONFIG", &argv[1]];
    their_words.extend(
        their_pairs
            .iter()
            .flat_map(|(name, text)| [name, &text[..]]),
    );
    let theirs = consult(server, id, &their_words)?.map_err(|stop| insist(server, id, stop))?;
    let ours = local_reply(server, id, &ours.whole());
    report_both(server, id, ours, Ok(theirs))
}

/// The classes in a `client-output-buffer-limit` that are about replicas, or else the other ones.
fn output_limits(text: &[u8], of_replicas: bool) -> Vec<&[u8]> {
    let words = text.split(u8::is_ascii_whitespace);
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let is_replica = |name: &[u8]| matches!(&name.to_ascii_lowercase()[..], b"replica" | b"slave");
    let classes = words.chunks(4);
    let chosen = classes.filter(|class| is_replica(class[0]) == of_replicas);
    chosen.flatten().copied().collect()
}

/// [`check_protected`] for a command that we do not know, which may be the upstream's name for CONFIG.
pub fn check_renamed(server: &Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_protected =
        |name| Config::main_name(before_nul(name)).is_some_and(|it| PROTECTED.contains(&it));
    let sets = argv
        .get(1)
        .is_some_and(|it| before_nul(it).eq_ignore_ascii_case(b"set"));
    if sets && argv.from(2).step_by(2).any(is_protected) && !may_set_protected(server, id) {
        return Err("ERR CONFIG SET failed - can't set protected config".into());
    }
    Ok(())
}

fn before_nul(word: &[u8]) -> &[u8] {
    word.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// Whether a client may set the upstream's protected settings.
fn may_set_protected(server: &Server, id: ClientId) -> bool {
    let is_local = server.clients[id].peer.remote.is_local();
    is_local && is_allowed(server, id, server.config.enable_protected_configs)
}

/// Refuses a CONFIG SET that the upstream might allow only because the relay is on its machine.
pub fn check_protected(server: &Server, id: ClientId, argv: &Argv) -> Outcome {
    let is_local = server.clients[id].peer.remote.is_local();
    let names = argv.from(2).step_by(2);
    for name in names.filter(|name| owner_of(name) == Owner::Upstream) {
        let reason = match Config::main_name(name) {
            Some(known) if PROTECTED.contains(&known) && !may_set_protected(server, id) => {
                "can't set protected config"
            }
            None if !is_local => "the relay does not know this setting, which may be protected",
            _ => continue,
        };
        let name = name[..name.len().min(128)].escape_ascii();
        let error = format!("CONFIG SET failed (possibly related to argument '{name}') - {reason}");
        return Err(format!("ERR {error}").into());
    }
    Ok(())
}
