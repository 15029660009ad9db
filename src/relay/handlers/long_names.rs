//! Delivery on a channel whose name is too long to try every pattern on.
//!
//! PUBLISH refuses such a name. But a message that another server has accepted cannot be refused,
//! and must not be skipped in silence. So the patterns are tried as far as a budget goes, and the
//! caller is told whose were left out. Those are the clients whose patterns cost the most.

use std::collections::{BTreeMap, BTreeSet};

use crate::arena::Index;
use crate::client::{ClientId, Kind};
use crate::pubsub::PubSub;
use crate::stringmatch::{Passes, literal_prefix, string_match};
use crate::work::Work;

/// What came of trying the patterns on a long name.
#[derive(Default)]
pub struct Matches {
    pub patterns: Vec<Index>,
    /// The subscribers of the patterns that were not tried.
    pub left_out: BTreeSet<ClientId>,
    pub work: Work,
}

/// A pattern that only a search of the whole name can decide.
struct Search {
    pattern: Index,
    passes: Passes,
}

/// It does without the index, whose walk from every byte has no budget.
pub fn match_long_name(pubsub: &PubSub, channel: &[u8]) -> Matches {
    let mut matches = Matches::default();
    let mut searches = Vec::new();
    for pattern in pattern_entries(pubsub) {
        let glob = glob_of(pubsub, pattern);
        let passes = Passes::of(glob);
        matches.work += Work::matching(glob, b"");
        if passes == Passes::default() {
            matches
                .patterns
                .extend(string_match(glob, channel).then_some(pattern));
        } else if begins_like(channel, glob) {
            searches.push(Search { pattern, passes });
        }
    }
    put_modest_clients_first(pubsub, &mut searches);

    let mut budget = Passes::budget_for(channel);
    for Search { pattern, passes } in searches {
        if passes > budget {
            matches.left_out.extend(clients_of(pubsub, pattern));
            continue;
        }
        budget -= passes;
        matches.work += passes.work_on(channel);
        if string_match(glob_of(pubsub, pattern), channel) {
            matches.patterns.push(pattern);
        }
    }
    matches
}

fn glob_of(pubsub: &PubSub, pattern: Index) -> &[u8] {
    pubsub.real_name(Kind::Pattern, pubsub.topics(Kind::Pattern)[pattern].key())
}

/// Each distinct pattern once.
fn pattern_entries(pubsub: &PubSub) -> impl Iterator<Item = Index> {
    let patterns = pubsub.topics(Kind::Pattern);
    let next = |entry: &Index| patterns.first_from(entry.checked_add(1)?);
    std::iter::successors(patterns.first_from(Index::MIN), next)
}

/// Sorts by what all the searches of a pattern's most modest subscriber cost.
fn put_modest_clients_first(pubsub: &PubSub, searches: &mut [Search]) {
    let mut costs = BTreeMap::<ClientId, Passes>::new();
    for search in &*searches {
        for client in clients_of(pubsub, search.pattern) {
            *costs.entry(client).or_default() += search.passes;
        }
    }
    searches.sort_by_cached_key(|search| {
        let clients = clients_of(pubsub, search.pattern);
        clients.map(|client| costs[&client]).min()
    });
}

fn clients_of(pubsub: &PubSub, pattern: Index) -> impl Iterator<Item = ClientId> {
    let subscribers = pubsub.subscribers(&pubsub.topics(Kind::Pattern)[pattern].value);
    subscribers.map(|subscription| subscription.client)
}

/// [`PubSub::count_receivers`], with the `matches` that were just found.
pub fn count_matched(pubsub: &PubSub, channel: &[u8], matches: &Matches) -> usize {
    let own = pubsub.topic(Kind::Channel, channel);
    let patterns = matches.patterns.iter();
    let by_patterns = patterns.flat_map(|&pattern| clients_of(pubsub, pattern));
    own.map_or(0, |topic| pubsub.deliveries_to(topic)) + by_patterns.count()
}

/// Whether `name` has the literal bytes that `glob` begins with.
fn begins_like(name: &[u8], glob: &[u8]) -> bool {
    literal_prefix(glob)
        .zip(name)
        .all(|(wanted, &found)| wanted == found)
}
