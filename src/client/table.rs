//! All clients, their shared output blocks, and the queues through which they ask for attention.
//!
//! The code in here only fills the queues. The scheduler, which has the sockets, empties them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::eviction::{Evictions, Reason};
use super::limits::Limits;
use super::reply::Reply;
use super::state::{Client, ClientId, Flush, Hold, Life, Peer, ReplyMode};
use crate::output::{Blocks, Span};
use crate::resp::Protocol;
use crate::time::Nanos;

pub struct Clients {
    slots: Slab<Client>,
    /// The connected clients, by the number that CLIENT ID shows (Redis: `clients_index`).
    by_number: BTreeMap<u64, ClientId>,
    created: u64,
    pub blocks: Blocks,
    pub limits: Limits,
    pub evictions: Evictions,
    /// The time when the server last looked at its clock.
    pub now: Nanos,
    /// The memory that clients hold outside of blocks.
    private_bytes: usize,

    /// The client whose command is running.
    pub current: Option<ClientId>,
    /// Messages for the current client. They wait here, to come after its reply.
    own_messages: Vec<Span>,
    own_bytes: usize,

    /// Subscribers with messages to write, each publisher behind those that it sent to
    /// (Redis: `clients_pending_write`).
    pub pending_messages: VecDeque<ClientId>,
    /// Clients with only replies to write. They need not wait for a large fan-out.
    pub pending_replies: VecDeque<ClientId>,
    /// Clients whose hold has ended (Redis: `unblocked_clients`).
    pub woken: VecDeque<ClientId>,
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
            evictions: Evictions::default(),
            now: 0,
            private_bytes: 0,
            current: None,
            own_messages: Vec::new(),
            own_bytes: 0,
            pending_messages: VecDeque::new(),
            pending_replies: VecDeque::new(),
            woken: VecDeque::new(),
            to_close: VecDeque::new(),
        }
    }

    /// Redis: `createClient`.
    pub fn create(&mut self, peer: Peer, authenticated: bool) -> ClientId {
        self.created += 1;
        let slot = self.slots.insert(Client::new(self.created, peer, authenticated, self.now));
        let id = ClientId { slot: slot as u32, generation: self.created as u32 };
        self.by_number.insert(self.created, id);
        id
    }

    /// The client, unless `id` has outlived it. Indexing is for an id that is known to be live.
    pub fn get(&self, id: ClientId) -> Option<&Client> {
        self.slots.get(id.slot as usize).filter(|client| client.number as u32 == id.generation)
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
        self.by_number.range(number..).map(|(_, &id)| (id, &self[id]))
    }

    /// The connected clients that pass `test`, for a caller that is about to change them.
    pub fn select(&self, test: impl Fn(&Client) -> bool) -> Vec<ClientId> {
        self.iter().filter(|(_, client)| test(client)).map(|(id, _)| id).collect()
    }

    /// A client together with the blocks that its output points into.
    #[inline]
    pub fn with_blocks(&mut self, id: ClientId) -> (&mut Client, &mut Blocks) {
        (&mut self.slots[id.slot as usize], &mut self.blocks)
    }
}

/// Output.
impl Clients {
    /// The writer for a command's reply, which CLIENT REPLY can silence.
    #[inline]
    pub fn reply(&mut self, id: ClientId) -> Reply<'_> {
        self.writer(id, self[id].reply_mode == ReplyMode::On)
    }

    /// The writer for a subscription's confirmation, which CLIENT REPLY cannot silence.
    pub fn confirmation(&mut self, id: ClientId) -> Reply<'_> {
        self.writer(id, true)
    }

    #[inline]
    fn writer(&mut self, id: ClientId, wanted: bool) -> Reply<'_> {
        let (client, blocks) = self.with_blocks(id);
        let (protocol, wanted) = (client.protocol, wanted && client.is_connected());
        Reply { output: wanted.then_some(&mut client.output), blocks, protocol }
    }

    /// The protocol to encode a message in, if the client still takes messages.
    #[inline]
    pub fn receiving(&self, id: ClientId) -> Option<Protocol> {
        Some(&self[id]).filter(|client| client.life == Life::Open).map(|client| client.protocol)
    }

    /// Whether a subscriber can be sent this much and still be under every limit.
    #[inline]
    pub fn has_room(&self, id: ClientId, bytes: usize) -> bool {
        self[id].output.len() + bytes < self.limits.subscriber_alarm
    }

    /// Delivers bytes that are stored once for many clients.
    #[inline]
    pub fn send_shared(&mut self, id: ClientId, span: Span) {
        if self.current == Some(id) {
            return self.keep_own_message(id, span);
        }
        let (client, blocks) = self.with_blocks(id);
        client.output.share(blocks, span);
        self.delivered(id);
    }

    /// Delivers a message that is encoded straight into the output of a client, not the current.
    #[inline]
    pub fn send_direct(&mut self, id: ClientId, encode: impl FnOnce(&mut Vec<u8>)) {
        let (client, blocks) = self.with_blocks(id);
        encode(client.output.chunk(blocks));
        self.delivered(id);
    }

    #[inline]
    fn delivered(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        if client.flush == Flush::Idle {
            client.flush = Flush::Queued;
            self.pending_messages.push_back(id);
        }
        if client.output.len() >= self.limits.subscriber_alarm {
            self.check_output_limits(id);
        }
    }

    /// These count towards the hard limit at once, as one EXEC can make any number of them.
    #[cold]
    fn keep_own_message(&mut self, id: ClientId, span: Span) {
        self.blocks.retain(span);
        self.own_messages.push(span);
        self.own_bytes += span.len();
        let hard = self.limits.of(&self[id]).hard;
        if self[id].output.len() + self.own_bytes >= hard {
            self.send_own_messages(id);
            self.evict(id, Reason::HardLimit, hard);
        }
    }

    /// Queues, behind its reply, what the current client's command sent to that client itself.
    #[inline]
    pub fn send_own_messages(&mut self, id: ClientId) {
        if self.own_messages.is_empty() {
            return;
        }
        let client = &mut self.slots[id.slot as usize];
        for span in self.own_messages.drain(..) {
            if client.is_connected() {
                client.output.share(&mut self.blocks, span);
            }
            self.blocks.release(span);
        }
        self.own_bytes = 0;
    }

    /// Has a client's replies written: at once, or after the messages that are waiting.
    pub fn schedule_write(&mut self, id: ClientId, after_messages: bool) {
        let client = &mut self.slots[id.slot as usize];
        if client.flush == Flush::Idle && !client.output.is_empty() {
            client.flush = Flush::Queued;
            let queue =
                if after_messages { &mut self.pending_messages } else { &mut self.pending_replies };
            queue.push_back(id);
        }
    }

    /// Takes note that the socket accepted `length` bytes of the output.
    pub fn written(&mut self, id: ClientId, length: usize) {
        let client = &mut self.slots[id.slot as usize];
        client.output.consume(&mut self.blocks, length);
        client.traffic.bytes_out += length as u64;
        client.last_interaction = self.now;
        if client.over_soft_since.is_some() && client.output.len() < self.limits.of(client).soft {
            client.over_soft_since = None;
        }
        if matches!(client.hold, Some(Hold::Backlog(limit)) if client.output.len() < limit) {
            self.wake(id);
        }
    }

    /// Ends a client's hold.
    pub fn wake(&mut self, id: ClientId) {
        self[id].hold = None;
        self.woken.push_back(id);
    }
}

/// Limits.
impl Clients {
    /// Cuts a client whose backlog is past a limit (Redis: `checkClientOutputBufferLimits`).
    #[cold]
    pub fn check_output_limits(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        let limit = self.limits.of(client);
        if client.output.len() >= limit.hard {
            return self.evict(id, Reason::HardLimit, limit.hard);
        }
        if client.output.len() < limit.soft {
            client.over_soft_since = None;
            return;
        }
        let since = *client.over_soft_since.get_or_insert(self.now);
        // A client that has not been offered the bytes yet is not the slow one.
        if client.flush == Flush::Blocked && self.now - since > limit.soft_time {
            self.evict(id, Reason::SoftLimit, limit.soft);
        }
    }

    /// Closes a client for holding too much, and keeps a record of it.
    pub fn evict(&mut self, id: ClientId, reason: Reason, limit: usize) {
        let client = &self.slots[id.slot as usize];
        if client.is_connected() {
            self.evictions.record(client, reason, limit, self.now);
            self.close_async(id);
        }
    }

    /// The memory of all clients' input and output. Shared bytes count once.
    pub fn memory(&self) -> usize {
        self.blocks.allocated() + self.private_bytes
    }

    /// Brings a client's part of [`Self::memory`] up to date. Deliveries do not, to stay cheap, so
    /// the total may lack one chunk for each stalled subscriber until the cron comes by.
    pub fn account(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        let bytes = client.input_bytes() + client.output.private_bytes();
        self.private_bytes = self.private_bytes - client.accounted + bytes;
        client.accounted = bytes;
    }

    /// Frees the blocks that only a few bytes keep alive, once they add up to much.
    pub fn repack_if_wasteful(&mut self) {
        if self.blocks.is_wasteful() {
            for (_, client) in &mut self.slots {
                client.output.repack(&mut self.blocks);
            }
        }
    }
}

/// Closing.
impl Clients {
    /// Stops serving a client, and closes it once its output is sent.
    pub fn close_after_reply(&mut self, id: ClientId) {
        let client = &mut self[id];
        if client.life == Life::Open {
            client.life = Life::Draining;
            if client.flush == Flush::Idle {
                client.flush = Flush::Queued;
                self.pending_messages.push_back(id);
            }
            // Its input is now read and dropped, so that it cannot be stuck writing.
            self.wake(id);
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
    pub fn drop_buffers(&mut self, id: ClientId) {
        let (client, blocks) = self.with_blocks(id);
        client.output.clear(blocks);
        (client.query, client.transaction) = (None, None);
        self.account(id);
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
        self.blocks.check_invariants(clients().flat_map(|client| client.output.spans()));
        assert_eq!(self.private_bytes, clients().map(|client| client.accounted).sum());
        assert_eq!(self.len(), clients().filter(|client| client.is_connected()).count());
        for (id, client) in self.iter() {
            let queues = self.pending_messages.iter().chain(&self.pending_replies);
            let queued = queues.filter(|&&queued| queued == id).count();
            assert_eq!(queued, usize::from(client.flush == Flush::Queued), "{client}");
            assert!(client.flush != Flush::Idle || client.output.is_empty(), "{client}");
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Address;
    use crate::config::Config;

    #[test]
    fn a_client_cut_by_its_own_command_is_sent_nothing_more() {
        let (mut clients, address) =
            (Clients::new(Limits::new(&Config::default())), Address::Unix("".into()));
        let id = clients.create(Peer { remote: address.clone(), local: address, fd: 0 }, true);
        clients.current = Some(id);
        let message = clients.blocks.store_scrap(b"message");
        clients.send_shared(id, message);
        clients.blocks.release(message);
        clients.evict(id, Reason::HardLimit, 0);
        clients.send_own_messages(id);
        assert_eq!((clients[id].output.len(), clients.memory()), (0, 0));
    }
}
