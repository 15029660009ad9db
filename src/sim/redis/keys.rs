//! Strings and lists, and those who watch, track or wait for them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Cause, Id, Outcome, Redis, Reply};
use crate::sim::model::{Bytes, Words};

/// A database, and a name in it.
type Key = (u32, Bytes);

/// No client uses one name for two types, so each type has a map of its own.
#[derive(Default)]
pub struct Keyspace {
    strings: BTreeMap<Key, Bytes>,
    lists: BTreeMap<Key, VecDeque<Bytes>>,
    /// Who has read a name since it last changed. As in Redis, the database makes no difference.
    trackers: BTreeMap<Bytes, BTreeSet<Id>>,
    /// Those who wait in a pop, longest first.
    pub blocked: Vec<Id>,
}

impl Redis {
    fn key(&self, id: Id, name: &[u8]) -> Key {
        (self.connections[id].db, name.into())
    }

    /// Tells those who watch or track a key that it has changed.
    fn touch(&mut self, key: &Key) {
        for connection in &mut self.connections {
            connection.has_lost_watch |= connection.watched.contains(key);
        }
        let (_, name) = key;
        for id in self.keyspace.trackers.remove(name).unwrap_or_default() {
            if self.connections[id].is_tracking {
                let names = Reply::Array(vec![Reply::bulk(name)]);
                let push = Reply::Push(vec![Reply::bulk("invalidate"), names]);
                self.send(id, push, Cause::Invalidation);
            }
        }
    }

    /// Answers a BLPOP if one of its lists has an item, and returns whether it did.
    fn try_pop(&mut self, id: Id, words: &Words) -> bool {
        for name in &words[1..words.len() - 1] {
            let key = self.key(id, name);
            let list = self.keyspace.lists.get_mut(&key);
            if let Some(item) = list.and_then(VecDeque::pop_front) {
                self.touch(&key);
                self.reply(id, Reply::Array(vec![Reply::bulk(name), Reply::Bulk(item)]));
                return true;
            }
        }
        false
    }

    pub(super) fn serve_blocked(&mut self) {
        self.moment.part += 1;
        for id in std::mem::take(&mut self.keyspace.blocked) {
            let words = self.connections[id].blocked_in.clone().unwrap();
            if self.try_pop(id, &words) {
                self.connections[id].blocked_in = None;
            } else {
                self.keyspace.blocked.push(id);
            }
        }
    }

    /// The database and the first list of a connection that waits in a pop.
    pub fn awaited_list(&self) -> Option<Key> {
        let &id = self.keyspace.blocked.first()?;
        let words = self.connections[id].blocked_in.as_ref()?;
        Some(self.key(id, &words[1]))
    }
}

pub fn mget(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let mut values = Vec::new();
    for name in &words[1..] {
        let value = redis.keyspace.strings.get(&redis.key(id, name));
        values.push(value.map_or(Reply::Null, Reply::bulk));
        if redis.connections[id].is_tracking {
            let trackers = &mut redis.keyspace.trackers;
            trackers.entry(name.clone()).or_default().insert(id);
        }
    }
    redis.answer(id, Reply::Array(values))
}

pub fn set(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let key = redis.key(id, &words[1]);
    redis.touch(&key);
    redis.keyspace.strings.insert(key, words[2].clone());
    redis.answer(id, Reply::OK)
}

pub fn rpush(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    let key = redis.key(id, &words[1]);
    redis.touch(&key);
    let list = redis.keyspace.lists.entry(key).or_default();
    list.push_back(words[2].clone());
    let length = list.len();
    redis.answer(id, Reply::Integer(length))
}

/// It waits for ever, whatever its timeout.
pub fn blpop(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    if !redis.try_pop(id, words) {
        redis.connections[id].blocked_in = Some(words.clone());
        redis.keyspace.blocked.push(id);
    }
    Ok(())
}

pub fn watch(redis: &mut Redis, id: Id, words: &Words) -> Outcome {
    if redis.connections[id].is_in_transaction() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    for name in &words[1..] {
        let key = redis.key(id, name);
        redis.connections[id].watched.insert(key);
    }
    redis.answer(id, Reply::OK)
}

pub fn unwatch(redis: &mut Redis, id: Id, _: &Words) -> Outcome {
    redis.connections[id].unwatch();
    redis.answer(id, Reply::OK)
}
