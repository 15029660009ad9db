//! The table of users, by name and by id.
//!
//! Invariant: an id is never given out twice, so one that outlives its user names nobody.

use std::collections::BTreeMap;

use super::user::User;

const SLOT_BITS: u32 = 20;

/// The most users there can be, the default one included.
pub const MAX_USERS: usize = 1 << SLOT_BITS;

pub const DEFAULT_NAME: &[u8] = b"default";

/// A slot of the table in the low bits, and above them how often that slot was reused.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct UserId(u32);

impl UserId {
    /// The user that every connection starts as. It cannot be deleted.
    pub const DEFAULT: Self = Self(0);

    #[inline]
    fn slot(self) -> usize {
        self.0 as usize % MAX_USERS
    }
}

struct Entry {
    id: UserId,
    name: Vec<u8>,
    user: User,
}

pub struct Users {
    slots: Vec<Option<Box<Entry>>>,
    by_name: BTreeMap<Vec<u8>, UserId>,
    /// The next id of each empty slot. A slot that has used up its ids stays empty.
    spare: Vec<UserId>,
}

impl Users {
    pub fn new(default: User) -> Self {
        let mut users = Self {
            slots: Vec::new(),
            by_name: BTreeMap::new(),
            spare: Vec::new(),
        };
        users.put(DEFAULT_NAME, default);
        users
    }

    #[inline]
    fn entry(&self, id: UserId) -> Option<&Entry> {
        self.slots
            .get(id.slot())?
            .as_deref()
            .filter(|entry| entry.id == id)
    }

    #[inline]
    pub fn get(&self, id: UserId) -> Option<&User> {
        self.entry(id).map(|entry| &entry.user)
    }

    pub fn name(&self, id: UserId) -> Option<&[u8]> {
        self.entry(id).map(|entry| &entry.name[..])
    }

    pub fn find(&self, name: &[u8]) -> Option<UserId> {
        self.by_name.get(name).copied()
    }

    pub fn named_mut(&mut self, name: &[u8]) -> Option<&mut User> {
        let slot = self.find(name)?.slot();
        self.slots[slot].as_mut().map(|entry| &mut entry.user)
    }

    /// In byte order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &User)> {
        self.by_name
            .iter()
            .filter_map(|(name, &id)| Some((&name[..], self.get(id)?)))
    }

    /// How many more users fit.
    pub fn room(&self) -> usize {
        MAX_USERS - self.slots.len() + self.spare.len()
    }

    /// Replaces the user called `name`, keeping its id, or adds one. The caller has checked
    /// that there is [`room`](Self::room).
    pub fn put(&mut self, name: &[u8], user: User) {
        let id = self
            .find(name)
            .or_else(|| self.spare.pop())
            .unwrap_or_else(|| {
                self.slots.push(None);
                UserId(self.slots.len() as u32 - 1)
            });
        self.by_name.insert(name.to_vec(), id);
        self.slots[id.slot()] = Some(Box::new(Entry {
            id,
            name: name.to_vec(),
            user,
        }));
    }

    /// Returns whether there was such a user, other than the default one.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(id) = self.find(name).filter(|&id| id != UserId::DEFAULT) else {
            return false;
        };
        self.by_name.remove(name);
        self.slots[id.slot()] = None;
        self.spare
            .extend(id.0.checked_add(1 << SLOT_BITS).map(UserId));
        true
    }
}
