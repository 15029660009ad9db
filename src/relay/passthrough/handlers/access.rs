//! The relay's own ACL rules, applied to a command that is about to be passed.
//!
//! The upstream then applies its own. Only it sees what a script does, beyond the keys it declares.

use std::borrow::Cow;

use crate::acl::{ForeignCommand, KeyAccess, Selector, User};
use crate::client::ClientId;
use crate::commands::log_refusal;
use crate::relay::passthrough::catalog::Ambiguous;
use crate::relay::passthrough::catalog::Facts;
use crate::resp::Argv;
use crate::server::{Outcome, Server};
use crate::work::Work;

/// Why a selector refuses. The greater of two is the one that got further.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Denial<'a> {
    Command,
    /// It has only some keys, and we cannot tell which the request names.
    UnknownKeys,
    Key(&'a [u8]),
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
    let name = name_of(facts, argv);
    let command = ForeignCommand {
        name: &name,
        categories: facts.map(|facts| facts.categories),
        first_arg: argv.get(1),
    };
    let user = server.clients[id].user;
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
    if is_allowed {
        return Ok(());
    }

    let user = server.acl.name(user).to_vec();
    let about_command = |middle: &str, end: &str| {
        let name: &[u8] = &name;
        [
            b"NOPERM User ",
            &user[..],
            middle.as_bytes(),
            name,
            end.as_bytes(),
        ]
        .concat()
    };
    let (reason, object, text) = match denial {
        Denial::Key(key) => (
            "key",
            key,
            b"NOPERM No permissions to access a key".to_vec(),
        ),
        Denial::Command => {
            let text = about_command(" has no permissions to run the '", "' command");
            ("command", &*name, text)
        }
        Denial::UnknownKeys => {
            let middle = " has only some keys, and the relay cannot tell which this '";
            ("command", &*name, about_command(middle, "' would use"))
        }
    };
    match denial {
        Denial::Key(_) => server.stats.acl_denied_key += 1,
        Denial::Command | Denial::UnknownKeys => server.stats.acl_denied_command += 1,
    }
    log_refusal(server, id, reason, object, &user);
    Err(text.into())
}

/// The name by which rules know a command.
fn name_of(facts: Option<&Facts>, argv: &Argv) -> Cow<'static, [u8]> {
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
    let has_option = |first, word| (first..argv.len()).any(|at| argv.is(at, word));
    // These options of SORT make keys' names out of the data.
    let hides_keys =
        facts.has_hidden_keys && ["by", "get", "store"].iter().any(|it| has_option(2, it));
    if hides_keys {
        return Err(Denial::UnknownKeys);
    }
    for spec in &facts.keys {
        // The table has one entry for all forms of SET, and only SET with GET reads.
        let access = KeyAccess {
            read: spec.access.read && (facts.name != "set" || has_option(3, "get")),
            ..spec.access
        };
        let keys = spec.keys(argv).map_err(|Ambiguous| Denial::UnknownKeys)?;
        if let Some(key) = keys
            .into_iter()
            .find(|key| !selector.allows_key(key, access))
        {
            return Err(Denial::Key(key));
        }
    }
    Ok(())
}
