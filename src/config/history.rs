//! The setting `history`: which channels keep their messages, how many, and for how long.

use std::collections::HashMap;

use super::syntax::{Integer, Parsed, Syntax, words};

const MOST_RULES: usize = 10_000;
const LONGEST_GLOB: usize = 1024;
const LIMIT: Integer = Integer(1, i32::MAX as i64);

/// `history-store`: who keeps a relay's messages.
#[derive(Clone, Copy, PartialEq)]
pub enum HistoryStore {
    Memory,
    Upstream,
}

/// What a channel keeps. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    pub count: u32,
    pub seconds: u32,
}

#[derive(Clone, PartialEq)]
pub struct HistoryRule {
    pub glob: Vec<u8>,
    pub retention: Retention,
}

/// The first rule that matches a channel decides. No two have the same glob.
#[derive(Clone, Default, PartialEq)]
pub struct HistoryRules {
    list: Vec<HistoryRule>,
    /// Each glob's place in `list`.
    places: HashMap<Vec<u8>, usize>,
}

impl HistoryRules {
    pub fn list(&self) -> &[HistoryRule] {
        &self.list
    }

    /// Reads groups of `glob count seconds` in place of all rules.
    pub(super) fn replace(&mut self, text: &[u8]) -> Parsed<()> {
        *self = Self::default();
        self.add(text)
    }

    /// Reads more of them. A glob that has a rule keeps its place, and takes the new limits.
    pub(super) fn add(&mut self, text: &[u8]) -> Parsed<()> {
        let words = Vec::from_iter(words(text));
        let (groups, []) = words.as_chunks() else {
            return Err("a rule is a glob without spaces, a count and seconds".into());
        };
        for &[glob, count, seconds] in groups {
            if glob.len() > LONGEST_GLOB {
                return Err(format!("a glob may have at most {LONGEST_GLOB} bytes"));
            }
            let retention = Retention {
                count: LIMIT.parse(count).map_err(|why| format!("count: {why}"))?,
                seconds: LIMIT
                    .parse(seconds)
                    .map_err(|why| format!("seconds: {why}"))?,
            };
            self.put(glob.into(), retention)?;
        }
        Ok(())
    }

    fn put(&mut self, glob: Vec<u8>, retention: Retention) -> Parsed<()> {
        if let Some(&place) = self.places.get(&glob) {
            self.list[place].retention = retention;
        } else if self.list.len() == MOST_RULES {
            return Err(format!("there may be at most {MOST_RULES} rules"));
        } else {
            self.places.insert(glob.clone(), self.list.len());
            self.list.push(HistoryRule { glob, retention });
        }
        Ok(())
    }

    pub(super) fn show(&self) -> Vec<u8> {
        let group = |rule: &HistoryRule| {
            let Retention { count, seconds } = rule.retention;
            [&rule.glob, format!(" {count} {seconds}").as_bytes()].concat()
        };
        Vec::from_iter(self.list.iter().map(group)).join(&b' ')
    }
}
