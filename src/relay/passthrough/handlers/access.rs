//! The relay's own ACL rules, applied to a command that is about to be passed.
//!
//! The upstream then applies its own. Only it sees what a script does, beyond the keys it declares.

use std::borrow::Cow;

use crate::acl::{ForeignCommand, Selector, User, UserId};
use crate::client::ClientId;
use crate::commands::log_refusal;
use crate::relay::passthrough::catalog::{Ambiguous, Entry, Facts, Key};
use crate::relay::passthrough::state::Passthrough;
use crate::resp::Argv;
use crate::server::{Outcome, Server};
use crate::work::Work;

/// Why a selector refuses. The greater of two is the one that got further.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial<'a> {
    Command,
    /// It has only some keys, and we cannot tell which the request names.
    UnknownKeys,
    Key(&'a [u8]),
}

impl Denial<'_> {
    /// The sentence that tells it. `command` is the name by which rules know the command.
    pub fn explain(&self, user: &[u8], command: &[u8]) -> Vec<u8> {
        let (before, object, after) = match *self {
            Self::Command => ("no permissions to run the '", command, "' command"),
            Self::Key(key) => ("no permissions to access the '", key, "' key"),
            Self::UnknownKeys => (
                "only some keys, and the relay cannot tell which this '",
                command,
                "' would use",
            ),
        };
        let predicate = [before.as_bytes(), object, after.as_bytes()].concat();
        [b"User ", user, b" has ", &predicate].concat()
    }
}

/// What a request that has no row in our own table calls.
#[inline]
pub fn entry_for(server: &mut Server, argv: &Argv) -> Entry {
    match Passthrough::of(&mut server.extensions).catalog.lookup(argv) {
        Entry::Withheld => passed_subcommand(server, argv).map_or(Entry::Withheld, Entry::Listed),
        entry => entry,
    }
}

/// The subcommands that we lack, of commands that we have, which are about data.
fn passed_subcommand(server: &Server, argv: &Argv) -> Option<&'static Facts> {
    let parent = server.commands[server.commands.named(&argv[0])?];
    let facts = Facts::named(parent.name)?.subcommand(argv.get(1)?)?;
    matches!(facts.name, "command|getkeysandflags" | "client|unblock").then_some(facts)
}

/// Refuses, counts and logs a request that the client's user may not make. `facts` is `None` for a
/// command that the catalog does not list.
#[inline]
pub fn check(server: &mut Server, id: ClientId, facts: Option<&Facts>, argv: &Argv) -> Outcome {
    let user = server.acl.user(server.clients[id].user);
    match user.is_some_and(|user| user.root().allows_all_data()) {
        true => Ok(()),
        false => check_rules(server, id, facts, argv),
    }
}

fn check_rules(server: &mut Server, id: ClientId, facts: Option<&Facts>, argv: &Argv) -> Outcome {
    let user = server.clients[id].user;
    let Err(denial) = permission(server, user, facts, argv) else {
        return Ok(());
    };
    let user = server.acl.name(user).to_vec();
    if let Denial::Key(key) = denial {
        server.stats.acl_denied_key += 1;
        log_refusal(server, id, "key", key, &user);
        return Err("NOPERM No permissions to access a key".into());
    }
    let name = name_of(facts, argv);
    server.stats.acl_denied_command += 1;
    log_refusal(server, id, "command", &name, &user);
    let sentence = denial.explain(&user, &name);
    Err([b"NOPERM ", &sentence[..]].concat().into())
}

/// Whether `user` may make this request. One selector has to allow the command with all its keys.
pub fn permission<'a>(
    server: &mut Server,
    user: UserId,
    facts: Option<&Facts>,
    argv: &Argv<'a>,
) -> Result<(), Denial<'a>> {
    let name = name_of(facts, argv);
    let command = ForeignCommand {
        name: &name,
        categories: facts.map(|facts| facts.categories),
        first_arg: argv.get(1),
    };
    let mut work = Work::NONE;
    let mut denial = Denial::Command;
    let selectors = server.acl.user(user).into_iter();
    let is_allowed = selectors.flat_map(User::all_selectors).any(|selector| {
        work += Work::STEP * (selector.foreign_rules() * argv.len());
        if !selector.allows_foreign(&command) {
            return false;
        }
        match check_keys(selector, facts, argv) {
            Ok(()) => return true,
            Err(further) if further > denial => denial = further,
            Err(_) => {}
        }
        false
    });
    server.note_work(work);
    if is_allowed { Ok(()) } else { Err(denial) }
}

/// The name by which rules know a command.
pub fn name_of(facts: Option<&Facts>, argv: &Argv) -> Cow<'static, [u8]> {
    match facts {
        Some(facts) => facts.name.as_bytes().into(),
        None => argv[0].to_ascii_lowercase().into(),
    }
}

fn check_keys<'a>(
    selector: &Selector,
    facts: Option<&Facts>,
    argv: &Argv<'a>,
) -> Result<(), Denial<'a>> {
    if selector.has_all_keys() {
        return Ok(());
    }
    let facts = facts.ok_or(Denial::UnknownKeys)?;
    if facts.reads_unnamed_keys(argv) && !selector.reads_all_keys() {
        return Err(Denial::UnknownKeys);
    }
    let keys = facts.keys_in(argv);
    for Key { name, access } in keys.map_err(|Ambiguous| Denial::UnknownKeys)? {
        if !selector.allows_key(name, access) {
            return Err(Denial::Key(name));
        }
    }
    Ok(())
}
