//! *Markers* give the replies to a subscriber's data commands their places among its messages.
//!
//! A fence cannot: other clients publish between it and the command. So the conduit itself publishes
//! a marker, in the same write as the command, on a shard channel that only the link hears. Redis
//! runs what it has read from one client without a break. The messages ahead of the marker on the
//! link are thus the very ones that Redis would have sent ahead of the reply.
//!
//! ```text
//!   up the conduit   │ SPUBLISH marker │ GET │
//!   down the link    │ message 1 │ marker │ message 2 │
//!   to the client    │ message 1 │ reply  │ message 2 │
//! ```
//!
//! CLIENT PAUSE WRITE would hold a marker back, and with it a read that Redis answers. So a request
//! first waits for a canary, and has no marker if that is held.

use super::conduit::{Conduit, Conduits, Marker, Multi, Right};
use super::opening::LATER;
use super::order::held_up_to;
use super::state::{CanaryAhead, MarkerChannel, Passthrough, Subscription};
use super::state::{conduit_of, sender, session_of};
use crate::client::{ClientId, Kind};
use crate::commands::permission;
use crate::relay::handlers::{note_passed, outage, wake};
use crate::relay::{Canary, Echo, Reach, Relay, Tag, frame_cost};
use crate::resp::OwnedArgv;
use crate::server::{Outcome, Server};
use crate::time::{Nanos, SECOND};

/// Redis reads 16 KiB at a time, and serves other clients between two reads. So a marker is good
/// for this much, and one more request of that length.
const MOST_BEHIND_A_MARKER: usize = 8 * 1024;
/// After a refusal, the link does not try to subscribe for so long.
const BETWEEN_ATTEMPTS: Nanos = SECOND;

/// Lets the request of a subscriber, whose conduit is open, go on once it is known whether it can
/// have a marker.
pub fn wait_until_known(server: &mut Server, id: ClientId) -> Outcome {
    wait_for_channel(server, id)?;
    if needs_marker(server, id) {
        let canary = canary_for(server, id);
        if Relay::of(server).awaits_canary(canary, id) {
            return Err(LATER);
        }
    }
    Ok(())
}

/// Lets the canary for a subscriber's data command share a round trip with that command's fence.
pub fn send_canary_early(server: &mut Server, id: ClientId) {
    if needs_marker(server, id) {
        canary_for(server, id);
    }
}

/// One canary serves all the requests that had been read by then.
fn canary_for(server: &mut Server, id: ClientId) -> Canary {
    let bytes_in = server.clients[id].traffic.bytes_in;
    let known = session_of(server, id).canary;
    if let Some(known) = known.filter(|it| it.bytes_in == bytes_in) {
        return known.canary;
    }
    let canary = Relay::of(server).canary();
    session_of(server, id).canary = Some(CanaryAhead { canary, bytes_in });
    canary
}

/// Waits until the link hears markers, or has been refused them.
fn wait_for_channel(server: &mut Server, id: ClientId) -> Outcome {
    if sender(server, id).markers.right == Right::Untried && !may_publish_here(server, id) {
        sender(server, id).markers.right = Right::Refused;
    }
    let link = Relay::of(server).link_for(Kind::Channel, b"");
    let Some(link) = link.filter(|_| wants_markers(server, id)) else {
        return Ok(());
    };
    let now = server.now();
    let channel = MarkerChannel::of(server);
    match &mut channel.subscription {
        Subscription::Confirmed => return Ok(()),
        Subscription::Absent { next_attempt } if now < *next_attempt => return Ok(()),
        Subscription::Asked { waiters } => waiters.push(id),
        Subscription::Absent { .. } => {
            channel.subscription = Subscription::Asked { waiters: vec![id] };
            let name = channel.name.clone();
            Relay::of(server).request(link, Tag::Markers, &[b"SSUBSCRIBE", &name], 0);
        }
    }
    Err(LATER)
}

/// The upstream is likely to have the relay's rules, and would log a refusal as the client's.
fn may_publish_here(server: &mut Server, id: ClientId) -> bool {
    let channel = &MarkerChannel::of(server).name[..];
    let request = OwnedArgv::from_iter([b"spublish", channel, b""]);
    let row = server.commands.lookup(&request.whole());
    let user = server.clients[id].user;
    row.is_ok_and(|row| permission(server, user, row, &request.whole()).is_ok())
}

/// A pause lets no message through, and would hold a read back behind its marker.
fn wants_markers(server: &mut Server, id: ClientId) -> bool {
    conduit_of(server, id).is_some_and(|it| it.markers.right != Right::Refused)
        && !Relay::of(server).may_be_paused()
}

fn uses_markers(server: &mut Server, id: ClientId) -> bool {
    let subscription = &MarkerChannel::of(server).subscription;
    matches!(subscription, Subscription::Confirmed)
        && server.clients[id].is_subscribed()
        && wants_markers(server, id)
}

/// A request needs none if it goes in one write with the last, or joins a transaction.
fn needs_marker(server: &mut Server, id: ClientId) -> bool {
    let is_first = |it: &Conduit| !it.markers.is_unwritten && matches!(it.multi, Multi::Closed);
    conduit_of(server, id).is_some_and(is_first) && uses_markers(server, id)
}

/// Sends a marker ahead of a subscriber's request, if that needs one.
pub fn mark_request(server: &mut Server, id: ClientId) {
    if needs_marker(server, id) {
        send(server, id);
    }
}

/// Has a subscriber's next request wait for the replies so far, if Redis might read it apart from
/// its marker.
pub fn end_write_if_full(server: &mut Server, id: ClientId) {
    let conduit = sender(server, id);
    if conduit.markers.is_unwritten && conduit.output().len() >= MOST_BEHIND_A_MARKER {
        note_passed(server, id, true);
    }
}

/// Before a MULTI, finds out whether the client's user may publish markers. Inside the transaction,
/// a refusal would abort it. Returns whether there is an answer to wait for.
pub fn try_marker(server: &mut Server, id: ClientId) -> bool {
    let is_untried = sender(server, id).markers.right == Right::Untried;
    let is_needed = is_untried && uses_markers(server, id);
    if is_needed {
        mark_request(server, id);
    }
    is_needed
}

/// Sends a marker as the first command of a subscriber's transaction.
pub fn mark_transaction(server: &mut Server, id: ClientId) {
    if sender(server, id).markers.right == Right::Granted && uses_markers(server, id) {
        let echo = send(server, id);
        // Other markers go one at a time for each client, but a pipeline may hold many of these.
        if let Multi::Open(queued) = &mut sender(server, id).multi {
            queued.side_echo += echo;
        }
    }
}

/// Returns what the marker brings down the link.
fn send(server: &mut Server, id: ClientId) -> Echo {
    let passthrough = Passthrough::of(&mut server.extensions);
    let channel = &mut passthrough.marker_channel;
    channel.sent += 1;
    let payload = format!("{}.{}.{}", id.slot, id.generation, channel.sent);
    passthrough.conduits.sender(id).send_marker(&Marker {
        number: channel.sent,
        channel: &channel.name,
        payload: payload.as_bytes(),
    });
    Echo::of(frame_cost(channel.name.len() + payload.len()))
}

fn parse(payload: &[u8]) -> Option<(ClientId, u64)> {
    let mut words = str::from_utf8(payload).ok()?.split('.');
    let id = ClientId {
        slot: words.next()?.parse().ok()?,
        generation: words.next()?.parse().ok()?,
    };
    Some((id, words.next()?.parse().ok()?))
}

/// Takes a marker from the link. Every message ahead of it has been queued, and none behind it.
pub fn take_marker(server: &mut Server, payload: &[u8]) {
    if let Some((id, number)) = parse(payload)
        && let Some(conduit) = conduit_of(server, id)
    {
        let place = held_up_to(server, id, conduit);
        let conduit = Conduits::of(server).conduit(id).expect("it was seen");
        conduit.markers.note_arrival(number, place);
        resume_later(server, id);
    }
}

/// Takes the answer to the link's SSUBSCRIBE, of which there is none if the link was lost.
pub fn take_confirmation(server: &mut Server, reply: Option<&[u8]>) {
    let next_attempt = server.now() + BETWEEN_ATTEMPTS;
    let outcome = match reply {
        Some([b'>', ..]) => Subscription::Confirmed,
        _ => Subscription::Absent { next_attempt },
    };
    set_subscription(server, outcome);
}

/// All that the link has brought was ahead of the markers that are still under way.
pub fn main_link_lost(server: &mut Server) {
    set_subscription(server, Subscription::Absent { next_attempt: 0 });
    for id in Conduits::of(server).clients() {
        let place = held_up_to(server, id, conduit_of(server, id).expect("it was listed"));
        let conduit = Conduits::of(server).conduit(id).expect("it was listed");
        conduit.markers.give_up(place);
        resume_later(server, id);
    }
}

pub fn cron(server: &mut Server) {
    for id in Conduits::of(server).clients() {
        let conduit = conduit_of(server, id).expect("it was listed");
        if conduit.markers.is_awaited {
            give_up_if_overtaken(server, id);
        } else if conduit.expects_marker() && !conduit.has_moved {
            let quiet = server.now() - conduit.last_active;
            outage::suspect_pause(server, quiet);
        }
    }
}

/// Ends the wait for a marker that does not reach the link, as when a name leads to several servers.
fn give_up_if_overtaken(server: &mut Server, id: ClientId) {
    let fence = sender(server, id).markers.fence;
    let fence = fence.unwrap_or_else(|| Relay::of(server).fence(Reach::MainLink, None));
    sender(server, id).markers.fence = Some(fence);
    if Relay::of(server).has_passed(fence) {
        let markers = &mut sender(server, id).markers;
        markers.right = Right::Refused;
        markers.give_up(0);
        resume_later(server, id);
    }
}

fn set_subscription(server: &mut Server, subscription: Subscription) {
    let former = std::mem::replace(&mut MarkerChannel::of(server).subscription, subscription);
    if let Subscription::Asked { waiters } = former {
        for id in waiters {
            if server.clients.get(id).is_some() {
                wake(server, id);
            }
        }
    }
}

fn resume_later(server: &mut Server, id: ClientId) {
    if awaits_marker(server, id) {
        MarkerChannel::of(server).resumable.push(id);
    }
}

/// Whether a client's conduit must not be read for now.
#[inline]
pub fn awaits_marker(server: &Server, id: ClientId) -> bool {
    conduit_of(server, id).is_some_and(|conduit| conduit.markers.is_awaited)
}
