//! Which arguments of a command are keys (Redis: `keySpec`). Only ACL rules care.
//!
//! In `commands.txt`, a specification is `access:start:range:last:step:share` or
//! `access:start:keynum:count:first:step`. The start is a position, or the keyword before the keys.

use crate::acl::KeyAccess;
use crate::resp::{Argv, parse_integer};

pub struct KeySpec {
    pub access: KeyAccess,
    start: Start,
    extent: Extent,
}

enum Start {
    At(usize),
    After(&'static str),
}

/// Positions here count from the start.
enum Extent {
    /// Up to `last`. A negative one counts back from the end of the request, or, if `share` is n,
    /// from the end of the first n-th of what is left of it.
    Range { last: i64, step: usize, share: i64 },
    /// The argument at `count` says how many there are.
    Counted {
        count: usize,
        first: usize,
        step: usize,
    },
}

/// Only the command itself could tell where its keys are.
pub struct Ambiguous;

/// Whether Redis may take `word` for `keyword`. It compares them as C strings, which end at a NUL.
pub fn reads_as(word: &[u8], keyword: &str) -> bool {
    let split = word.split_at_checked(keyword.len());
    matches!(split, Some((start, [] | [0, ..])) if start.eq_ignore_ascii_case(keyword.as_bytes()))
}

impl KeySpec {
    /// One key, which is written, behind `keyword`.
    pub fn destination_after(keyword: &'static str) -> Self {
        Self {
            access: KeyAccess {
                read: false,
                write: true,
            },
            start: Start::After(keyword),
            extent: Extent::Range {
                last: 0,
                step: 1,
                share: 1,
            },
        }
    }

    /// Gives nothing for `?`, which stands for keys that follow no rule.
    pub fn parse(text: &'static str) -> Option<Self> {
        let [access, start, kind, numbers @ ..] = &Vec::from_iter(text.split(':'))[..] else {
            return None;
        };
        let number = |at: usize| {
            numbers[at]
                .parse::<i64>()
                .expect("the table is well formed")
        };
        let extent = match *kind {
            "range" => Extent::Range {
                last: number(0),
                step: number(1) as usize,
                share: number(2).max(1),
            },
            _ => Extent::Counted {
                count: number(0) as usize,
                first: number(1) as usize,
                step: number(2) as usize,
            },
        };
        Some(Self {
            access: KeyAccess {
                read: access.contains('r'),
                write: access.contains('w'),
            },
            start: start.parse().map_or(Start::After(start), Start::At),
            extent,
        })
    }

    /// The keys in a request. One that is malformed has none: the upstream will refuse it.
    pub fn keys<'a>(&self, argv: &Argv<'a>) -> Result<Vec<&'a [u8]>, Ambiguous> {
        let start = match self.start {
            Start::At(at) => at,
            Start::After(keyword) => {
                let mut found = (1..argv.len()).filter(|&at| reads_as(&argv[at], keyword));
                let first = found.next();
                // One of the two is some name, and a wrong guess would leave keys unchecked.
                if found.next().is_some() {
                    return Err(Ambiguous);
                }
                first.map_or(argv.len(), |at| at + 1)
            }
        };
        let rest = argv.from(start);
        Ok(match self.extent {
            Extent::Range { last, step, share } => {
                let end = if last < 0 {
                    rest.len() as i64 / share
                } else {
                    0
                };
                let length = usize::try_from(end + last + 1).unwrap_or(0);
                rest.take(length).step_by(step).collect()
            }
            Extent::Counted { count, first, step } => {
                let count = argv.get(start + count).and_then(parse_integer);
                let count = usize::try_from(count.unwrap_or(0)).unwrap_or(0);
                rest.skip(first).step_by(step).take(count).collect()
            }
        })
    }
}
