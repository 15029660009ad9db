//! What a client has asked about keys. There are none, so it is kept only to be shown back.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

/// A key may be as long as a message.
const LONGEST_HASHED: usize = 256;

/// The options of `CLIENT TRACKING ON`.
#[derive(Default)]
pub struct Tracking {
    pub mode: TrackingMode,
    pub no_loop: bool,
    /// The number of the client that gets its invalidations.
    pub redirect: Option<u64>,
    /// That client was gone when an invalidation was due.
    pub is_redirect_broken: bool,
    pub prefixes: BTreeSet<Vec<u8>>,
    /// CLIENT CACHING has made an exception for the next command.
    pub has_exception: bool,
}

impl Tracking {
    pub fn memory(&self) -> usize {
        let each = |prefix: &Vec<u8>| prefix.len() + 2 * size_of::<Vec<u8>>();
        self.prefixes.iter().map(each).sum()
    }
}

/// Which keys a client wants to hear about.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum TrackingMode {
    /// Those that it has read.
    #[default]
    Read,
    /// Those that it has read after `CLIENT CACHING YES`.
    OptIn,
    /// Those that it has read, unless after `CLIENT CACHING NO`.
    OptOut,
    /// All that begin with one of its prefixes.
    Broadcast,
}

/// The keys given to WATCH. Only their number is ever shown, so their hashes will do.
#[derive(Default)]
pub struct WatchedKeys(BTreeSet<u64>);

impl WatchedKeys {
    /// No more than this many are counted.
    pub const MOST: usize = 1024;

    pub fn add(&mut self, db: u32, key: &[u8]) {
        if self.count() < Self::MOST {
            let mut hasher = DefaultHasher::new();
            (db, key.len(), &key[..key.len().min(LONGEST_HASHED)]).hash(&mut hasher);
            self.0.insert(hasher.finish());
        }
    }

    /// A tree's nodes may be half empty.
    pub fn memory(&self) -> usize {
        2 * size_of::<u64>() * self.count()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}
