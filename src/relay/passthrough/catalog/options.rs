//! The keys of a request, also for the few commands whose options change what the table says
//! (Redis: `getKeysFromCommandWithSpecs`).
//!
//! An option that asks for more rights counts even if it only [`reads_as`] one. An option that
//! asks for fewer has to be spelt exactly.

use super::Facts;
use super::keys::{Ambiguous, KeySpec, reads_as};
use crate::acl::KeyAccess;
use crate::resp::Argv;

pub struct Key<'a> {
    pub name: &'a [u8],
    pub access: KeyAccess,
}

impl Facts {
    /// The keys that a request names, and what it does with each.
    pub fn keys_in<'a>(&self, argv: &Argv<'a>) -> Result<Vec<Key<'a>>, Ambiguous> {
        let stored = (self.name == "sort").then(|| KeySpec::destination_after("store"));
        let mut keys = Vec::new();
        for spec in self.keys.iter().chain(&stored) {
            let mut access = spec.access;
            match self.name {
                "set" => access.read = argv.from(3).any(|word| reads_as(word, "get")),
                "bitfield" => access.write = !only_gets_bits(argv),
                _ => {}
            }
            let names = spec.keys(argv)?.into_iter();
            keys.extend(names.map(|name| Key { name, access }));
        }
        // With KEYS, MIGRATE has an empty string in the place of its one key.
        if self.name == "migrate" && keys.len() > 1 && keys[0].name.is_empty() {
            keys.remove(0);
        }
        Ok(keys)
    }

    /// Whether a request also reads keys whose names it makes out of the data.
    pub fn reads_unnamed_keys(&self, argv: &Argv) -> bool {
        let looks_up = |(option, pattern): (&[u8], &[u8])| {
            reads_as(option, "get") || (reads_as(option, "by") && pattern.contains(&b'*'))
        };
        matches!(self.name, "sort" | "sort_ro") && argv.from(2).zip(argv.from(3)).any(looks_up)
    }
}

/// Whether a BITFIELD has only `GET type offset` and `OVERFLOW mode`.
fn only_gets_bits(argv: &Argv) -> bool {
    let mut at = 2;
    loop {
        if argv.is(at, "get") {
            at += 3;
        } else if argv.is(at, "overflow") {
            at += 2;
        } else {
            return at == argv.len();
        }
    }
}
