//! Replies that an extension makes out of turn, or piece by piece. Redis has no need of this, as it
//! makes each reply whole and at once.
//!
//! While a reply is unfinished, it and all before it lie in the client's `ahead`, and only that is
//! written. Messages go to its `output` as ever, so a delivery needs no further check.

use super::state::ClientId;
use super::table::Clients;
use crate::output::Output;

impl Clients {
    /// Queues bytes that are RESP already, ahead of any that are held.
    #[inline]
    pub fn stream(&mut self, id: ClientId, bytes: &[u8]) {
        self.stream_with(id, |out| out.extend_from_slice(bytes));
    }

    /// The same for bytes that `encode` makes.
    #[inline]
    pub fn stream_with(&mut self, id: ClientId, encode: impl FnOnce(&mut Vec<u8>)) {
        let (client, blocks) = self.with_blocks(id);
        if client.is_connected() {
            let output = client.ahead.as_deref_mut().unwrap_or(&mut client.output);
            output.append(blocks, encode);
        }
    }

    /// From now on, holds back all that is not streamed.
    pub fn hold_output(&mut self, id: ClientId) {
        let client = &mut self[id];
        if client.ahead.is_none() {
            client.ahead = Some(Box::new(std::mem::take(&mut client.output)));
        }
    }

    /// Lets what was held follow what was streamed.
    #[inline]
    pub fn release_output(&mut self, id: ClientId) {
        let (client, blocks) = self.with_blocks(id);
        if let Some(ahead) = client.ahead.take() {
            let held = std::mem::replace(&mut client.output, *ahead);
            client.output.take_over(blocks, held);
        }
    }

    /// Lets the first `length` bytes of what is held go, and holds on to the rest.
    pub fn release_front(&mut self, id: ClientId, length: usize) {
        let (client, blocks) = self.with_blocks(id);
        if let Some(ahead) = &mut client.ahead {
            ahead.take_front(blocks, &mut client.output, length);
        }
    }

    /// How many bytes of a client's output are held back.
    #[inline]
    pub fn held_bytes(&self, id: ClientId) -> usize {
        let client = &self[id];
        client.ahead.as_ref().map_or(0, |_| client.output.len())
    }

    /// Empties a client's output for the length of one command, whose reply is wanted apart.
    pub fn set_output_aside(&mut self, id: ClientId) -> Output {
        std::mem::take(&mut self[id].output)
    }

    /// Puts back what was set aside, and returns what has been queued since.
    pub fn restore_output(&mut self, id: ClientId, earlier: Output) -> Vec<u8> {
        let (client, blocks) = self.with_blocks(id);
        std::mem::replace(&mut client.output, earlier).into_bytes(blocks)
    }
}
