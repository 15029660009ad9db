//! A seeded simulation of the whole server, from the scheduler down.
//!
//! [`world`] plays the event loop and many peers, over the sockets and the clock of [`machine`].
//! The [`author`] says what they ask for, the [`model`] what must come of it, and the [`referee`]
//! compares after every step. A run depends on nothing but its seed and the code.
//!
//! The [`relay`] has a simulation of its own, over a model of [`redis`]. The tests of single parts
//! borrow a bare server from [`rig`].
//!
//! `SIM_SEED=n cargo test --lib sim::` replays one run, and prints what its peers did.

mod author;
mod commands;
mod kept;
pub mod machine;
mod model;
mod redis;
mod referee;
mod relay;
pub mod rig;
mod scenario;
mod views;
mod world;

use std::time::Instant;
use std::{env, panic};

use model::Tally;
use world::World;

const QUICK_SEEDS: u64 = 60;
/// Runs in which input takes over the memory of blocks that have been freed.
const RARE_SEEDS: [u64; 2] = [5_000_861, 5_001_749];

fn setting(name: &str) -> Option<u64> {
    let value = env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {value:?}")),
    )
}

fn run(seeds: impl Iterator<Item = u64>, traces: bool) -> Tally {
    let mut total = Tally::default();
    for seed in seeds {
        let Ok(tally) = panic::catch_unwind(|| World::new(seed, traces).run()) else {
            panic!("to replay this failure: SIM_SEED={seed} cargo test --lib sim::");
        };
        tally
            .0
            .into_iter()
            .for_each(|(what, times)| total.add(what, times));
        total.add("runs", 1);
    }
    total
}

#[test]
fn the_server_does_what_the_model_says() {
    if let Some(seed) = setting("SIM_SEED") {
        run([seed].into_iter(), true);
        return;
    }
    let tally = run((0..QUICK_SEEDS).chain(RARE_SEEDS), false);
    println!("{:?}", tally.0);
    let aims = [
        "deliveries",
        "messages to oneself",
        "events heard",
        "transactions",
        "suspensions",
        "holds",
        "pauses",
        "hard cuts",
        "soft cuts",
        "memory cuts",
        "memory cuts in a transaction",
        "delayed writes",
        "revocations",
        "protocol errors",
        "drained by a shutdown",
        "requests that outlived their client",
        "replays",
        "messages during a catch-up",
        "gaps",
        "expired messages",
        "evicted messages",
        "messages too large to keep",
        "shared messages",
        "members passed over",
    ];
    for aim in aims {
        assert!(
            tally.of(aim) > 0,
            "the runs have stopped reaching this: {aim}"
        );
    }
}

#[test]
fn a_seed_replays_its_run() {
    assert_eq!(run(1..3, false).0, run(1..3, false).0);
}

/// Tries new seeds for `SIM_SECONDS`, counting up from `SIM_SEED` or from a random one.
#[test]
#[ignore = "it runs for as long as it is asked to: make soak"]
fn soak() {
    let started = Instant::now();
    let seconds = setting("SIM_SECONDS").unwrap_or(60);
    let first = setting("SIM_SEED").unwrap_or_else(|| fastrand::u64(..1 << 40));
    println!("{seconds} s, from seed {first}");
    let tally = run(
        (first..).take_while(|_| started.elapsed().as_secs() < seconds),
        false,
    );
    tally
        .0
        .iter()
        .for_each(|(what, times)| println!("{times:>12}  {what}"));
}
