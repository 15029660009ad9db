//! What operators do on purpose: they pause the upstream, and restart a relay.
//!
//! Neither is a harm. A pause must cost nobody anything but time. A shutdown closes a relay's
//! clients, but each has first been told all that it is owed.

use super::author::Persona;
use super::client::{Client, Place};
use super::fault::{Fault, Findings};
use super::ledger::{Ledger, describe};
use super::scenario::{Faults, Scenario};
use super::world::World;
use crate::sim::machine::Ending;
use crate::sim::redis::Pause;

/// Three times the shortest `upstream-timeout`.
const LONG_PAUSE_TICKS: usize = 30;

impl World {
    /// Returns whether it could. A relay takes a silent link to a paused server to be empty, so no
    /// pause begins while the network holds messages back.
    fn pause(&mut self) -> bool {
        self.settle();
        if self.cables.iter().any(|it| it.is_link && it.is_frozen) {
            return false;
        }
        let pauses = [Pause::Writes, Pause::Writes, Pause::All];
        self.upstream.set_pause(self.random.choice(pauses));
        self.follow_overflows();
        self.tally.add("pauses", 1);
        true
    }

    pub fn unpause(&mut self) {
        self.upstream.set_pause(None);
        self.follow_overflows();
    }

    /// Begins or ends a pause, during which all else goes on as usual.
    pub fn toggle_pause(&mut self) {
        match self.upstream.pause {
            Some(_) => self.unpause(),
            None => _ = self.pause(),
        }
    }

    /// A pause that outlasts `upstream-timeout`, on a network that does not lag meanwhile.
    pub fn pause_for_long(&mut self) {
        let was_paused = self.upstream.pause.is_some();
        if !self.pause() {
            return;
        }
        // The silence so far, lag included, would count against the new timeout.
        if was_paused {
            self.let_time_pass(LONG_PAUSE_TICKS);
        }
        self.relays.iter_mut().for_each(|it| it.set_timeout(1));
        for _ in 0..LONG_PAUSE_TICKS {
            let active = self.clients.iter().filter(|client| client.is_active());
            let active = Vec::from_iter(active.map(|client| client.number));
            if let Some(&who) = self
                .random
                .choice(&active)
                .filter(|_| self.random.u8(..4) == 0)
            {
                self.author(who).go_on();
            }
            self.let_time_pass(1);
        }
        self.unpause();
        self.settle();
        let timeout = self.scenario.timeout();
        self.relays
            .iter_mut()
            .for_each(|it| it.set_timeout(timeout));
        self.tally.add("long pauses", 1);
    }

    pub fn shut_down(&mut self, relay: usize) {
        if self.relays[relay].is_stopping() {
            return;
        }
        let now = self.stamp();
        let is_here = |it: &&mut Client| it.place == Place::Relay(relay) && !it.is_closed();
        for client in self.clients.iter_mut().filter(is_here) {
            client.shutdown = Some(now);
        }
        self.relays[relay].shut_down();
        self.tally.add("shutdowns", 1);
    }
}

/// A request that a shutdown leaves without an answer has not run, so it can be sent again.
pub fn check_unanswered(ledger: &Ledger, client: &Client, findings: &mut Findings) {
    if client.shutdown.is_none() || client.farewell.is_some() || ledger.harm_to(client).is_any() {
        return;
    }
    // A pop that waits is given up, and with it whatever is behind.
    let positions = client.answered..client.requests.len();
    for position in positions.take_while(|&at| !client.requests[at].is("blpop")) {
        let work = &ledger.work[client.number][position];
        if work.iter().any(|it| it.step.is_some()) {
            let evidence = format!("{}: it ran in a shutdown", describe(client, position));
            findings.add(Fault::PhantomRequest, evidence);
        }
    }
}

/// With pass-through, on a network that does no harm.
fn calm_world() -> World {
    World::with(0, |seed, random| Scenario {
        passthrough: true,
        tls: false,
        faults: Faults::None,
        keeps: false,
        has_strict_acl: false,
        ..Scenario::new(seed, random)
    })
}

#[test]
fn requests_behind_a_pop_run_after_a_hang_up_unless_it_blocks() {
    for state in ["WATCH k0", "CLIENT TRACKING ON", "PING"] {
        for has_item in [true, false] {
            let mut world = calm_world();
            world.start();
            let who = world.connect(Some(0), Persona::PLAIN);
            world.author(who).greet();
            world.author(who).say(state);
            world.author(who).say("MGET k0");
            if has_item {
                world.author(who).say("RPUSH l0 item");
            }
            world.let_time_pass(10);
            for request in ["BLPOP l0 0", "MULTI", "SET k1 v", "EXEC", "INFO keyspace"] {
                world.author(who).say(request);
            }
            world.clients[who].wire.borrow_mut().end(Ending::HalfClose);
            world.let_time_pass(5);
            let client = &world.clients[who];
            assert!(client.is_closed(), "{state}");
            let expected = if has_item { 0 } else { 5 };
            assert_eq!(client.unanswered().len(), expected, "{state}");
        }
    }
}

#[test]
fn a_pause_is_seen_in_time_wherever_it_falls_between_two_heartbeats() {
    for request in ["SET k0 v", "PUBSUB NUMSUB a"] {
        for ticks in 0..10 {
            let mut world = calm_world();
            world.let_time_pass(10 + ticks);
            world.relays[0].set_timeout(1);
            let who = world.connect(Some(0), Persona::PLAIN);
            world.author(who).greet();
            world.settle();
            world.upstream.pause = Some(Pause::All);
            world.author(who).say(request);
            world.let_time_pass(LONG_PAUSE_TICKS);
            world.unpause();
            world.let_time_pass(LONG_PAUSE_TICKS);
            let unanswered = world.clients[who].unanswered();
            assert!(unanswered.is_empty(), "{request} after {ticks}");
        }
    }
}

#[test]
fn a_pause_is_waited_out_by_a_request_whose_first_conduit_failed() {
    let mut world = calm_world();
    world.let_time_pass(10);
    world.relays[0].set_timeout(1);
    let who = world.connect(Some(0), Persona::PLAIN);
    world.author(who).greet();
    world.settle();
    world.upstream.pause = Some(Pause::All);
    world.author(who).say("SET k0 v");
    world.settle();
    let conduit = world.cables.iter().find(|it| !it.is_link).unwrap();
    conduit.cut(&mut world.upstream);
    world.let_time_pass(LONG_PAUSE_TICKS);
    world.unpause();
    world.let_time_pass(LONG_PAUSE_TICKS);
    assert!(!world.clients[who].is_closed());
    assert!(world.clients[who].unanswered().is_empty());
}

#[test]
fn a_client_that_hangs_up_behind_a_pop_and_reads_nothing_lets_the_relay_sleep() {
    let mut world = calm_world();
    world.start();
    let who = world.connect(Some(0), Persona::PLAIN);
    world.author(who).greet();
    let value = "v".repeat(6000);
    world.author(who).say(&format!("SET k0 {value}"));
    world.let_time_pass(1);
    world.clients[who].is_stalled = true;
    world.clients[who].wire.borrow_mut().window = 1000;
    let reads = ["MGET k0"; 100].into_iter();
    for request in reads.chain(["BLPOP l0 0", "INFO keyspace"]) {
        world.author(who).say(request);
    }
    world.let_time_pass(1);
    world.clients[who].wire.borrow_mut().end(Ending::HalfClose);
    // This fails if the relay never comes to rest.
    world.let_time_pass(5);
    world.clients[who].is_stalled = false;
    world.let_time_pass(5);
    assert!(world.clients[who].is_closed());
    assert_eq!(world.clients[who].unanswered().len(), 2);
}
