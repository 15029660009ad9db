//! Keeps messages from landing inside a reply that is unfinished (Redis: `pending_push_messages`).
//!
//! A subscriber that publishes gets its reply first, and then its own message. In a transaction,
//! the messages wait for the whole of EXEC's array. An extension may take many turns over a reply.
//!
//! Redis asks at each delivery whether the receiver is in the middle of a reply. Here the reply
//! moves out of the way instead: it goes *ahead*, with all that came before it. Messages join the
//! client's `output` as ever, and are *held* there, as only what is ahead gets written.
//!
//! ```text
//!               ahead                       output
//!   │ earlier bytes │ reply ...      │ message │ message ...
//! ```

use super::state::{Ahead, ClientId, Replier};
use super::table::Clients;

impl Clients {
    /// Holds back all that is queued from now on, other than what `replier` writes.
    ///
    /// A command may do so while an extension does, and must release its own hold before it ends.
    #[inline]
    pub fn hold_output(&mut self, id: ClientId, replier: Replier) {
        let client = &mut self[id];
        if !client.is_held_by(replier) {
            let output = std::mem::take(&mut client.output);
            client.ahead.push(Ahead { replier, output });
        }
    }

    /// Ends the hold of `replier`, if it has one. What was held then follows its reply.
    #[inline]
    pub fn release_output(&mut self, id: ClientId, replier: Replier) {
        if self[id].is_held_by(replier) {
            self.release_front(id, self.held_bytes(id));
            let (client, blocks) = self.with_blocks(id);
            client.output.clear(blocks);
            client.output = client.ahead.pop().expect("it is held").output;
            client.ahead.shrink_to_fit();
        }
    }

    /// Lets the first `length` bytes of what is held go, and holds on to the rest.
    pub fn release_front(&mut self, id: ClientId, length: usize) {
        let (client, blocks) = self.with_blocks(id);
        if let Some(ahead) = client.ahead.last_mut() {
            ahead.output.take_front(blocks, &mut client.output, length);
        }
    }

    /// How many bytes of a client's backlog are held back.
    #[inline]
    pub fn held_bytes(&self, id: ClientId) -> usize {
        let client = &self[id];
        client.ahead.last().map_or(0, |_| client.output.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Limits;
    use crate::config::Config;
    use crate::sim::rig;

    fn one_client() -> (Clients, ClientId) {
        let mut clients = Clients::new(Limits::new(&Config::default()));
        let id = clients.create(rig::peer(), true);
        (clients, id)
    }

    fn deliver(clients: &mut Clients, id: ClientId, message: &[u8]) {
        clients.send_direct(id, |out| out.extend_from_slice(message));
    }

    /// Takes what a socket would be given now.
    fn write(clients: &mut Clients, id: ClientId) -> String {
        let mut slices = [std::io::IoSlice::new(&[]); 16];
        let slices = clients[id].output().gather(&clients.blocks, &mut slices);
        let bytes = Vec::from_iter(slices.iter().flat_map(|slice| slice.iter().copied()));
        clients.written(id, bytes.len());
        String::from_utf8(bytes).unwrap()
    }

    #[test]
    fn a_command_may_hold_output_while_an_extension_does() {
        let (mut clients, id) = one_client();
        deliver(&mut clients, id, b"old ");
        clients.hold_output(id, Replier::Extension);
        deliver(&mut clients, id, b"message ");
        clients.hold_output(id, Replier::Command);
        clients.reply(id).raw(b"re");
        deliver(&mut clients, id, b"own");
        clients.reply(id).raw(b"ply ");
        assert_eq!(clients[id].backlog(), "old message reply own".len());
        clients.release_output(id, Replier::Command);

        clients.writer(id, Replier::Extension).raw(b"late ");
        assert_eq!(write(&mut clients, id), "old late ");
        clients.release_output(id, Replier::Extension);
        assert_eq!(write(&mut clients, id), "message reply own");
        assert_eq!(clients.memory(), 0);
    }

    #[test]
    fn a_client_cut_by_its_own_command_is_sent_nothing_more() {
        let (mut clients, id) = one_client();
        clients.reply(id).ok();
        clients.hold_output(id, Replier::Command);
        deliver(&mut clients, id, b"message");
        clients.close_async(id);
        clients.reply(id).ok();
        clients.release_output(id, Replier::Command);
        assert_eq!((clients[id].backlog(), clients.memory()), (0, 0));
    }
}
