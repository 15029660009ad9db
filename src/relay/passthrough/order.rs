//! Keeps a client's messages behind the replies and invalidations that Redis sent it first.
//!
//! Those come down its conduit, and the messages down the link. So the client's output is held back
//! while the conduit may have something older:
//!
//! - A subscriber's messages wait for the replies that it is owed.
//! - All that the relay has for a client that tracks keys waits for a fence on the conduit.
//!
//! A conduit that is blocked, or inside a transaction, cannot answer a fence. A subscriber's takes
//! [beacons](super::conduit::Beacons) instead. Where the upstream refuses those, a fence on the link
//! stands in. By the time that it passes, the upstream has long written to both connections.

use super::conduit::{Beacons, Conduit, Conduits, Expect, Hold, Multi, Patience};
use super::state::{Passthrough, conduit_of, conduit_room, sender};
use crate::client::{Client, ClientId, Kind, Replier};
use crate::relay::handlers::note_passed;
use crate::relay::{Reach, Relay, Tag};
use crate::server::Server;

/// Whether the conduit may have something that is older than what the client's output gets next.
#[inline]
pub fn may_lag(client: &Client, conduit: &Conduit) -> bool {
    // A client that is closing has no subscriptions left, but its last messages keep their place.
    let has_last_messages = !client.is_open() && client.is_held_by(Replier::Extension);
    let has_messages = client.is_subscribed() || has_last_messages;
    conduit.hold.is_tracking || (conduit.awaited.is_owed() && has_messages)
}

/// Holds a client's output or lets it go, as its conduit's state now demands.
#[inline]
pub fn adjust_hold(server: &mut Server, id: ClientId, conduit: &mut Conduit) {
    let client = &server.clients[id];
    // Behind a part of a reply only a message can come, since later replies wait their turn.
    let has_messages = client.is_listening() || server.clients.held_bytes(id) > 0;
    let is_exposed = conduit.reading.is_push || has_messages;
    if may_lag(client, conduit) || (is_exposed && conduit.is_inside_value()) {
        server.clients.hold_output(id, Replier::Extension);
    } else {
        release_all(server, id, &mut conduit.hold);
    }
}

#[inline]
pub fn release_all(server: &mut Server, id: ClientId, hold: &mut Hold) {
    hold.released += server.clients.held_bytes(id) as u64;
    server.clients.release_output(id, Replier::Extension);
}

/// Lets go of what is held up to `place`.
pub fn release(server: &mut Server, id: ClientId, hold: &mut Hold, place: u64) {
    let length = place.saturating_sub(hold.released) as usize;
    // A client that has been cut holds nothing.
    let length = length.min(server.clients.held_bytes(id));
    hold.released += length as u64;
    server.clients.release_front(id, length);
}

/// Prepares for a request of the client's to go up its conduit. What is held now is older than
/// its reply.
#[inline]
pub fn before_request(server: &mut Server, id: ClientId) {
    if server.clients.held_bytes(id) > 0 {
        with_conduit(server, id, mark);
    }
    if server.clients[id].is_subscribed() {
        server.clients.hold_output(id, Replier::Extension);
    }
    // A command that is only queued does nothing yet.
    if !server.clients[id].phase.is_in_transaction() {
        note_passed(server, id, false);
    }
}

/// Has all that is held now let go, once the conduit has caught up with it.
fn mark(server: &mut Server, id: ClientId, conduit: &mut Conduit) {
    let place = held_up_to(server, id, conduit);
    if !conduit.hold.is_tracking || place <= conduit.hold.marked {
        return;
    }
    conduit.hold.marked = place;
    conduit.fence_invalidations();
    if !matches!(conduit.multi, Multi::Closed) {
        // The client's own request is about to follow, and its reply has to do for a fence.
        conduit.awaited.push(Expect::ReleaseAtReply(place), false);
    } else if conduit.awaited.len() == 0 && !conduit.is_inside_value() {
        release(server, id, &mut conduit.hold, place);
        server.clients.schedule_write(id, true);
    } else {
        conduit.awaited.push(Expect::Release(place), false);
    }
}

/// Sends fences for the output that has been held since the last turn, and acts on those of the
/// link that have passed.
pub fn advance(server: &mut Server) {
    while let Some(id) = Passthrough::of(&mut server.extensions)
        .held_back
        .pop_front()
    {
        // A client that is behind will be named again when it is next written to.
        if conduit_room(server, id) > 0 {
            with_conduit(server, id, fence_held);
        }
    }
    while let Some(&(fence, id)) = Passthrough::of(&mut server.extensions).link_fences.front()
        && Relay::of(server).has_passed(fence)
    {
        Passthrough::of(&mut server.extensions)
            .link_fences
            .pop_front();
        let awaited = conduit_of(server, id).and_then(|conduit| conduit.hold.link_fence);
        if awaited.is_some_and(|(awaited, _)| awaited == fence) {
            // A client that is behind keeps its messages where its output limit counts them.
            let has_room = conduit_room(server, id) > 0;
            with_conduit(server, id, |server, id, conduit| {
                let (_, place) = conduit.hold.link_fence.take().expect("it was seen");
                if has_room && !conduit.is_inside_value() {
                    release(server, id, &mut conduit.hold, place);
                }
            });
            server.clients.schedule_write(id, true);
        }
    }
}

/// A client has one fence under way at a time, which is for all that was held by then.
fn fence_held(server: &mut Server, id: ClientId, conduit: &mut Conduit) {
    let hold = &mut conduit.hold;
    let may_block = conduit.patience >= Patience::Unknown;
    let is_queuing = hold.is_tracking && !matches!(conduit.multi, Multi::Closed);
    if !may_block && !is_queuing {
        if hold.marked <= hold.released {
            mark(server, id, conduit);
        }
        return;
    }
    match conduit.beacons {
        // Its confirmation will bring the client here again.
        Beacons::Asked => {}
        Beacons::On if !conduit.hold.has_no_beacons => send_beacon(server, id, conduit),
        _ => fence_by_link(server, id, conduit),
    }
}

fn send_beacon(server: &mut Server, id: ClientId, conduit: &mut Conduit) {
    let place = held_up_to(server, id, conduit);
    if conduit.hold.beacon.is_some() || place == conduit.hold.released {
        return;
    }
    let relay = Relay::of(server);
    let link = relay.link_for(Kind::Channel, b"");
    let (Some(link), Some(channel)) = (link, conduit.beacon_channel()) else {
        return fence_by_link(server, id, conduit);
    };
    conduit.hold.beacon = Some(place);
    let payload = place.to_string();
    let words = [b"SPUBLISH", channel.as_bytes(), payload.as_bytes()];
    relay.request(link, Tag::Beacon { client: id, place }, &words, 0);
}

/// Takes the upstream's answer to a beacon, of which there is none if the link was lost.
pub fn take_beacons_answer(server: &mut Server, id: ClientId, place: u64, reply: Option<&[u8]>) {
    let was_refused = reply.is_some_and(|reply| reply.starts_with(b"-"));
    let is_lost = was_refused || matches!(reply, None | Some(b":0\r\n"));
    if is_lost && conduit_of(server, id).is_some_and(|it| it.hold.beacon == Some(place)) {
        with_conduit(server, id, |server, id, conduit| {
            conduit.hold.beacon = None;
            conduit.hold.has_no_beacons |= was_refused;
            fence_by_link(server, id, conduit);
        });
    }
}

fn fence_by_link(server: &mut Server, id: ClientId, conduit: &mut Conduit) {
    if conduit.hold.link_fence.is_none() && !conduit.is_inside_value() {
        let fence = Relay::of(server).fence(Reach::MainLink, None);
        conduit.hold.link_fence = Some((fence, held_up_to(server, id, conduit)));
        Passthrough::of(&mut server.extensions)
            .link_fences
            .push_back((fence, id));
    }
}

/// The place at the end of a client's held output.
pub fn held_up_to(server: &Server, id: ClientId, conduit: &Conduit) -> u64 {
    conduit.hold.released + server.clients.held_bytes(id) as u64
}

/// Lends `change` the conduit of a client that has one, beside the rest of the server.
fn with_conduit(
    server: &mut Server,
    id: ClientId,
    change: impl FnOnce(&mut Server, ClientId, &mut Conduit),
) {
    sender(server, id);
    let mut conduit = Conduits::of(server).take_out(id).expect("it has one");
    change(server, id, &mut conduit);
    let client = &server.clients[id];
    conduit.sent_at = client.traffic.bytes_out + client.output().len() as u64;
    Conduits::of(server).put_back(conduit);
}
