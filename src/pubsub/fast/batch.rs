//! Several pipelined messages at once.
//!
//! - Replaces: one call of [`PubSub::publish`] for each message.
//! - Gains: all channels are looked up before any message is sent, so that their cache misses
//!   overlap. And a *run*, consecutive messages on one channel, walks the subscribers once.
//! - Held to the plain path by: `the_server_does_what_the_model_says`, whose model takes one
//!   request at a time.
//!
//! A run is sent whole only if it goes to a single topic. When several match, or the channel has
//! views, their deliveries alternate, so each message goes by itself. So it does for a
//! subscriber near a limit, which must cut in at the exact message.

use std::hint::black_box;
use std::ops::Range;

use super::frames::Audience;
use crate::adlist::Linked;
use crate::arena::{Arena, Index};
use crate::client::{ClientId, Clients, Kind};
use crate::dict::Dict;
use crate::name::Name;
use crate::output::{BLOCK_BYTES, Span};
use crate::pubsub::frame::Head;
use crate::pubsub::lists::{OfTopic, Subscription, Topic};
use crate::pubsub::{PubSub, Published};
use crate::resp::{Protocol, Repeat};
use crate::stringmatch::string_match;
use crate::work::Work;

/// The most messages in a batch.
pub const BATCH_MESSAGES: usize = 64;
/// A pattern is repeated in each message, and may be of any length.
const MOST_RUN_BYTES: usize = BLOCK_BYTES / 2;
/// Copies of a run that add up to no more than this cost less than the kernel's gathering of a
/// shared one.
const MOST_COPIED: usize = 2048;
/// Working space keeps room for this many matches when the cron comes by.
const IDLE_ROOM: usize = 2000;

/// What was looked up for a batch. It is kept between batches, so that they allocate nothing.
#[derive(Default)]
pub struct Lookahead {
    routes: Vec<Route>,
    /// The patterns that match each run, one run after another.
    patterns: Vec<Index>,
}

impl Lookahead {
    pub fn shrink(&mut self) {
        self.patterns.clear();
        self.patterns.shrink_to(IDLE_ROOM);
    }
}

/// Where a run goes.
struct Route {
    /// The position after its last message.
    end: usize,
    channel: Option<Index>,
    /// Its part of [`Lookahead::patterns`].
    patterns: Range<usize>,
}

/// How far a batch got.
pub struct Batch {
    pub messages: usize,
    pub work: Work,
}

/// Messages that were sent together, each to the same receivers.
struct Sent {
    messages: usize,
    deliveries_each: usize,
    work: Work,
}

impl Sent {
    fn one(published: Published) -> Self {
        Self {
            messages: 1,
            deliveries_each: published.deliveries,
            work: published.work,
        }
    }
}

impl PubSub {
    /// Publishes `messages` until about `most_work` is done or the round is full. The first is
    /// always published. A `publisher`, which must have no subscription, is answered for each.
    pub fn publish_batch(
        &mut self,
        clients: &mut Clients,
        publisher: Option<ClientId>,
        kind: Kind,
        messages: &[Repeat],
        most_work: Work,
    ) -> Batch {
        let mut ahead = std::mem::take(&mut self.lookahead);
        self.find_channels(kind, messages, &mut ahead.routes);
        let matching = self.find_patterns(kind, messages, &mut ahead, most_work);
        // Stopping early throws matches away. This keeps that from being most of the work.
        let most_work = most_work.max(matching);

        let mut done = 0;
        let mut work = Work::NONE;
        'batch: for route in &ahead.routes {
            let patterns = &ahead.patterns[route.patterns.clone()];
            while done < route.end {
                let run = &messages[done..route.end];
                let sent = self.send_some(clients, kind, route.channel, patterns, run);
                if let Some(publisher) = publisher {
                    clients
                        .reply(publisher)
                        .counts(sent.deliveries_each, sent.messages);
                }
                done += sent.messages;
                work += sent.work;
                if work >= most_work || clients.needs_writes() {
                    break 'batch;
                }
            }
        }
        self.lookahead = ahead;
        Batch {
            messages: done,
            work: matching + work,
        }
    }

    fn find_channels(&mut self, kind: Kind, messages: &[Repeat], routes: &mut Vec<Route>) {
        let mut names = [&[][..]; BATCH_MESSAGES];
        let mut end = 0;
        routes.clear();
        for run in messages.chunk_by(Repeat::has_channel_of) {
            names[routes.len()] = run[0].channel();
            end += run.len();
            routes.push(Route {
                end,
                channel: None,
                patterns: 0..0,
            });
        }
        if kind == Kind::Channel {
            self.history
                .preload::<BATCH_MESSAGES>(&names[..routes.len()]);
        }
        let (channels, nodes) = self.topics_and_nodes(kind);
        let entries = channels.find_together::<BATCH_MESSAGES>(&names[..routes.len()]);
        for (route, entry) in routes.iter_mut().zip(entries) {
            route.channel = entry;
        }
        let found = routes.iter().filter_map(|route| route.channel);
        preload(channels, nodes, found);
    }

    /// Returns the work, and drops the routes that it had no time for.
    fn find_patterns(
        &mut self,
        kind: Kind,
        messages: &[Repeat],
        ahead: &mut Lookahead,
        most_work: Work,
    ) -> Work {
        let mut work = Work::NONE;
        if kind == Kind::Shard || self.pubsub_patterns.is_empty() {
            return work;
        }
        let channel = |route: &Route| messages[route.end - 1].channel();
        let channels = ahead.routes.iter().map(channel);
        self.matcher.index.preload::<BATCH_MESSAGES>(channels);
        ahead.patterns.clear();
        ahead.routes.retain_mut(|route| {
            let has_time = work < most_work;
            if has_time {
                let start = ahead.patterns.len();
                work += self.match_patterns(channel(route), &mut ahead.patterns);
                route.patterns = start..ahead.patterns.len();
            }
            has_time
        });
        let found = ahead.patterns.iter().copied();
        preload(&self.distinct_patterns, &self.subscriptions, found);
        work
    }

    /// Appends the entry of each pattern that matches `channel`. Returns the work.
    #[inline]
    fn match_patterns(&mut self, channel: &[u8], found: &mut Vec<Index>) -> Work {
        if self.has_many_patterns() {
            return self.matcher.index.find_matches(channel, found);
        }
        let mut work = Work::NONE;
        for pubsub_pattern in self.pubsub_patterns.iter(&self.pattern_nodes) {
            let entry = &self.distinct_patterns[pubsub_pattern.pattern];
            let first = entry.value.subscribers.first();
            let is_first =
                first.is_some_and(|node| self.subscriptions[node].client == pubsub_pattern.client);
            if is_first && string_match(entry.key(), channel) {
                found.push(pubsub_pattern.pattern);
            }
            work += Work::matching(entry.key(), channel);
        }
        work
    }

    /// Sends a whole run, or else its first message.
    #[inline]
    fn send_some(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        channel: Option<Index>,
        patterns: &[Index],
        run: &[Repeat],
    ) -> Sent {
        let whole = match (channel, patterns) {
            (None, []) => Some(self.count_run(run, 0, 0)),
            (Some(channel), []) if self.has_views(kind, channel) => {
                return match self.publish_to_views(clients, channel, &run[0]) {
                    Some(published) => Sent::one(published),
                    None => self.send_plainly(clients, kind, patterns, &run[0]),
                };
            }
            (Some(channel), []) => self.send_run(clients, kind, channel, run),
            (None, &[pattern]) => self.send_run(clients, Kind::Pattern, pattern, run),
            _ => None,
        };
        let Some(mut sent) = whole else {
            return self.send_plainly(clients, kind, patterns, &run[0]);
        };
        let payloads = run.iter().map(Repeat::payload);
        sent.work += self.keep(clients, kind, run[0].channel(), payloads).work;
        sent
    }

    /// [`Self::publish`] on a channel whose matching `patterns` the caller has found, so that no
    /// pattern is tried a second time.
    pub fn publish_matched(
        &mut self,
        clients: &mut Clients,
        channel: &[u8],
        payload: &[u8],
        patterns: &[Index],
    ) -> Published {
        let sorting = self.take_matches(channel, patterns);
        self.matcher.are_matches_given = true;
        let mut published = self.publish(clients, Kind::Channel, channel, payload);
        self.matcher.are_matches_given = false;
        published.work += sorting;
        published
    }

    fn send_plainly(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        patterns: &[Index],
        message: &Repeat,
    ) -> Sent {
        let channel = message.channel();
        let payload = message.payload();
        Sent::one(if kind == Kind::Channel && self.has_many_patterns() {
            self.publish_matched(clients, channel, payload, patterns)
        } else {
            self.publish(clients, kind, channel, payload)
        })
    }

    /// Sends a run to one topic, unless it is too large or a subscriber is too near a limit.
    #[inline(always)]
    fn send_run(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        entry: Index,
        run: &[Repeat],
    ) -> Option<Sent> {
        let (topics, nodes) = self.topics_and_nodes(kind);
        let topic = &topics[entry].value;
        let head = Head::of(kind, topics[entry].key());
        let bodies: usize = run.iter().map(|message| message.body().len()).sum();
        let most_bytes = bodies + run.len() * head.most_bytes();
        let has_room = |node: &Subscription| clients.has_room(node.client, most_bytes);
        let fits = run.len() == 1 || topic.subscribers.iter(nodes).all(has_room);
        if most_bytes > MOST_RUN_BYTES || !fits {
            return None;
        }
        let deliveries = queue_run(clients, topic, nodes, most_bytes, |out, protocol| {
            for message in run {
                head.encode(out, protocol);
                out.extend_from_slice(message.body());
            }
        });
        topics[entry].value.count(run.len(), payload_bytes(run));
        Some(self.count_run(run, deliveries, bodies))
    }

    #[inline]
    fn count_run(&mut self, run: &[Repeat], deliveries_each: usize, copied: usize) -> Sent {
        self.totals
            .count(run.len(), payload_bytes(run), deliveries_each);
        Sent {
            messages: run.len(),
            deliveries_each,
            work: Work::copying(copied) + Work::DELIVERY * deliveries_each,
        }
    }
}

#[inline]
fn payload_bytes(run: &[Repeat]) -> usize {
    run.iter().map(|message| message.payload().len()).sum()
}

/// Reads each topic's first few subscriptions, only to have them in the cache when they are needed.
/// All lists advance together, so that their waits for memory overlap.
fn preload(
    topics: &Dict<Name, Topic>,
    nodes: &Arena<Subscription>,
    entries: impl Iterator<Item = Index>,
) {
    const NODES_EACH: usize = 8;
    let mut cursors = [None; BATCH_MESSAGES];
    let mut count = 0;
    for (cursor, entry) in cursors.iter_mut().zip(entries) {
        *cursor = topics[entry].value.subscribers.first();
        count += 1;
    }
    for _ in 0..NODES_EACH {
        let mut has_more = false;
        for cursor in &mut cursors[..count] {
            *cursor = cursor.and_then(|node| Linked::<OfTopic>::links(&nodes[node]).next());
            has_more |= cursor.is_some();
        }
        if !black_box(has_more) {
            break;
        }
    }
}

/// Queues what `encode` gives for each of a topic's subscribers. Returns how many took it.
#[inline]
fn queue_run(
    clients: &mut Clients,
    topic: &Topic,
    nodes: &Arena<Subscription>,
    most_bytes: usize,
    encode: impl Fn(&mut Vec<u8>, Protocol),
) -> usize {
    let is_worth_sharing = topic.subscribers.len() * most_bytes > MOST_COPIED;
    let audience = Audience::of(topic, nodes).filter(|_| is_worth_sharing);
    let mut by_protocol = [Span::default(); 2];
    let mut deliveries = 0;
    for &Subscription { client, .. } in topic.subscribers.iter(nodes) {
        let Some(protocol) = clients.receiving(client) else {
            continue;
        };
        deliveries += 1;
        let Some(audience) = audience else {
            clients.send_direct(client, |out| encode(out, protocol));
            continue;
        };
        let span = &mut by_protocol[protocol as usize];
        if span.is_empty() {
            let bin = audience.bin(protocol);
            let blocks = &mut clients.blocks;
            *span = blocks.store(bin, most_bytes, |out| encode(out, protocol));
        }
        clients.send_shared(client, *span);
    }
    for span in by_protocol {
        clients.blocks.release(span);
    }
    deliveries
}
