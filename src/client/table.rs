//! All clients, their shared output blocks, and the queues through which they ask for attention.
//!
//! The code in here only fills the queues. The scheduler, which has the sockets, empties them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::eviction::Evictions;
use super::limits::Limits;
use super::quota::Quota;
use super::state::{Client, ClientId, Flush, Holder, Life, Peer};
use crate::output::Blocks;
use crate::time::Nanos;

/// From this many clients on, the table grows by at least `LEAST_GROWTH` slots.
const CROWD: usize = 1024;
const LEAST_GROWTH: usize = 11 * 1024;
/// Copying this much takes a millisecond or two.
const REPACKED_PER_TURN: usize = 4 << 20;

pub struct Clients {
    pub(super) slots: Slab<Client>,
    /// The connected clients, by the number that CLIENT ID shows (Redis: `clients_index`).
    by_number: BTreeMap<u64, ClientId>,
    created: u64,
    pub blocks: Blocks,
    pub limits: Limits,
    pub quota: Quota,
    pub evictions: Evictions,
    /// The time when the server last looked at its clock.
    pub now: Nanos,
    /// The memory of all clients' input.
    input_bytes: usize,
    /// Stalled clients whose output may lie in sparse blocks.
    to_repack: Vec<ClientId>,

    /// The client whose command is running.
    pub current: Option<ClientId>,

    /// Subscribers with messages to write, each publisher behind those that it sent to
    /// (Redis: `clients_pending_write`).
    pub pending_messages: VecDeque<ClientId>,
    /// Clients with only replies to write. They need not wait for a large fan-out.
    pub pending_replies: VecDeque<ClientId>,
    /// Parked clients whose wait has ended (Redis: `unblocked_clients`).
    pub woken: VecDeque<ClientId>,
    /// Clients that are catching up, and have taken all that was queued for them.
    pub(super) due_portions: VecDeque<ClientId>,
    /// Watched clients whose sockets have taken something.
    pub(super) moved: Vec<ClientId>,
    /// Clients whose connection is to be closed (Redis: `clients_to_close`).
    pub to_close: VecDeque<ClientId>,
}

impl Clients {
    pub fn new(limits: Limits) -> Self {
        Self {
            slots: Slab::new(),
            by_number: BTreeMap::new(),
            created: 0,
            blocks: Blocks::default(),
            limits,
            quota: Quota::default(),
            evictions: Evictions::default(),
            now: 0,
            input_bytes: 0,
            to_repack: Vec::new(),
            current: None,
            pending_messages: VecDeque::new(),
            pending_replies: VecDeque::new(),
            woken: VecDeque::new(),
            due_portions: VecDeque::new(),
            moved: Vec::new(),
            to_close: VecDeque::new(),
        }
    }

    /// Redis: `createClient`.
    pub fn create(&mut self, peer: Peer, authenticated: bool) -> ClientId {
        self.created += 1;
        // Each move leaves the old slots behind as a hole in the heap, so a crowd gets few moves.
        if self.slots.len() == self.slots.capacity() && self.slots.len() >= CROWD {
            self.slots.reserve_exact(self.slots.len().max(LEAST_GROWTH));
        }
        let slot = self
            .slots
            .insert(Client::new(self.created, peer, authenticated, self.now));
        let id = ClientId {
            slot: slot as u32,
            generation: self.created as u32,
        };
        self.by_number.insert(self.created, id);
        id
    }

    /// The client, unless `id` has outlived it. Indexing is for an id that is known to be live.
    pub fn get(&self, id: ClientId) -> Option<&Client> {
        self.slots
            .get(id.slot as usize)
            .filter(|client| client.number as u32 == id.generation)
    }

    pub fn by_number(&self, number: u64) -> Option<ClientId> {
        self.by_number.get(&number).copied()
    }

    /// How many are connected.
    pub fn len(&self) -> usize {
        self.by_number.len()
    }

    /// The connected clients, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (ClientId, &Client)> {
        self.iter_from(0)
    }

    pub fn iter_from(&self, number: u64) -> impl Iterator<Item = (ClientId, &Client)> {
        self.by_number
            .range(number..)
            .map(|(_, &id)| (id, &self[id]))
    }

    /// The connected clients that pass `test`, for a caller that is about to change them.
    pub fn select(&self, test: impl Fn(&Client) -> bool) -> Vec<ClientId> {
        self.iter()
            .filter(|(_, client)| test(client))
            .map(|(id, _)| id)
            .collect()
    }

    /// Ends a parked client's wait.
    pub fn wake(&mut self, id: ClientId) {
        self[id].phase.wake();
        self.woken.push_back(id);
    }

    /// A client together with the blocks that its output points into.
    #[inline]
    pub(super) fn with_blocks(&mut self, id: ClientId) -> (&mut Client, &mut Blocks) {
        (&mut self.slots[id.slot as usize], &mut self.blocks)
    }
}

/// Memory.
impl Clients {
    /// The memory of all clients' input and output. Shared bytes count once.
    #[inline]
    pub fn memory(&self) -> usize {
        self.blocks.memory() + self.input_bytes
    }

    /// The part of that which `maxmemory-clients` limits: see [`Blocks::weight`].
    #[inline]
    pub fn weight(&self) -> usize {
        self.blocks.weight() + self.input_bytes
    }

    /// Keeps no spare chunk of more than `bytes` from now on.
    pub fn limit_spare_chunks(&mut self, bytes: usize) {
        self.blocks.largest_spare_chunk = bytes;
    }

    /// The part of [`Self::memory`] that is input.
    #[inline]
    pub fn input_memory(&self) -> usize {
        self.input_bytes
    }

    /// Brings a client's input in [`Self::memory`] up to date. Its output always is.
    pub fn account(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        let bytes = client.buffer_bytes();
        self.input_bytes = self.input_bytes - client.accounted + bytes;
        client.accounted = bytes;
    }

    /// Charges a client with what `holder` now holds for it.
    pub fn set_held(&mut self, id: ClientId, holder: Holder, bytes: usize) {
        if self[id].is_connected() {
            self[id].held_elsewhere[holder as usize] = u32::try_from(bytes).unwrap_or(u32::MAX);
            self.account(id);
        }
    }

    /// Gives up the spare room in the output of a client that has gone quiet.
    pub fn shrink(&mut self, id: ClientId) {
        let (client, blocks) = self.with_blocks(id);
        client
            .outputs_mut()
            .for_each(|output| output.shrink(blocks));
    }

    /// Frees the blocks of which stalled clients want only a part, once the rest adds up to much.
    /// That may take several turns.
    pub fn repack_if_wasteful(&mut self) {
        if self.to_repack.is_empty() && self.blocks.is_wasteful() {
            self.to_repack = self.select(|client| client.flush == Flush::Blocked);
        }
        let mut copied = 0;
        while copied < REPACKED_PER_TURN
            && let Some(id) = self.to_repack.pop()
        {
            if self.get(id).is_some() {
                let (client, blocks) = self.with_blocks(id);
                copied += client
                    .outputs_mut()
                    .map(|it| it.repack(blocks))
                    .sum::<usize>();
            }
        }
    }
}

/// The quota of a round.
impl Clients {
    /// Whether no more messages should be queued until the waiting ones are written.
    #[inline]
    pub fn needs_writes(&self) -> bool {
        self.quota.has_large_backlog
            || self.blocks.ever_queued() >= self.quota.queued_ceiling
            || self.is_at_memory_ceiling()
    }

    #[inline]
    pub fn is_at_memory_ceiling(&self) -> bool {
        self.weight() >= self.quota.memory_ceiling
    }

    pub fn renew_quota(&mut self) {
        let allowed = self.limits.output_per_round as u64;
        self.quota.queued_ceiling = self.blocks.ever_queued() + allowed;
        self.quota.has_large_backlog = false;
    }
}

/// Closing.
impl Clients {
    /// Stops serving a client, and closes it once its output is sent.
    pub fn close_after_reply(&mut self, id: ClientId) {
        if self[id].life == Life::Open {
            self[id].life = Life::Draining;
            self.schedule_visit(id);
            // Its input is now read and dropped, so that it cannot be stuck writing.
            self.wake(id);
        }
    }

    /// Has the scheduler come by even with nothing to write, as that is when it closes a client.
    pub fn schedule_visit(&mut self, id: ClientId) {
        self[id].has_reply = true;
        if matches!(self[id].flush, Flush::Idle | Flush::Delayed) {
            self[id].flush = Flush::Queued;
            self.pending_messages.push_back(id);
        }
    }

    /// Stops serving a client and drops its output (Redis: `freeClientAsync`).
    pub fn close_async(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        if client.is_connected() {
            client.life = Life::Closing;
            self.by_number.remove(&client.number);
            self.to_close.push_back(id);
            self.drop_buffers(id);
        }
    }

    /// Drops a client's input and output.
    fn drop_buffers(&mut self, id: ClientId) {
        let (client, blocks) = self.with_blocks(id);
        client.outputs_mut().for_each(|output| output.clear(blocks));
        client.ahead = Vec::new();
        client.query = None;
        client.held_elsewhere = [0; 2];
        client.phase.discard_transaction();
        self.account(id);
    }

    /// Notes that a client's connection has been closed.
    pub fn disconnected(&mut self, id: ClientId) {
        self[id].life = Life::Gone;
    }

    /// Frees the slot of a client that is gone and has no subscription left.
    pub fn remove(&mut self, id: ClientId) {
        self.drop_buffers(id);
        let client = self.slots.remove(id.slot as usize);
        debug_assert!(client.life == Life::Gone && !client.is_subscribed());
    }

    /// Panics unless the memory accounts and the write queues agree with the clients.
    #[cfg(test)]
    pub fn check_invariants(&self) {
        let clients = || self.slots.iter().map(|(_, client)| client);
        let outputs = || clients().flat_map(Client::outputs);
        let spans = outputs().flat_map(|output| output.spans());
        let private = outputs().map(|output| output.private_bytes()).sum();
        self.blocks.check_invariants(spans, private);
        assert_eq!(
            self.input_bytes,
            clients().map(|client| client.accounted).sum()
        );
        assert_eq!(
            self.len(),
            clients().filter(|client| client.is_connected()).count()
        );
        for (id, client) in self.iter() {
            let queues = self.pending_messages.iter().chain(&self.pending_replies);
            let queued = queues.filter(|&&queued| queued == id).count();
            assert_eq!(
                queued,
                usize::from(client.flush == Flush::Queued),
                "{client}"
            );
            assert!(
                client.flush != Flush::Idle || client.output().is_empty(),
                "{client}"
            );
        }
    }
}

impl Index<ClientId> for Clients {
    type Output = Client;

    #[inline]
    fn index(&self, id: ClientId) -> &Client {
        debug_assert!(self.get(id).is_some(), "{id:?} is stale");
        &self.slots[id.slot as usize]
    }
}

impl IndexMut<ClientId> for Clients {
    #[inline]
    fn index_mut(&mut self, id: ClientId) -> &mut Client {
        debug_assert!(self.get(id).is_some(), "{id:?} is stale");
        &mut self.slots[id.slot as usize]
    }
}
