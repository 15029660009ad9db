//! Pipelined publishes on their way up, and their messages on the way down, in batches.
//!
//! - Replaces: one call of [`Messages::publish`] or [`Messages::take`] for each value.
//! - Gains: the bytes are not decoded and encoded again, and publishes in a row on one channel
//!   share one entry in the link's queue and one event.
//! - Held to the plain path by: the simulation `sim::relay`, and the fuzz target `upstream`.
//!
//! In both directions a batch continues a *model*: a value that has just gone the plain way.

use super::Messages;
use super::up::Readiness;
use crate::client::Kind;
use crate::name::is_same;
use crate::pubsub::BATCH_MESSAGES;
use crate::relay::event::Ticket;
use crate::relay::link::{Expect, Forward, Link, LinkId, Links, Load, Role, request_cost};
use crate::relay::subscriptions::Topics;
use crate::resp::Repeat;

/// Publishes that a link has room for.
pub struct Upload {
    link: LinkId,
    pub messages: usize,
    echo_bytes: usize,
}

/// Up.
impl Messages {
    /// How many of `messages` can go together now. The rest need the plain path's care.
    pub fn plan_upload(
        &self,
        links: &Links,
        topics: &mut Topics,
        kind: Kind,
        messages: &[Repeat],
    ) -> Option<Upload> {
        let id = self.routes.main.link()?;
        let by_slot = self.routes.slot_for(kind, b"").is_some();
        let verb = match kind {
            Kind::Shard => "spublish",
            _ => "publish",
        };
        let is_renamed = !messages.first()?.argv().is(0, verb);
        if by_slot || is_renamed || self.readiness(links, kind, b"") != Readiness::Ready {
            return None;
        }
        let link = &links[&id];
        let limits = link.peer.limits;
        let window = limits.window();
        let room = self.queue_limit - link.queued_bytes();
        let mut total = Load::default();
        let mut count = 0;
        for message in messages {
            let bytes = message.body().len();
            let load = Load {
                request_bytes: request_cost(bytes),
                echo_bytes: topics.echo(kind, message.channel(), bytes),
            };
            let is_plain =
                !link.repairer.needs_ping(bytes) && limits.check_one(bytes, bytes).is_ok();
            if !is_plain || total.request_bytes >= room || !total.plus(load).fits_in(window) {
                break;
            }
            total = total.plus(load);
            count += 1;
        }
        (count > 0).then_some(Upload {
            link: id,
            messages: count,
            echo_bytes: total.echo_bytes,
        })
    }

    /// Sends what was planned. The tickets are those from `first` on.
    pub fn upload(
        &mut self,
        links: &mut Links,
        upload: &Upload,
        first: Ticket,
        kind: Kind,
        messages: &[Repeat],
    ) {
        let link = links.get_mut(&upload.link).expect("it is up");
        let mut ticket = first;
        let messages = &messages[..upload.messages];
        for run in messages.chunk_by(Repeat::has_channel_of) {
            for message in run {
                link.add_bytes(message.bytes());
            }
            link.expect(Expect::Publish(Forward {
                ticket,
                count: run.len(),
                kind,
                channel: run[0].channel().into(),
                payload_bytes: run[0].payload().len(),
                rule: None,
                spare: None,
            }));
            ticket.number += run.len() as u64;
        }
        link.end_group(upload.echo_bytes);
        link.publishes += messages.len();
        self.forwarded += messages.len() as u64;
    }
}

/// A message that was new, whose frame the next ones may repeat up to the channel.
///
/// Those are new too: a further copy of one message would come by another subscription.
pub struct Model<'a> {
    pub kind: Kind,
    frame: Repeat<'a>,
}

impl<'a> Model<'a> {
    pub fn of(kind: Kind, frame: &'a [u8]) -> Option<Self> {
        let frame = Repeat::first_push(frame)?;
        Some(Self { kind, frame })
    }
}

/// How far some of a link's input reaches.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub bytes: usize,
    /// The publishes whose answers are in it.
    accepted: usize,
    ends_with_answer: bool,
}

/// Messages that repeat a model, and the answers to publishes between them.
pub struct Download<'a> {
    messages: [Repeat<'a>; BATCH_MESSAGES],
    count: usize,
    /// By the number of messages: all that comes before the next one, or before its answer.
    extents: [Extent; BATCH_MESSAGES + 1],
    /// What each answer says.
    receivers: [u32; BATCH_MESSAGES],
}

impl<'a> Download<'a> {
    pub fn new() -> Self {
        Self {
            messages: [const { Repeat::EMPTY }; BATCH_MESSAGES],
            count: 0,
            extents: [Extent::default(); BATCH_MESSAGES + 1],
            receivers: [0; BATCH_MESSAGES],
        }
    }

    pub fn messages(&self) -> &[Repeat<'a>] {
        &self.messages[..self.count]
    }

    /// Fills it from the start of `bytes`, without acting on any of it. It stops at a
    /// message or an answer whose channel fails `is_ordinary`.
    pub fn scan(
        &mut self,
        id: LinkId,
        link: Option<&Link>,
        topics: &Topics,
        model: Option<&Model<'a>>,
        bytes: &'a [u8],
        is_ordinary: impl Fn(&[u8]) -> bool,
    ) {
        let mut extent = Extent::default();
        self.count = 0;
        self.extents[0] = extent;
        let Some(link) = link.filter(|it| it.repairer.is_idle()) else {
            return;
        };
        let most_accepted = link.unordered_publishes(BATCH_MESSAGES, &is_ordinary);
        let mut checked = model.map_or(&[][..], |model| model.frame.channel());
        while self.count < BATCH_MESSAGES {
            let mut rest = &bytes[extent.bytes..];
            if extent.accepted < most_accepted
                && let Some((receivers, length)) = parse_count(rest)
            {
                self.receivers[extent.accepted] = receivers;
                extent.accepted += 1;
                extent.ends_with_answer = true;
                extent.bytes += length;
                rest = &rest[length..];
                // An answer is taken only together with the message behind it.
                if !rest.starts_with(b">") {
                    self.extents[self.count] = extent;
                    continue;
                }
            }
            let Some(message) = model.and_then(|model| model.frame.next(rest)) else {
                break;
            };
            let channel = message.channel();
            if !is_same(channel, checked) {
                let is_astray = link.role == Role::Shard && !topics.has_shard_channel(id, channel);
                if is_astray || !is_ordinary(channel) {
                    break;
                }
                checked = channel;
            }
            extent.bytes += message.len();
            extent.ends_with_answer = false;
            self.messages[self.count] = message;
            self.count += 1;
            self.extents[self.count] = extent;
        }
    }
}

/// Down.
impl Messages {
    /// Acts on a download as far as its first `published` messages. Returns that length.
    pub fn finish_download(
        &mut self,
        links: &mut Links,
        topics: &mut Topics,
        id: LinkId,
        download: &Download,
        published: usize,
    ) -> usize {
        let Extent {
            bytes,
            accepted,
            ends_with_answer,
        } = download.extents[published];
        if let Some(last) = download.messages[..published].last() {
            self.received += published as u64;
            self.note_last_message(id, topics, last);
            if self.routes.main.link() == Some(id) {
                self.streaming = Some(id);
            }
        }
        let Some(link) = links.get_mut(&id).filter(|_| accepted > 0) else {
            return bytes;
        };
        if ends_with_answer && link.role == Role::Main {
            self.deduplicator.close();
            self.streaming = None;
        }
        link.publishes -= accepted;
        link.redirecting &= link.publishes > 0;
        for alike in download.receivers[..accepted].chunk_by(|a, b| a == b) {
            let mut left = alike.len();
            while left > 0 {
                let forward = link.take_publishes(left).expect("they were counted");
                left -= forward.count;
                self.accept(forward, alike[0]);
            }
        }
        self.note_room(link);
        bytes
    }
}

/// The reply at the start of `bytes` and its length, if it is a count of receivers.
#[inline]
fn parse_count(bytes: &[u8]) -> Option<(u32, usize)> {
    let text = bytes.strip_prefix(b":")?;
    let mut count = 0;
    let mut digits = 0;
    for digit in text.iter().take(9).take_while(|it| it.is_ascii_digit()) {
        count = count * 10 + u32::from(digit - b'0');
        digits += 1;
    }
    (digits > 0 && text[digits..].starts_with(b"\r\n")).then_some((count, digits + ":\r\n".len()))
}
