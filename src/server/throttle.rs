//! Reading less from clients while their input takes much memory. Redis reads on, and then cuts.
//!
//! Input that is left in its socket costs us nothing, and TCP makes its sender wait. So once input
//! has a quarter of `maxmemory-clients`, each read is cut down to the client's *share* of another
//! eighth. That is enough for pipelines of small requests, however long.
//!
//! A large request or a transaction cannot run until all of it is here. Reading a hundred of those
//! side by side would fill the memory and finish none. So past its share a client is parked, and one
//! at a time is read to its end.
//!
//! That one may stall. After each period of the cron in which little has come, twice as many get
//! their turn. So nobody waits long for them, and those who only hold memory meet the limit.

use std::collections::{BTreeMap, VecDeque};

use super::Server;
use crate::client::{ClientId, Holder, Wait};

/// A share is at least this, so that a read is worth its system call.
const LEAST_SHARE: usize = 1024;
/// When there is memory again, a turn wakes this many. More might only be parked again.
const WOKEN_PER_TURN: usize = 16;
/// Less than this in a period of the cron is a stall.
const LEAST_PROGRESS: u64 = 64 * 1024;
/// A client that holds more than this has had a turn before, and goes to the head of the line.
const WELL_BEGUN: usize = 1 << 20;

pub(super) struct Throttle {
    /// The parked clients, in the order of their turns.
    waiting: VecDeque<ClientId>,
    /// Those who are read past their share, and how much had been read from each at the last look.
    finishing: BTreeMap<ClientId, u64>,
    most_finishing: usize,
    /// One has finished since the last run of the cron.
    has_moved: bool,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            finishing: BTreeMap::new(),
            most_finishing: 1,
            has_moved: false,
        }
    }
}

impl Throttle {
    fn has_room(&self) -> bool {
        self.finishing.len() < self.most_finishing
    }
}

impl Server {
    /// How many bytes the next read from a client may take. With `None` it has been parked.
    #[inline]
    pub fn read_allowance(&mut self, id: ClientId) -> Option<usize> {
        if self.is_short_of_input_memory() && self.clients[id].is_open() {
            self.throttle_read(id)
        } else {
            Some(usize::MAX)
        }
    }

    #[cold]
    fn throttle_read(&mut self, id: ClientId) -> Option<usize> {
        let share = (self.clients.limits.input_alarm / 2 / self.clients.len()).max(LEAST_SHARE);
        let client = &mut self.clients[id];
        let query_bytes = client.query.as_ref().map_or(0, |it| it.pending().len());
        let held = query_bytes + client.transaction_bytes() + client.held_by(Holder::Extension);
        if held < share {
            return Some(share);
        }
        let throttle = &mut self.throttle;
        if throttle.waiting.is_empty() && throttle.has_room() {
            throttle
                .finishing
                .entry(id)
                .or_insert(client.traffic.bytes_in);
        }
        if throttle.finishing.contains_key(&id) {
            // What lies behind the end of its request is then no larger than the request.
            return Some(held);
        }
        client.phase.park(Wait::Memory, None);
        if held > WELL_BEGUN {
            throttle.waiting.push_front(id);
        } else {
            throttle.waiting.push_back(id);
        }
        None
    }

    /// Takes note that a client has come to the end of a request or a transaction, or has left.
    #[inline]
    pub fn end_large_request(&mut self, id: ClientId) {
        let throttle = &mut self.throttle;
        if !throttle.finishing.is_empty() && throttle.finishing.remove(&id).is_some() {
            throttle.has_moved = true;
            throttle.most_finishing = throttle.most_finishing.div_ceil(2);
        }
    }

    pub(super) fn has_throttled_to_wake(&self) -> bool {
        !self.throttle.waiting.is_empty()
            && (self.throttle.has_room() || !self.is_short_of_input_memory())
    }

    pub(super) fn wake_throttled(&mut self) {
        let mut woken = 0;
        while woken < WOKEN_PER_TURN
            && self.has_throttled_to_wake()
            && let Some(id) = self.throttle.waiting.pop_front()
        {
            let client = self.clients.get(id).filter(|client| client.is_open());
            if client.is_some_and(|it| it.phase.waits_for() == Some(Wait::Memory)) {
                if self.throttle.has_room() {
                    let bytes_in = self.clients[id].traffic.bytes_in;
                    self.throttle.finishing.insert(id, bytes_in);
                }
                self.clients.wake(id);
                woken += 1;
            }
        }
    }

    /// After a stall, ends the turn of those who sent nothing, and lets more try.
    pub(super) fn throttle_cron(&mut self) {
        let throttle = &mut self.throttle;
        let mut progress = 0;
        let mut silent = Vec::new();
        for (&id, last_look) in &mut throttle.finishing {
            let bytes_in = self.clients[id].traffic.bytes_in;
            if bytes_in == *last_look {
                silent.push(id);
            }
            progress += bytes_in - std::mem::replace(last_look, bytes_in);
        }
        if std::mem::take(&mut throttle.has_moved) || progress >= LEAST_PROGRESS {
            return;
        }
        for id in silent {
            throttle.finishing.remove(&id);
        }
        throttle.most_finishing = match throttle.waiting.len() {
            0 => 1,
            waiting => (2 * throttle.most_finishing).min(throttle.finishing.len() + waiting),
        };
    }

    #[inline]
    fn is_short_of_input_memory(&self) -> bool {
        self.clients.input_memory() >= self.clients.limits.input_alarm
    }
}
