//! A selector's channel rules that are globs, filed by the plain bytes that they begin with.
//!
//! A name is only tried on the globs whose beginning it shares, so thousands of rules such as
//! `&tenant:17:*` cost a few lookups.

use std::collections::{BTreeMap, BTreeSet};

use crate::stringmatch::{Passes, Tokens, string_match};
use crate::work::Work;

/// A longer beginning is cut to this, which bounds the lookups for one name.
const LONGEST_PREFIX: usize = 64;

#[derive(Default)]
pub struct Globs {
    by_prefix: BTreeMap<Vec<u8>, Vec<Vec<u8>>>,
    prefix_lengths: BTreeSet<usize>,
    passes: Passes,
    /// The work of trying them all on a short name.
    most_work: Work,
}

impl Globs {
    pub fn insert(&mut self, glob: &[u8]) {
        let prefix = Tokens::new(glob).take_plain(LONGEST_PREFIX);
        let same_prefix = self.by_prefix.entry(prefix.to_vec()).or_default();
        same_prefix.push(glob.to_vec());
        self.prefix_lengths.insert(prefix.len());
        self.passes += Passes::of(glob);
        self.most_work += Work::matching(glob, b"");
    }

    /// Whether a glob matches `name`. None does if finding out would stall the server.
    pub fn allows(&self, name: &[u8]) -> bool {
        let lengths = self.prefix_lengths.range(..=name.len());
        let sharing = lengths.filter_map(|&length| self.by_prefix.get(&name[..length]));
        self.passes.can_afford(name) && sharing.flatten().any(|glob| string_match(glob, name))
    }

    /// [`Self::allows`] takes no more than this.
    pub fn work_to_check(&self, name: &[u8]) -> Work {
        self.most_work + self.passes.work_on(name)
    }
}
