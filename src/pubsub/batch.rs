//! Several pipelined messages at once. The outcome is that of [`PubSub::publish`] for each.
//!
//! Two things make it quicker. All are looked up before any is sent, so that their cache misses
//! overlap. And a *burst*, consecutive messages on one channel, walks the subscribers once.

use std::hint::black_box;
use std::ops::Range;

use super::message::{Frames, Head};
use super::publish::{Published, audience};
use super::registry::{PubSub, Subscription, Topic};
use crate::arena::{Arena, Index};
use crate::client::{ClientId, Clients, Kind};
use crate::dict::Dict;
use crate::name::Name;
use crate::output::{BLOCK_BYTES, Lane};
use crate::resp::{Protocol, Repeat};
use crate::work::Work;

/// The most messages in a batch.
pub const BATCH_MESSAGES: usize = 64;
/// A pattern is repeated in each message, and may be of any length.
const MOST_BURST_BYTES: usize = BLOCK_BYTES / 2;

/// Where a burst goes.
pub struct Route {
    /// The position after its last message.
    end: usize,
    channel: Option<Index>,
    /// Its part of `scratch.batch_patterns`.
    patterns: Range<usize>,
}

impl PubSub {
    /// Publishes and answers `messages` for a `publisher` that has no subscription, until about
    /// `most_work` is done. Returns how many that was, and the work.
    pub fn publish_batch(
        &mut self,
        clients: &mut Clients,
        publisher: ClientId,
        kind: Kind,
        messages: &[Repeat],
        most_work: Work,
    ) -> (usize, Work) {
        let mut routes = std::mem::take(&mut self.scratch.routes);
        self.find_channels(kind, messages, &mut routes);
        let matching = self.find_patterns(kind, messages, &mut routes, most_work);
        // Stopping early throws matches away. This keeps that from being most of the work.
        let (mut done, mut work, most_work) = (0, Work::NONE, most_work.max(matching));
        for route in &routes {
            while done < route.end && work < most_work {
                let (count, each) =
                    self.send_some(clients, kind, route, &messages[done..route.end]);
                let mut reply = clients.reply(publisher);
                (0..count).for_each(|_| _ = reply.count(each.deliveries));
                (done, work) = (done + count, work + each.work);
            }
        }
        self.scratch.routes = routes;
        (done, matching + work)
    }

    fn find_channels(&mut self, kind: Kind, messages: &[Repeat], routes: &mut Vec<Route>) {
        let (mut names, mut end) = ([&[][..]; BATCH_MESSAGES], 0);
        routes.clear();
        for burst in messages.chunk_by(|one, next| one.channel() == next.channel()) {
            (names[routes.len()], end) = (burst[0].channel(), end + burst.len());
            routes.push(Route {
                end,
                channel: None,
                patterns: 0..0,
            });
        }
        let (channels, nodes) = self.topics_and_nodes(kind);
        let entries = channels.find_together::<BATCH_MESSAGES>(&names[..routes.len()]);
        routes
            .iter_mut()
            .zip(entries)
            .for_each(|(route, entry)| route.channel = entry);
        preload(
            channels,
            nodes,
            routes.iter().filter_map(|route| route.channel),
        );
    }

    /// Returns the work, and drops the routes that it had no time for.
    fn find_patterns(
        &mut self,
        kind: Kind,
        messages: &[Repeat],
        routes: &mut Vec<Route>,
        most_work: Work,
    ) -> Work {
        if self.pubsub_patterns.is_empty() {
            return Work::NONE;
        }
        let channel = |route: &Route| messages[route.end - 1].channel();
        self.pattern_index
            .preload::<BATCH_MESSAGES>(routes.iter().map(channel));
        let mut work = Work::NONE;
        self.scratch.batch_patterns.clear();
        routes.retain_mut(|route| {
            let has_time = work < most_work;
            if has_time {
                work += self.match_patterns(kind, channel(route));
                let (all, own) = (&mut self.scratch.batch_patterns, &self.scratch.patterns);
                route.patterns = all.len()..all.len() + own.len();
                all.extend(own.iter().copied());
            }
            has_time
        });
        let matches = self.scratch.batch_patterns.iter().copied();
        preload(&self.distinct_patterns, &self.subscriptions, matches);
        work
    }

    /// Sends a whole burst, or else its first message: when several topics match, their deliveries
    /// alternate, and a limit must cut in at the exact message. Returns how many it sent.
    #[inline]
    fn send_some(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        route: &Route,
        burst: &[Repeat],
    ) -> (usize, Published) {
        let whole = match (
            route.channel,
            &self.scratch.batch_patterns[route.patterns.clone()],
        ) {
            (Some(channel), []) => self.send_burst(clients, kind, channel, burst),
            (None, &[pattern]) => self.send_burst(clients, Kind::Pattern, pattern, burst),
            _ => None,
        };
        whole.map(|each| (burst.len(), each)).unwrap_or_else(|| {
            let scratch = &mut self.scratch;
            scratch.batch_patterns[route.patterns.clone()].clone_into(&mut scratch.patterns);
            (
                1,
                self.send(
                    clients,
                    kind,
                    route.channel,
                    burst[0].channel(),
                    burst[0].payload(),
                ),
            )
        })
    }

    #[inline(always)]
    fn send_burst(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        entry: Index,
        burst: &[Repeat],
    ) -> Option<Published> {
        let (topics, nodes) = self.topics_and_nodes(kind);
        let (topic, head) = (&topics[entry].value, Head::of(kind, topics[entry].key()));
        let deliveries = send_burst_to_topic(clients, topic, nodes, burst, head)?;

        let payload_bytes: usize = burst.iter().map(|message| message.payload().len()).sum();
        topics[entry].value.count(burst.len(), payload_bytes);
        self.totals.count(burst.len(), deliveries);
        Some(Published {
            deliveries,
            work: Work::copying(payload_bytes) + Work::DELIVERY * deliveries,
        })
    }
}

/// Reads each topic's first subscription, only to have it in the cache when it is needed.
fn preload(
    topics: &Dict<Name, Topic>,
    nodes: &Arena<Subscription>,
    entries: impl Iterator<Item = Index>,
) {
    for node in entries.filter_map(|entry| topics[entry].value.subscribers.first()) {
        black_box(nodes[node].client);
    }
}

/// Returns the deliveries of each message, or `None` if a subscriber is too near a limit.
#[inline]
fn send_burst_to_topic(
    clients: &mut Clients,
    topic: &Topic,
    nodes: &Arena<Subscription>,
    burst: &[Repeat],
    head: Head,
) -> Option<usize> {
    let subscribers = || topic.subscribers.iter(nodes).map(|node| node.client);
    let most_bytes = burst
        .iter()
        .map(|message| head.most_bytes() + message.body().len())
        .sum();
    if most_bytes > MOST_BURST_BYTES
        || burst.len() > 1 && !subscribers().all(|id| clients.has_room(id, most_bytes))
    {
        return None;
    }
    let encode = |out: &mut Vec<u8>, protocol: Protocol| {
        for message in burst {
            head.encode(out, protocol);
            out.extend_from_slice(message.body());
        }
    };

    let first = subscribers().next()?;
    if topic.subscribers.len() == 1 {
        let Some(protocol) = clients.receiving(first) else {
            return Some(0);
        };
        clients.send_direct(first, |out| encode(out, protocol));
        return Some(1);
    }
    let (mut frames, audience) = (Frames::default(), audience(first, topic.subscribers.len()));
    let mut deliveries = 0;
    for id in subscribers() {
        let Some(protocol) = clients.receiving(id) else {
            continue;
        };
        let span = frames.get_or_store(protocol, || {
            let lane = Lane::of(audience + protocol as usize);
            clients
                .blocks
                .store(lane, most_bytes, |out| encode(out, protocol))
        });
        clients.send_shared(id, span);
        deliveries += 1;
    }
    frames.release(&mut clients.blocks);
    Some(deliveries)
}
