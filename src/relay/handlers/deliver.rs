//! What the upstream's messages, and its answers to publishes, need of the local subscriptions.
//!
//! The upstream takes names that PUBLISH here would refuse as too long for the patterns.

use log::warn;

use super::long_names::{count_matched, match_long_name};
use crate::client::Kind;
use crate::server::Server;
use crate::work::Work;

/// Queues a message for the local subscribers. One that may have missed it is disconnected.
pub fn deliver(server: &mut Server, kind: Kind, channel: &[u8], payload: &[u8]) {
    if kind == Kind::Channel && !server.pubsub.can_match(channel) {
        return deliver_on_long_name(server, channel, payload);
    }
    let clients = &mut server.clients;
    let published = server.pubsub.publish(clients, kind, channel, payload);
    server.note_work(published.work);
}

#[cold]
fn deliver_on_long_name(server: &mut Server, channel: &[u8], payload: &[u8]) {
    let pubsub = &mut server.pubsub;
    let matches = match_long_name(pubsub, channel);
    let sending = pubsub.publish_matched(&mut server.clients, channel, payload, &matches.patterns);
    server.note_work(matches.work + sending.work);
    for id in matches.left_out {
        if server.clients[id].is_open() {
            warn!(
                "Closing {}: its patterns cost too much to try on a channel's name of {} bytes",
                server.clients[id],
                channel.len()
            );
            server.close_after_reply(id);
        }
    }
}

/// The answer to a publish. Patterns may have come since its name was checked.
pub fn count_receivers(server: &mut Server, kind: Kind, channel: &[u8]) -> usize {
    if kind == Kind::Channel && !server.pubsub.can_match(channel) {
        let matches = match_long_name(&server.pubsub, channel);
        server.note_work(matches.work);
        return count_matched(&server.pubsub, channel, &matches);
    }
    server.note_work(server.pubsub.search_work(channel));
    server.pubsub.count_receivers(kind, channel)
}

/// Whether a whole batch of such names can be matched without a look at the clock.
#[inline]
pub fn is_quick_to_match(server: &Server, channel: &[u8]) -> bool {
    server.pubsub.search_work(channel) <= Work::SYSCALL
}
