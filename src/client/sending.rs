//! Queuing replies and messages on clients, within their output limits (Redis: `addReply`).

use super::eviction::Reason;
use super::phase::Wait;
use super::reply::Reply;
use super::state::{ClientId, Flush, Life, Replier, ReplyMode};
use super::table::Clients;
use crate::output::{Output, Span};
use crate::resp::Protocol;

impl Clients {
    /// The writer for a command's reply, which CLIENT REPLY can silence.
    #[inline]
    pub fn reply(&mut self, id: ClientId) -> Reply<'_> {
        let is_wanted = self[id].reply_mode == ReplyMode::On;
        let mut reply = self.writer(id, Replier::Command);
        reply.output = reply.output.filter(|_| is_wanted);
        reply
    }

    /// The writer for a subscription's confirmation, which CLIENT REPLY cannot silence.
    #[inline]
    pub fn confirmation(&mut self, id: ClientId) -> Reply<'_> {
        self.writer(id, Replier::Command)
    }

    /// The writer for a reply of `replier`, which goes ahead of the output that it holds.
    #[inline]
    pub fn writer(&mut self, id: ClientId, replier: Replier) -> Reply<'_> {
        let (client, blocks) = self.with_blocks(id);
        let protocol = client.protocol;
        let is_connected = client.is_connected();
        Reply {
            output: is_connected.then(|| client.output_for(replier)),
            blocks,
            protocol,
        }
    }

    /// Has the running command's replies go to `output`. Returns the one that they went to.
    pub fn swap_replies(&mut self, id: ClientId, output: Output) -> Output {
        std::mem::replace(self[id].output_for(Replier::Command), output)
    }

    /// The protocol to encode a message in, if the client still takes messages.
    #[inline]
    pub fn receiving(&self, id: ClientId) -> Option<Protocol> {
        let client = &self[id];
        (client.life == Life::Open).then_some(client.protocol)
    }

    /// Whether a subscriber can be sent this much and still be under every limit.
    #[inline]
    pub fn has_room(&self, id: ClientId, bytes: usize) -> bool {
        self[id].backlog() + bytes < self.limits.subscriber_alarm
    }

    /// Delivers bytes that are stored once for many clients.
    #[inline(always)]
    pub fn send_shared(&mut self, id: ClientId, span: Span) {
        let (client, blocks) = self.with_blocks(id);
        client.output.share(blocks, span);
        self.delivered(id);
    }

    /// Delivers a message that is encoded straight into the output of a client.
    #[inline]
    pub fn send_direct(&mut self, id: ClientId, encode: impl FnOnce(&mut Vec<u8>)) {
        let (client, blocks) = self.with_blocks(id);
        client.output.append(blocks, encode);
        self.delivered(id);
    }

    #[inline]
    fn delivered(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        if client.flush == Flush::Idle {
            client.flush = Flush::Queued;
            self.pending_messages.push_back(id);
        }
        if client.backlog() >= self.limits.backlog_alarm {
            self.backlog_has_grown(id);
        }
    }

    #[cold]
    fn backlog_has_grown(&mut self, id: ClientId) {
        let backlog = self[id].backlog();
        self.end_delay(id);
        if self[id].flush == Flush::Queued && backlog >= self.limits.backlog_per_round {
            self.quota.has_large_backlog = true;
        }
        if backlog >= self.limits.subscriber_alarm {
            self.check_output_limits(id);
        }
    }

    /// Has a client's replies written: at once, or after the messages that are waiting.
    pub fn schedule_write(&mut self, id: ClientId, after_messages: bool) {
        let client = &mut self.slots[id.slot as usize];
        if client.backlog() == 0 {
            return;
        }
        client.has_reply = true;
        if matches!(client.flush, Flush::Idle | Flush::Delayed) {
            client.flush = Flush::Queued;
            let queue = if after_messages {
                &mut self.pending_messages
            } else {
                &mut self.pending_replies
            };
            queue.push_back(id);
        }
    }

    /// Takes note that the socket accepted `length` bytes of the output.
    pub fn written(&mut self, id: ClientId, length: usize) {
        let client = &mut self.slots[id.slot as usize];
        let output = client.outputs_mut().next().expect("it has at least one");
        output.consume(&mut self.blocks, length);
        client.traffic.bytes_out += length as u64;
        client.last_interaction = self.now;
        if client.over_soft_since.is_some() && client.backlog() < self.limits.of(client).soft {
            client.over_soft_since = None;
        }
        if let Some(Wait::Backlog(limit)) = client.phase.waits_for()
            && client.backlog() < limit
        {
            self.wake(id);
        }
        self.note_movement(id);
    }

    /// Takes note of how a visit to a client's socket ended. What is `Queued` gets another.
    pub fn visited(&mut self, id: ClientId, flush: Flush) {
        let client = &mut self[id];
        client.flush = flush;
        client.has_reply &= flush != Flush::Idle;
        match flush {
            Flush::Queued => self.pending_messages.push_back(id),
            Flush::Idle => self.took_all(id),
            Flush::Blocked => client.has_leftovers = true,
            Flush::Delayed => {}
        }
    }

    /// Lets a client that is due a write wait for more, if it has only a few messages.
    pub fn delay_write(&mut self, id: ClientId) -> bool {
        let is_small = self[id].backlog() < self.limits.backlog_alarm;
        let client = &mut self[id];
        let may_wait = is_small && client.is_open() && !client.has_reply;
        if may_wait {
            client.flush = Flush::Delayed;
        }
        may_wait
    }

    pub fn end_delay(&mut self, id: ClientId) {
        if self[id].flush == Flush::Delayed {
            self[id].flush = Flush::Queued;
            self.pending_messages.push_back(id);
        }
    }

    /// Takes note that a client's socket has room.
    pub fn writable(&mut self, id: ClientId) {
        if self[id].flush == Flush::Blocked {
            self[id].flush = Flush::Queued;
            self.pending_messages.push_back(id);
        }
    }
}

/// Limits.
impl Clients {
    /// Cuts a client whose backlog is past a limit (Redis: `checkClientOutputBufferLimits`).
    #[cold]
    pub fn check_output_limits(&mut self, id: ClientId) {
        let client = &mut self.slots[id.slot as usize];
        let limit = self.limits.of(client);
        if client.backlog() >= limit.hard {
            return self.evict(id, Reason::HardLimit, limit.hard);
        }
        if client.backlog() < limit.soft {
            client.over_soft_since = None;
            return;
        }
        let since = *client.over_soft_since.get_or_insert(self.now);
        // A client that has not been offered the bytes yet is not the slow one.
        if client.flush == Flush::Blocked && self.now - since > limit.soft_time {
            self.evict(id, Reason::SoftLimit, limit.soft);
        }
    }

    /// Keeps a record of a client that is about to be closed for passing `limit`.
    pub fn record_eviction(&mut self, id: ClientId, reason: Reason, limit: usize) {
        let client = &self.slots[id.slot as usize];
        self.evictions.record(client, reason, limit, self.now);
    }

    /// Closes a client for holding too much, and keeps a record of it.
    pub fn evict(&mut self, id: ClientId, reason: Reason, limit: usize) {
        if self[id].is_connected() {
            self.record_eviction(id, reason, limit);
            self.close_async(id);
        }
    }
}
