//! This relay's readers of `__last__` and `__since__`, whose messages the store keeps.
//!
//! A channel that is followed has a [`Mirror`], with copies of what its readers are being sent.
//! Those come a *page* at a time, when a reader needs one that is not here, so a crowd shares them.
//! [`Readers`] asks the store nothing itself. It says which page is wanted, and is given the answer.
//!
//! | File | Job |
//! |---|---|
//! | `mirror` | one channel's newest ID, and its copies |
//! | `catch_up` | cursors, which go through the copies |
//! | `pages` | readers who wait for the store |
//! | `live` | new messages, for the readers who have caught up |

mod catch_up;
mod live;
mod mirror;
mod pages;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use slab::Slab;

use crate::client::ClientId;
use crate::pubsub::{Form, Id, Reader};
use crate::time::{Nanos, SECOND};
use mirror::Mirror;
pub use pages::{Page, Wanted};

/// A copy is for the readers who are near it now. It goes after this long.
const COPY_LIFETIME: Nanos = 5 * SECOND;
/// The copies may take this much whatever `history-memory` is, or no page would last until it is read.
const LEAST_MEMORY: usize = 4 << 20;

pub type MirrorId = usize;

#[derive(Default)]
pub struct Readers {
    mirrors: Slab<Mirror>,
    /// Every copy, oldest first. Those of a mirror that has been closed stay until their time.
    by_age: VecDeque<Copied>,
    /// Of all the copies.
    memory: usize,
    /// The setting `history-memory`.
    pub most_memory: usize,

    /// The readers who are catching up. They get no live message.
    cursors: BTreeMap<Reader, Cursor>,
    /// The same by client, and for each in the order in which they began.
    by_client: BTreeMap<(ClientId, u64), Reader>,
    cursors_opened: u64,
    /// The mirrors whose readers wait for a page that nobody has asked for yet.
    to_read: VecDeque<MirrorId>,
}

struct Cursor {
    /// Its place in [`Readers::by_client`].
    number: u64,
    form: Form,
    mirror: MirrorId,
    /// The last ID that its reader has been sent.
    seen: Id,
    /// [`Mirror::live_bytes`] as of its last portion.
    live_bytes: u64,
    /// It needs a page from the store.
    is_waiting: bool,
}

struct Copied {
    at: Nanos,
    mirror: MirrorId,
    id: Id,
}

impl Readers {
    /// Begins to follow a channel. It must be followed for as long as it has a reader.
    pub fn open_mirror(&mut self, channel: Rc<[u8]>) -> MirrorId {
        let mut mirror = Mirror::default();
        mirror.channel = channel;
        self.mirrors.insert(mirror)
    }

    pub fn close_mirror(&mut self, mirror: MirrorId) {
        let mirror = self.mirrors.remove(mirror);
        debug_assert!(mirror.catching_up.is_empty());
        self.memory -= mirror.memory;
    }

    /// Takes what the store says that a new reader may have: all from `first` on, or nothing.
    pub fn set_start(&mut self, mirror: MirrorId, first: Option<Id>) {
        let mirror = &mut self.mirrors[mirror];
        mirror.start = first.map_or(mirror.head, Id::before);
    }

    /// Keeps a copy of the message `id`, which in the store follows `previous`.
    pub fn copy(
        &mut self,
        mirror: MirrorId,
        previous: Id,
        id: Id,
        payload: Option<&[u8]>,
        at: Nanos,
    ) {
        let before = self.mirrors[mirror].memory;
        if self.mirrors[mirror].add(previous, id, payload) {
            self.memory += self.mirrors[mirror].memory - before;
            self.by_age.push_back(Copied { at, mirror, id });
        }
    }

    pub fn has_spare_copies(&self, now: Nanos) -> bool {
        let is_old = |oldest: &Copied| oldest.at + COPY_LIFETIME <= now;
        self.memory > self.most_memory.max(LEAST_MEMORY) || self.by_age.front().is_some_and(is_old)
    }

    pub fn drop_oldest_copy(&mut self) {
        let oldest = self.by_age.pop_front().expect("only copies take memory");
        if let Some(mirror) = self.mirrors.get_mut(oldest.mirror) {
            self.memory -= mirror.memory;
            mirror.remove(oldest.id);
            self.memory += mirror.memory;
        }
        if self.by_age.is_empty() {
            self.by_age = VecDeque::new();
        }
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn catching_up(&self) -> usize {
        self.cursors.len()
    }
}
