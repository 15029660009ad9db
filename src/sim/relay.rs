//! A seeded simulation of the whole relay, pass-through included.
//!
//! Two relays stand in front of one [model of Redis](super::redis). Their links and conduits lag
//! apart, arrive in pieces, break at any byte, fall silent and refuse to connect. The [`scenario`]
//! may add TLS, folding, a low output limit, failovers, migrations and a node that leaves, and
//! [`upkeep`] adds pauses and shutdowns.
//!
//! The relays are seen only from outside. At the end of a run, the [`ledger`] finds each request in
//! the upstream's log, and the [`replay`] and [`order`] ask whether one Redis, serving the same
//! clients directly, could have given each of them those bytes. The [`audit`] looks for what is left.
//!
//! `SIM_SEED=n cargo test --lib sim::relay` replays a run. If that fails, it prints all that each connection saw.
//! With `SIM_RUNS` it tries so many seeds from there on, and lists those that show each [`fault`].

mod audit;
mod author;
mod bursts;
mod cable;
mod client;
mod counts;
mod fault;
mod ledger;
mod node;
mod order;
mod replay;
mod scenario;
mod store;
mod tls;
mod upkeep;
mod world;

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};

use super::model::Tally;
use super::setting;
use audit::Wanted;
use client::{Meaning, Place, Stamp};
use fault::{Findings, show};
use ledger::Ledger;
use world::{RELAYS, World};

const QUICK_SEEDS: u64 = 30;
/// Runs that meet what the quick seeds do not. A change to what goes over the network shifts them.
const RARE_SEEDS: [u64; 8] = [
    40056, // A subscriber is closed while it is owed a reply.
    40158, // Patterns are folded for an overlap just as one of the two is left.
    40373, // Another relay's link leads to a master that has lost its slots.
    40552, // A receiver leaves while an EXEC waits for the other links of a Cluster.
    40739, // A pause probe lags.
    40859, // A reply waits for its marker while the accounts are checked.
    41230, // Side links time out in a pause, under `upstream-loss keep`.
    41331, // A subscriber's wait ends in the middle of another client's transaction.
];
const ACTIONS: usize = 1500;
const ACTIONS_PER_AUDIT: usize = 250;

/// What the quick seeds have to reach between them.
const AIMS: &[&str] = &[
    "deliveries",
    "accepted",
    "transactions",
    "aborted by WATCH",
    "pops that waited",
    "invalidations",
    "close calls by marker",
    "forbidden",
    "too long",
    "refused while away",
    "lost",
    "cuts",
    "counts",
    "unheard",
    "conduits",
    "TLS sessions",
    "folded",
    "bytes accounted for",
    "losses to the output limit",
    "failovers",
    "migrations",
    "removals",
    "pauses",
    "long pauses",
    "shutdowns",
];

fn play(world: &mut World) {
    world.start();
    for action in 1..=ACTIONS {
        world.act();
        if action % ACTIONS_PER_AUDIT == 0 {
            world.check_accounts();
        }
    }
    world.heal();
    let healed = world.take_census();
    world.check_endings();
    let wanted = consult_oracle(world, healed);
    for (relay, wanted) in wanted.iter().enumerate() {
        world.check_relay(relay, wanted);
    }
    world.check_nothing_is_left();
}

/// Returns what the clients of each relay are still subscribed to.
fn consult_oracle(world: &mut World, healed: Stamp) -> [Wanted; RELAYS] {
    let World {
        scenario,
        upstream,
        clients,
        harms,
        findings,
        tally,
        ..
    } = world;
    let ledger = Ledger::new(*scenario, upstream, clients, harms, findings);
    let expected = replay::replay(&ledger, findings);
    counts::check(&ledger, healed, findings, tally);
    let mut wanted: [Wanted; RELAYS] = Default::default();
    for (client, expected) in clients.iter().zip(&expected) {
        ledger.check(client, findings, tally);
        upkeep::check_unanswered(&ledger, client, findings);
        expected.check(client, findings, tally);
        let topics = order::check(&ledger, client, expected, findings, tally);
        if let Place::Relay(relay) = client.place {
            wanted[relay].extend(topics.into_iter().map(|(kind, name)| (kind, name.into())));
        }
    }
    wanted
}

fn print_transcript(world: &World) {
    println!("{:?}", world.scenario);
    for (position, step) in world.upstream.steps.iter().enumerate() {
        let commands = step.commands.iter().map(|words| show(&words.join(&b' ')));
        let commands = Vec::from_iter(commands).join("; ");
        let verb = if step.gives_up { "gives up" } else { "runs" };
        let id = step.connection;
        println!("step {position}: connection {id} {verb} {commands}");
    }
    for client in &world.clients {
        let number = client.number;
        println!("client {number}: {:?}, {:?}", client.place, client.farewell);
        for frame in &client.frames {
            let asked = match frame.meaning {
                Meaning::Reply(at) => {
                    let request = &client.requests[at];
                    let words = show(&request.words.join(&b' '));
                    format!("#{number}.{at} {words} (step {}) -> ", request.sent.steps)
                }
                _ => String::new(),
            };
            let steps = frame.received.steps;
            println!("  by step {steps}: {asked}{:.100}", show(&frame.bytes));
        }
        for request in client.unanswered() {
            println!("  unanswered: {}", show(&request.words.join(&b' ')));
        }
    }
}

/// A run that panics has no findings.
fn run(seed: u64, traces: bool) -> Option<(Findings, Tally)> {
    let mut world = World::new(seed);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| play(&mut world)));
    if traces {
        print_transcript(&world);
    }
    outcome.ok().map(|()| (world.findings, world.tally))
}

#[test]
fn relays_give_their_clients_what_one_redis_could_have() {
    let first = setting("SIM_SEED");
    let count = setting("SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { QUICK_SEEDS });
    let mut total = Tally::default();
    let mut failures = BTreeMap::<String, Vec<u64>>::new();
    let rare = RARE_SEEDS.into_iter().filter(|_| first.is_none());
    for seed in (first.unwrap_or(0)..).take(count as usize).chain(rare) {
        let Some((findings, tally)) = run(seed, count == 1) else {
            println!("seed {seed}: the panic above");
            failures.entry("Panic".into()).or_default().push(seed);
            continue;
        };
        for (fault, evidence) in findings.0 {
            let seeds = failures.entry(format!("{fault:?}")).or_default();
            if seeds.last() != Some(&seed) {
                println!("seed {seed}: {fault:?}: {evidence}");
                seeds.push(seed);
            }
        }
        for (what, times) in tally.0 {
            total.add(what, times);
        }
    }
    println!("{:?}", total.0);
    assert!(
        failures.is_empty(),
        "{failures:?}\nto replay one: SIM_SEED=n cargo test --lib sim::relay"
    );
    for aim in AIMS {
        assert!(
            first.is_some() || total.of(aim) > 0,
            "the runs have stopped reaching this: {aim}"
        );
    }
}

#[test]
fn a_seed_replays_its_run_even_over_tls() {
    let seed = (0..).find(|&seed| World::new(seed).scenario.tls).unwrap();
    let tally = || run(seed, false).unwrap().1.0;
    assert_eq!(tally(), tally());
}
