//! The same world with `history-store upstream`, and a Redis that now and then comes back from an
//! older snapshot. The oracle is the record of every ID that the store has used.

use std::collections::{BTreeMap, BTreeSet};

use super::author::Persona;
use super::client::{Client, Frame, Meaning, Place};
use super::scenario::{Faults, Scenario};
use super::world::World;
use crate::client::Kind;
use crate::resp::reply::Value;
use crate::sim::model::Tally;
use crate::sim::redis::{Entry, EntryId, Shape};
use crate::sim::setting;

const QUICK_SEEDS: u64 = 30;
/// These have found faults. 107: a share went back and forth while a member was joining. 219: one did
/// while its relay could not renew its lease.
const PAST_FAILURES: [u64; 2] = [107, 219];
const ACTIONS: usize = 1500;
const KEPT: [&str; 2] = ["a", "b"];
const AIMS: [&str; 8] = [
    "caught up",
    "shared",
    "kept",
    "gaps",
    "restarts",
    "pages",
    "given back",
    "joint calls",
];

/// One client's subscription to one view, from its confirmation to its end.
struct Stint<'a> {
    name: &'a str,
    /// How many steps the store had taken when it was asked for, and when it was confirmed.
    asked: usize,
    confirmed: usize,
    messages: Vec<&'a [u8]>,
    /// It lasted until the end of the run.
    lasts: bool,
}

impl Stint<'_> {
    fn channel(&self) -> &[u8] {
        self.name.rsplit(':').next().unwrap().as_bytes()
    }
}

fn stints(client: &Client) -> Vec<Stint<'_>> {
    let mut open = BTreeMap::<&[u8], Stint>::new();
    let mut ended = Vec::new();
    for frame in &client.frames {
        match (frame.meaning, &frame.words()[..]) {
            (Meaning::Reply(at), &[b"subscribe", name]) if name.starts_with(b"__") => {
                open.entry(name).or_insert(Stint {
                    name: str::from_utf8(name).unwrap(),
                    asked: client.requests[at].sent.steps,
                    confirmed: frame.received.steps,
                    messages: Vec::new(),
                    lasts: false,
                });
            }
            (_, &[b"unsubscribe", name]) => ended.extend(open.remove(name)),
            (_, &[b"message", name, text]) if name.starts_with(b"__") => {
                open.get_mut(name).unwrap().messages.push(text);
            }
            _ if frame.bytes == b"+RESET\r\n" => {
                ended.extend(std::mem::take(&mut open).into_values());
            }
            _ => {}
        }
    }
    let lasts = client.is_active() && client.unanswered().is_empty();
    ended.extend(open.into_values().map(|stint| Stint { lasts, ..stint }));
    ended
}

fn parse_id(id: &[u8]) -> Option<EntryId> {
    let (epoch, number) = str::from_utf8(id).ok()?.split_once('-')?;
    Some((u64::from_str_radix(epoch, 16).ok()?, number.parse().ok()?))
}

/// A reader gets the store's messages under their IDs, in order, and all that are still there.
fn check_reader(stint: &Stint, entries: &[Entry], tally: &mut Tally) {
    let from = stint.name.split(':').nth(1).unwrap();
    let mut entries = entries.iter();
    let mut is_first = true;
    let is_owed = |entry: &Entry, is_first: bool| {
        let is_wanted = match from {
            "$" => !is_first || entry.step >= stint.confirmed,
            _ => Some(entry.id) > parse_id(from.as_bytes()),
        };
        is_wanted && entry.payload.is_some() && !entry.is_gone
    };
    for message in &stint.messages {
        let space = memchr::memchr(b' ', message).unwrap();
        let id = parse_id(&message[..space]).unwrap();
        let entry = entries.find(|it| it.id == id || is_owed(it, is_first));
        let entry = entry.unwrap_or_else(|| panic!("{} repeats {id:?}", stint.name));
        assert_eq!(entry.id, id, "{} skips a message", stint.name);
        assert_eq!(entry.payload.as_deref(), Some(&message[space + 1..]));
        assert!(from != "$" || entry.step >= stint.asked, "$ is not now");
        tally.add("caught up", (entry.step < stint.asked).into());
        is_first = false;
    }
    let is_complete = !entries.any(|entry| is_owed(entry, is_first));
    assert!(is_complete || !stint.lasts, "{} is left behind", stint.name);
}

fn check_views(world: &mut World) {
    let streams = &world.upstream.store.streams;
    let at_relays = world
        .clients
        .iter()
        .filter(|it| matches!(it.place, Place::Relay(_)));
    let mut jobs = BTreeSet::new();
    let mut groups = BTreeSet::new();
    let last_of = |channel: &[u8]| streams[channel].entries.last().unwrap().payload.as_deref();
    for stint in at_relays.flat_map(stints) {
        if stint.name.starts_with("__since__") {
            check_reader(&stint, &streams[stint.channel()].entries, &mut world.tally);
        } else if stint.name.starts_with("__last__") {
            let unique = BTreeSet::from_iter(&stint.messages);
            assert_eq!(unique.len(), stint.messages.len(), "__last__ repeats");
            let last = stint.messages.last().copied();
            assert!(
                !stint.lasts || last == last_of(stint.channel()),
                "__last__ is stale"
            );
        } else {
            for &job in &stint.messages {
                assert!(jobs.insert((stint.name, job)), "two members get one job");
            }
            groups.extend(
                stint
                    .lasts
                    .then(|| (stint.name, last_of(stint.channel()).unwrap())),
            );
        }
    }
    assert!(groups.is_subset(&jobs), "a group with a member gets no job");
    world.tally.add("shared", jobs.len() as u64);
}

/// The publishes on kept channels that a client was told had been made.
fn answered_publishes(client: &Client) -> Vec<&[u8]> {
    let mut answered = Vec::new();
    let mut queued = Vec::new();
    for request in &client.requests[..client.answered] {
        let reply = Frame::value(&client.frames[request.replies[0]]);
        let is_kept =
            request.is("PUBLISH") && KEPT.map(str::as_bytes).contains(&&request.words[1][..]);
        let payload = is_kept.then(|| &request.words[2][..]);
        if request.is_queued {
            queued.push(payload);
            continue;
        }
        let outcomes = std::mem::take(&mut queued).into_iter().zip(reply.items());
        let outcomes = outcomes.chain([(payload, reply)]);
        let counted = outcomes.filter(|(_, reply)| matches!(reply, Value::Integer(_)));
        answered.extend(counted.filter_map(|(payload, _)| payload));
    }
    answered
}

/// What a relay has answered is kept once, and what went past the store has a gap beside it.
fn check_store(world: &mut World) {
    let store = &world.upstream.store;
    let mut kept = BTreeSet::new();
    for entry in store.streams.values().flat_map(|stream| &stream.entries) {
        match &entry.payload {
            Some(payload) => assert!(kept.insert(&payload[..]), "a message is kept twice"),
            None => world.tally.add("gaps", 1),
        }
    }
    for client in world
        .clients
        .iter()
        .filter(|it| matches!(it.place, Place::Relay(_)))
    {
        for payload in answered_publishes(client) {
            assert!(kept.contains(payload), "an answered publish is not kept");
            world.tally.add("kept", 1);
        }
    }
    if world.scenario.shape != Shape::Single || world.scenario.faults == Faults::All {
        return;
    }
    for (channel, stream) in &store.streams {
        let messages = world.upstream.messages.iter();
        let mut messages = messages.filter(|it| it.kind == Kind::Channel && it.channel == *channel);
        let last_unkept = messages.rfind(|it| !kept.contains(&it.payload[..]));
        let is_gap = |entry: &Entry| entry.payload.is_none();
        let Some(message) = last_unkept else {
            assert!(!stream.entries.iter().any(is_gap), "a gap has no cause");
            continue;
        };
        let next = stream
            .entries
            .partition_point(|it| (it.step, it.part) < (message.moment.step, message.moment.part));
        let has_gap = stream.entries[next.saturating_sub(1)..].iter().any(is_gap);
        assert!(has_gap, "a message is missing in silence");
    }
}

fn play(world: &mut World) {
    world.start();
    for _ in 0..ACTIONS {
        world.act();
        if world.scenario.faults == Faults::All && world.random.u16(..500) == 0 {
            world.upstream.restart(world.random.usize(..100));
            world.tally.add("restarts", 1);
        }
    }
    world.heal();
    let last = world.connect(Some(0), Persona::PLAIN);
    for channel in KEPT {
        world.author(last).say(&format!("PUBLISH {channel} #"));
    }
    world.heal();
    let waiting = world
        .clients
        .iter()
        .filter(|it| it.is_active() && !it.unanswered().is_empty());
    assert_eq!(
        Vec::from_iter(waiting.map(|it| it.number)),
        [0; 0],
        "they hang"
    );
    check_views(world);
    check_store(world);

    world.reset_clients();
    world.heal();
    for relay in 0..world.relays.len() {
        assert_eq!(world.info(relay)["history_channels"], "0");
    }
}

#[test]
fn readers_and_groups_get_what_the_store_has() {
    let first = setting("SIM_SEED");
    let count = setting("SIM_RUNS").unwrap_or(if first.is_some() { 1 } else { QUICK_SEEDS });
    let mut total = Tally::default();
    let seeds = (first.unwrap_or(0)..).take(count as usize);
    for seed in seeds.chain(PAST_FAILURES.into_iter().filter(|_| first.is_none())) {
        let mut world = World::with(seed, Scenario::with_store);
        println!("seed {seed}: {:?}", world.scenario);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| play(&mut world)));
        if count == 1 {
            super::print_transcript(&world);
        }
        assert!(
            outcome.is_ok(),
            "to replay: SIM_SEED={seed} cargo test --lib sim::relay::store"
        );
        total.add("pages", world.upstream.store.pages);
        total.add("given back", world.upstream.store.given_back);
        total.add("joint calls", world.upstream.store.joint_calls);
        for (what, times) in world.tally.0 {
            total.add(what, times);
        }
    }
    println!("{:?}", total.0);
    for aim in AIMS {
        assert!(
            first.is_some() || total.of(aim) > 0,
            "the runs no longer reach this: {aim}"
        );
    }
}
