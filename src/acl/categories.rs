//! The groups of commands that a rule such as `+@pubsub` names.

use bitflags::bitflags;

bitflags! {
    /// A set of ACL categories. Those that only concern stored data are empty here.
    #[derive(Clone, Copy, PartialEq, Eq, Debug)]
    pub struct Categories: u32 {
        const KEYSPACE = 1 << 0;
        const READ = 1 << 1;
        const WRITE = 1 << 2;
        const SET = 1 << 3;
        const SORTEDSET = 1 << 4;
        const LIST = 1 << 5;
        const HASH = 1 << 6;
        const STRING = 1 << 7;
        const ARRAY = 1 << 8;
        const BITMAP = 1 << 9;
        const HYPERLOGLOG = 1 << 10;
        const GEO = 1 << 11;
        const STREAM = 1 << 12;
        const PUBSUB = 1 << 13;
        const ADMIN = 1 << 14;
        const FAST = 1 << 15;
        const SLOW = 1 << 16;
        const BLOCKING = 1 << 17;
        const DANGEROUS = 1 << 18;
        const CONNECTION = 1 << 19;
        const TRANSACTION = 1 << 20;
        const SCRIPTING = 1 << 21;
    }
}

/// In the order of the bits, which is the order in which Redis lists them.
#[rustfmt::skip]
const NAMES: [&str; 22] = [
    "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "array", "bitmap",
    "hyperloglog", "geo", "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous",
    "connection", "transaction", "scripting",
];

/// Added by the modules of a full Redis 8 build. Rules may name them; they are not listed.
const MODULE_NAMES: [&str; 8] = [
    "search",
    "json",
    "timeseries",
    "bloom",
    "cuckoo",
    "topk",
    "cms",
    "tdigest",
];

impl Categories {
    /// The names of these categories, without the `@`.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let has = move |bit: usize| self.bits() >> bit & 1 == 1;
        NAMES
            .into_iter()
            .enumerate()
            .filter_map(move |(bit, name)| has(bit).then_some(name))
    }

    /// The category called `name`, in any case. A module's category is the empty set.
    pub fn named(name: &[u8]) -> Option<Self> {
        let is_it = |known: &&str| known.as_bytes().eq_ignore_ascii_case(name);
        match NAMES.iter().position(is_it) {
            Some(bit) => Self::from_bits(1 << bit),
            None => MODULE_NAMES.iter().any(is_it).then(Self::empty),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flag_has_its_own_name() {
        for (flag_name, flag) in Categories::all().iter_names() {
            assert_eq!(Vec::from_iter(flag.names()), [flag_name.to_lowercase()]);
            assert_eq!(Categories::named(flag_name.as_bytes()), Some(flag));
        }
    }
}
