//! Our own subcommands of PUBSUB, for an operator who asks where messages go and who is behind.
//! Redis has none of them. Their rows are in `inspect.rs`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::arguments::{integer_from, keyword, subcommand_syntax_error};
use crate::client::{Address, Client, ClientId, Kind, Reply};
use crate::pubsub::{PubSub, Summary, Topic};
use crate::resp::Argv;
use crate::server::{Outcome, Server, Stop};
use crate::time::MILLISECOND;

/// A list of the largest has this many, unless the request gives a count.
const DEFAULT_RESULTS: usize = 10;
/// About what one subscriber takes in a reply, without its name and its pattern.
const ROW_BYTES: usize = 128;

/// `PUBSUB SUBSCRIBERS channel [LIMIT count]`, `SHARDSUBSCRIBERS`.
///
/// It lists whom a publish would reach, in the order of delivery.
pub fn subscribers(server: &mut Server, id: ClientId, argv: &Argv, kind: Kind) -> Outcome {
    let limit = match argv.len() {
        3 => usize::MAX,
        5 if argv.is(3, "limit") => count(argv, 4)?,
        _ => return Err("ERR syntax error: only LIMIT and a count may follow the channel".into()),
    };
    if kind == Kind::Channel && !server.pubsub.can_match(&argv[2]) {
        return Err("ERR The channel's name is too long to try the subscribed patterns on".into());
    }
    let receivers = server.pubsub.receivers(kind, &argv[2]);
    let open = receivers.filter(|receiver| server.clients[receiver.client].is_open());
    let mut rows = Vec::new();
    let mut bytes = 0;
    for receiver in open.take(limit) {
        let client = &server.clients[receiver.client];
        // A client's name is repeated for each of its subscriptions.
        bytes += ROW_BYTES + client.name.len() + receiver.pattern.map_or(0, <[u8]>::len);
        if bytes > server.clients.limits.reply_backlog {
            return Err("ERR the list is longer than client-reply-backlog: give a LIMIT".into());
        }
        rows.push((Who::of(client), client.user, receiver.pattern));
    }
    let mut reply = server.clients.reply(id);
    reply.array(rows.len());
    for (who, user, pattern) in rows {
        who.write(reply.map(6));
        reply.bulk("user").bulk(server.acl.name(user));
        reply.bulk("pattern").bulk_or_null(pattern);
        reply.bulk("backlog-bytes").count(who.backlog);
    }
    Ok(())
}

/// `PUBSUB STATS channel`.
///
/// The counts live in the channel's entry, so they are all zero for a
/// channel with no direct subscriber.
pub fn stats(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let topic = server.pubsub.topic(Kind::Channel, &argv[2]);
    let unused = Topic::default();
    let mut reply = server.clients.reply(id);
    write_counters(reply.map(3), &server.pubsub, topic.unwrap_or(&unused));
    Ok(())
}

/// `PUBSUB HISTORY channel`.
///
/// What a new reader could get: the first and last ID, and the count and the bytes of the messages.
pub fn history(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let now = server.now();
    let summary = server.pubsub.history.summary(&argv[2], now);
    reply_summary(server, id, &summary);
    Ok(())
}

/// The reply to PUBSUB HISTORY, wherever the messages are kept.
pub fn reply_summary(server: &mut Server, id: ClientId, summary: &Summary) {
    let mut reply = server.clients.reply(id);
    reply.map(4);
    for (name, id) in [("first-id", summary.first), ("last-id", summary.last)] {
        let text = id.map(|id| id.text());
        reply.bulk(name).bulk_or_null(text.as_deref());
    }
    reply.bulk("count").integer(summary.count);
    reply.bulk("bytes").count(summary.bytes);
}

/// `PUBSUB TOP MESSAGES|BYTES|SUBSCRIBERS [count]`.
///
/// It walks every channel, and keeps only the best so far.
pub fn top(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let measure: fn(&PubSub, &Topic) -> u64 =
        match keyword(&argv[2], &["messages", "bytes", "subscribers"]) {
            _ if argv.len() > 4 => return Err(subcommand_syntax_error(argv)),
            Some("messages") => |_, topic| topic.messages,
            Some("bytes") => |_, topic| topic.payload_bytes,
            Some(_) => |pubsub, topic| pubsub.listener_count(topic) as u64,
            None => return Err("ERR syntax error: choose MESSAGES, BYTES or SUBSCRIBERS".into()),
        };
    let channels = server.pubsub.real_topics(Kind::Channel);
    let scored = channels.map(|entry| (measure(&server.pubsub, &entry.value), entry.key()));
    let best = largest(scored, count(argv, 3)?);
    let mut reply = server.clients.reply(id);
    reply.array(best.len());
    for name in best {
        let topic = server.pubsub.topic(Kind::Channel, name);
        reply.map(4).bulk("channel").bulk(name);
        write_counters(&mut reply, &server.pubsub, topic.expect("it was listed"));
    }
    Ok(())
}

/// `PUBSUB SLOW [count]`.
///
/// The subscribers with the largest backlogs, and how near each is to being cut. One whose socket
/// has taken everything is left out.
pub fn slow(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if argv.len() > 3 {
        return Err(subcommand_syntax_error(argv));
    }
    let backlogs = server
        .clients
        .iter()
        .filter(|(_, client)| client.is_subscribed());
    let backlogs = backlogs.map(|(slow, client)| (client.backlog() as u64, slow));
    let slowest = largest(
        backlogs.filter(|&(backlog, _)| backlog > 0),
        count(argv, 2)?,
    );
    let rows = Vec::from_iter(slowest.map(|slow| {
        let client = &server.clients[slow];
        let over_soft = client.over_soft_since().map(|since| server.now() - since);
        (Who::of(client), client.user, over_soft)
    }));
    let limit = server.config.output_limits.pubsub;
    let mut reply = server.clients.reply(id);
    reply.array(rows.len());
    for (who, user, over_soft) in rows {
        who.write(reply.map(9));
        reply.bulk("user").bulk(server.acl.name(user));
        reply.bulk("backlog-bytes").count(who.backlog);
        reply.bulk("hard-limit-bytes").count(limit.hard);
        reply.bulk("soft-limit-bytes").count(limit.soft);
        let percent = (who.backlog * 100).checked_div(limit.hard).unwrap_or(0);
        reply.bulk("hard-limit-percent").count(percent);
        reply
            .bulk("over-soft-limit-ms")
            .integer(over_soft.unwrap_or(0) / MILLISECOND);
    }
    Ok(())
}

/// `PUBSUB EVICTIONS`.
///
/// A subscriber that is cut sees only a closed connection, so this tells
/// which limit it was.
pub fn evictions(server: &mut Server, id: ClientId, _: &Argv) -> Outcome {
    let now = server.now();
    let unix_now = server.host.unix_time();
    let latest = server.clients.evictions.latest.clone();
    let mut reply = server.clients.reply(id);
    reply.array(latest.len());
    for cut in latest {
        let who = Who {
            number: cut.number,
            address: cut.address,
            name: cut.name,
            backlog: cut.backlog,
        };
        who.write(reply.map(7));
        // The record has the time on the server's own clock, which knows no calendar.
        let unix_time = unix_now.saturating_sub(Duration::from_nanos(now - cut.at));
        reply.bulk("time").integer(unix_time.as_secs());
        reply.bulk("reason").bulk(cut.reason.name());
        reply.bulk("backlog-bytes").count(who.backlog);
        reply.bulk("limit-bytes").count(cut.limit);
    }
    Ok(())
}

/// A copy of who a client is: a reply cannot be written while another client is borrowed.
struct Who {
    number: u64,
    address: Address,
    name: Box<[u8]>,
    backlog: usize,
}

impl Who {
    fn of(client: &Client) -> Self {
        Self {
            number: client.number,
            address: client.peer.remote.clone(),
            name: client.name.clone(),
            backlog: client.backlog(),
        }
    }

    /// Three pairs of a map.
    fn write(&self, reply: &mut Reply) {
        reply.bulk("id").integer(self.number);
        reply.bulk("addr").bulk(self.address.to_string());
        reply.bulk("name").bulk(&self.name);
    }
}

/// Three pairs of a map.
fn write_counters(reply: &mut Reply, pubsub: &PubSub, topic: &Topic) {
    reply
        .bulk("subscribers")
        .count(pubsub.listener_count(topic));
    reply.bulk("messages").integer(topic.messages);
    reply.bulk("bytes").integer(topic.payload_bytes);
}

/// The optional count at `at`.
fn count(argv: &Argv, at: usize) -> Result<usize, Stop> {
    let Some(argument) = argv.get(at) else {
        return Ok(DEFAULT_RESULTS);
    };
    Ok(integer_from(argument, 0, "ERR count must be an integer of 0 or more")? as usize)
}

/// The `count` items with the highest scores, best first and ties in ascending order.
/// It holds no more than those, however many there are.
fn largest<T: Ord>(
    scored: impl Iterator<Item = (u64, T)>,
    count: usize,
) -> impl ExactSizeIterator<Item = T> {
    let mut worst_on_top = BinaryHeap::new();
    for (score, item) in scored {
        let candidate = (Reverse(score), item);
        if worst_on_top.len() < count {
            worst_on_top.push(candidate);
        } else if let Some(mut worst) = worst_on_top.peek_mut().filter(|worst| candidate < **worst)
        {
            *worst = candidate;
        }
    }
    worst_on_top
        .into_sorted_vec()
        .into_iter()
        .map(|(_, item)| item)
}
