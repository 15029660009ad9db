//! What the scheduler calls as it moves a conduit's bytes.
//!
//! A conduit is read only as fast as its client reads, so a large reply waits in the upstream's
//! buffer and not in ours. While the client has only a part of a value, its messages are held back.

use super::closing::{fail, is_blocked};
use super::conduit::{Conduits, Event, Hold, Trouble};
use super::loans::write_off_if_unread;
use super::login;
use super::markers::awaits_marker;
use super::opening::UNREACHABLE;
use super::order::{adjust_hold, may_lag, release, release_all};
use super::state::{MarkerChannel, Passthrough, conduit_of, conduit_room, sender, session_of};
use crate::client::{Client, ClientId, Flush, Holder, Life, Replier, Wait};
use crate::relay::Relay;
use crate::relay::handlers::{counts, outage, wake};
use crate::resp::Protocol;
use crate::server::Server;
use crate::work::Work;

/// The kernel takes this much at once only while the peer reads, so that is a sign of life.
const LARGE_WRITE: usize = 32 * 1024;

/// How many bytes may be read from a client's conduit now.
pub fn room_to_read(server: &Server, id: ClientId) -> usize {
    match awaits_marker(server, id) {
        true => 0,
        false => conduit_room(server, id),
    }
}

/// Takes what was read from a client's conduit.
pub fn take_from_conduit(server: &mut Server, id: ClientId, bytes: &[u8]) {
    let Some(mut conduit) = Conduits::of(server).take_out(id) else {
        return;
    };
    let now = server.now();
    Conduits::of(server).note_input(&mut conduit, now);
    let was_opening = conduit.setups > 0;
    let most_collected = server.clients.limits.request;
    // A hold that only keeps a value in one piece ends with that value.
    let may_lag = may_lag(&server.clients[id], &conduit);
    let mut hold = std::mem::take(&mut conduit.hold);
    let outcome = conduit.receive(bytes, most_collected, |event| match event {
        Event::Boundary if may_lag => {}
        event => act_on(server, id, &mut hold, event),
    });
    conduit.hold = hold;
    if was_opening && conduit.setups == 0 {
        outage::stop_waiting(server, id);
        login::note_acceptance(server, id);
    }
    adjust_hold(server, id, &mut conduit);

    let client = &server.clients[id];
    conduit.sent_at = client.traffic.bytes_out + client.output().len() as u64;
    if client.life() == Life::Draining && !conduit.awaited.is_owed() {
        server.clients.schedule_visit(id);
    }
    server.clients.schedule_write(id, false);
    server.clients.check_output_limits(id);
    let is_waiting = conduit.keeps_client_waiting();
    let is_full = conduit.awaited.size() >= server.clients.limits.reply_backlog;
    let needs_beacons_off = conduit.has_needless_beacons();
    Conduits::of(server).put_back(conduit);
    if needs_beacons_off {
        sender(server, id).stop_beacons();
    }
    write_off_if_unread(server, id);
    account_for_conduit(server, id);
    server.note_work(Work::copying(bytes.len()));

    match outcome {
        Ok(()) if is_waiting || is_full => {}
        Ok(()) => wake(server, id),
        Err(Trouble::Broken(reason)) => fail(server, id, reason, UNREACHABLE.as_bytes()),
        Err(Trouble::Refused(error)) => {
            let reason = "it refused the client's login, database or transaction";
            let error = login::explain(server, id, error);
            fail(server, id, reason, &error);
        }
    }
}

/// Goes on with the replies whose markers have come.
pub fn resume_conduits(server: &mut Server) {
    for id in std::mem::take(&mut MarkerChannel::of(server).resumable) {
        if awaits_marker(server, id) {
            take_from_conduit(server, id, &[]);
            // Its socket may have more.
            Conduits::of(server).changed.push_back(id);
        }
    }
}

#[inline]
fn act_on(server: &mut Server, id: ClientId, hold: &mut Hold, event: Event) {
    match event {
        Event::Output(bytes) => stream(server, id, bytes),
        Event::Boundary => release_all(server, id, hold),
        Event::Release(place) => release(server, id, hold, place),
        Event::Beacon(place) => {
            hold.beacon.take_if(|&mut awaited| awaited == place);
            release(server, id, hold, place);
        }
        Event::Repaid(loan) => Relay::of(server).repay(loan),
        Event::Published { publish, receivers } => {
            let receivers = counts::receivers_by_conduit(server, &publish, receivers);
            server
                .clients
                .writer(id, Replier::Extension)
                .count(receivers);
        }
        Event::Push(push) => send_push(server, id, &push),
        Event::Selected(db) => server.clients[id].db = db,
        Event::Named(name) => server.clients[id].name = name,
        Event::Answer(reply) => session_of(server, id).answer = Some(reply),
    }
}

/// Queues bytes that are RESP already, ahead of any that are held.
#[inline]
fn stream(server: &mut Server, id: ClientId, bytes: &[u8]) {
    server.clients.writer(id, Replier::Extension).raw(bytes);
}

/// RESP2 has no pushes, so there an invalidation goes as a message, and only to a subscriber.
fn send_push(server: &mut Server, id: ClientId, push: &[u8]) {
    const AS_PUSH: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";
    const AS_MESSAGE: &[u8] = b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n";
    let client = &server.clients[id];
    if client.protocol == Protocol::Resp3 {
        stream(server, id, push);
    } else if let Some(keys) = push.strip_prefix(AS_PUSH)
        && client.is_subscribed()
    {
        // After a flush there is a null in the place of the keys.
        let keys = if keys == b"_\r\n" { b"$-1\r\n" } else { keys };
        stream(server, id, &[AS_MESSAGE, keys].concat());
    }
}

/// Takes note that a client has been written to, and that more of its output is held back.
pub fn note_held_output(server: &mut Server, id: ClientId) {
    let passthrough = Passthrough::of(&mut server.extensions);
    passthrough.held_back.push_back(id);
}

/// Whether a parked client's input has to be taken all the same.
///
/// Many libraries write a whole pipeline before they read. One that waits for replies which it
/// does not read would never get to its end. And a blocked client's hang-up comes behind its input.
pub fn must_read_while_parked(server: &mut Server, id: ClientId) -> bool {
    if conduit_of(server, id).is_none() {
        return false;
    }
    let limits = &server.clients.limits;
    let most_input = limits.reply_backlog.min(limits.query / 2);
    let client = &server.clients[id];
    let has_room = client.input_bytes() < most_input;
    let waits_for_conduit = client.phase.waits_for() == Some(Wait::Extension);
    let is_stalled = client.flush() == Flush::Blocked;
    has_room && waits_for_conduit && (is_stalled || is_blocked(server, id))
}

/// Charges a client, which may be gone, with what its conduit holds.
pub fn account_for_conduit(server: &mut Server, id: ClientId) {
    if server.clients.get(id).is_some_and(Client::is_connected) {
        // Nothing more can come from a conduit that has ended.
        if conduit_of(server, id).is_none() {
            server.clients.release_output(id, Replier::Extension);
            server.clients.schedule_write(id, false);
        }
        let conduit = conduit_of(server, id);
        let bytes = conduit.map_or(0, |conduit| conduit.size());
        server.clients.set_held(id, Holder::Extension, bytes);
    }
}

/// Takes note that the kernel has accepted `length` bytes of a conduit's output.
pub fn conduit_written(server: &mut Server, id: ClientId, length: usize) {
    let limit = server.config.upstream.queue_limit;
    let conduit = Conduits::of(server).conduit(id).expect("it was written to");
    let was_full = conduit.output().len() >= limit;
    conduit.consume_output(length);
    conduit.has_moved |= length >= LARGE_WRITE;
    if was_full && conduit.output().len() < limit {
        wake(server, id);
    }
    write_off_if_unread(server, id);
}
