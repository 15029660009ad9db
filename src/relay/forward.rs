//! Publishes on their way upstream.
//!
//! A publish is sent again only after the upstream has said that it did not take it. Those that a
//! Cluster redirects keep their order: no newer SPUBLISH leaves until all have been sent on.

use std::collections::VecDeque;

use super::discovery::is_redirection;
use super::limits::{Limit, Limits, request_cost};
use super::link::{Link, LinkId, Role};
use super::reconnect::Reconnector;
use super::request::{Expect, Forward, Spare, Ticket, Transaction};
use super::topology::Mode;
use super::window::Load;
use super::{Event, Relay};
use crate::client::{ClientId, Kind};
use crate::hash_slot::{Slot, slot_of};
use crate::resp::reply::Value;
use crate::time::Nanos;

pub const LINK_DOWN: &str = "ERR The upstream link is down, so the message was not published";
pub const LINK_LOST: &str =
    "ERR The upstream link was lost, so the message may or may not have been published";
const UNSETTLED: &str = "ERR The upstream keeps redirecting, so the message was not published";
/// All but the first wait for a tick, so a Cluster has about three seconds to agree with itself.
const MOST_REDIRECTIONS: u8 = 30;

#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub ticket: Ticket,
    pub kind: Kind,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// The queue is full, or a link is about to come up.
    Later,
    Down,
}

/// Leave for some publishes to go by a link.
struct Admission {
    link: LinkId,
    load: Load,
}

#[derive(Default)]
pub struct Waiting {
    redirected: VecDeque<Forward>,
    publishers: Vec<ClientId>,
    /// No SPUBLISH goes to a Cluster before this.
    pub quiet_until: Nanos,
    /// Something has happened that may let those go on.
    pub has_news: bool,
}

impl Waiting {
    /// The publishes that are to be sent again.
    pub fn len(&self) -> usize {
        self.redirected.len()
    }
}

/// Sending.
impl Relay {
    pub fn is_cluster(&self) -> bool {
        matches!(self.topology.mode, Mode::Cluster(_))
    }

    fn slot_for(&self, kind: Kind, name: &[u8]) -> Option<Slot> {
        (kind == Kind::Shard && self.is_cluster()).then(|| slot_of(name))
    }

    /// The place of the link that carries a topic. A slot may have none.
    pub(super) fn reconnector_for(&self, kind: Kind, name: &[u8]) -> Option<&Reconnector> {
        match (&self.topology.mode, kind) {
            (Mode::Cluster(map), Kind::Shard) => {
                self.topology.shards.get(map.owner(slot_of(name))?)
            }
            _ => Some(&self.topology.main),
        }
    }

    /// The link for a channel, or else why there is none.
    fn link_for(&self, kind: Kind, channel: &[u8]) -> Result<LinkId, Readiness> {
        let reconnector = self.reconnector_for(kind, channel);
        reconnector
            .and_then(|reconnector| self.up_link(reconnector))
            .ok_or_else(|| {
                let is_new = self.slot_for(kind, channel).is_some()
                    && reconnector.is_some_and(Reconnector::is_new);
                let is_coming = (self.topology.is_starting || is_new) && !self.topology.is_stopping;
                if is_coming {
                    Readiness::Later
                } else {
                    Readiness::Down
                }
            })
    }

    pub fn readiness(&self, kind: Kind, channel: &[u8]) -> Readiness {
        let link = match self.link_for(kind, channel) {
            Ok(id) => &self.links[&id],
            Err(readiness) => return readiness,
        };
        let would_overtake =
            link.role == Role::Shard && (self.waiting.len() > 0 || self.is_redirecting());
        let is_full = link.queued_bytes() >= self.config.queue_limit;
        if is_full || would_overtake {
            Readiness::Later
        } else {
            Readiness::Ready
        }
    }

    fn is_redirecting(&self) -> bool {
        self.now < self.waiting.quiet_until || self.links.values().any(|link| link.redirecting)
    }

    /// Has an [`Event::Wake`] come for a client that was told [`Readiness::Later`].
    pub fn wake_when_ready(&mut self, client: ClientId) {
        self.waiting.publishers.push(client);
    }

    pub(super) fn wake_publishers(&mut self) {
        if std::mem::take(&mut self.waiting.has_news) && !self.waiting.publishers.is_empty() {
            // The first may fill the queue by itself, so it must not be the first every time.
            self.waiting.publishers.rotate_left(1);
            self.events
                .extend(self.waiting.publishers.drain(..).map(Event::Wake));
        }
    }

    /// Sends a publish that is [`Readiness::Ready`].
    pub fn publish(&mut self, publish: Publish) {
        self.counters.forwarded += 1;
        match self.admit(&[publish]) {
            Ok(admission) => self.send_together(&[publish], admission, 0),
            Err(error) => self.fail_publish(publish.ticket, error),
        }
    }

    /// Sends publishes that are all ready, so that no other comes between them. A Cluster can
    /// promise that only for the plain ones, and for those of each slot.
    pub fn publish_together(&mut self, publishes: Vec<Publish>) {
        self.counters.forwarded += publishes.len() as u64;
        self.send_by_slot(publishes, 0);
    }

    fn send_by_slot(&mut self, mut publishes: Vec<Publish>, redirections: u8) {
        publishes.sort_by_cached_key(|it| self.slot_for(it.kind, it.channel));
        let slot = |it: &Publish| self.slot_for(it.kind, it.channel);
        let groups = Vec::from_iter(publishes.chunk_by(|a, b| slot(a) == slot(b)));
        // A transaction fails as a whole, so nothing of it is sent before all is checked.
        match Result::<Vec<_>, _>::from_iter(groups.iter().map(|group| self.admit(group))) {
            Ok(admissions) => {
                for (group, admission) in groups.into_iter().zip(admissions) {
                    self.send_together(group, admission, redirections);
                }
            }
            Err(error) => publishes
                .iter()
                .for_each(|publish| self.fail_publish(publish.ticket, error)),
        }
    }

    /// Finds the link for publishes that go together, unless they would cost it.
    fn admit(&mut self, group: &[Publish]) -> Result<Admission, &'static str> {
        let link = self.link_for(group[0].kind, group[0].channel);
        let link = link.map_err(|_| LINK_DOWN)?;
        let limits = self.links[&link].peer.limits;
        let load = self.weigh(group, &limits).map_err(Limit::error)?;
        Ok(Admission { link, load })
    }

    fn weigh(&mut self, group: &[Publish], limits: &Limits) -> Result<Load, Limit> {
        // That of MULTI, EXEC and PING.
        let mut total = Load {
            request_bytes: request_cost(0),
            echo_bytes: 0,
        };
        for publish in group {
            let bytes = publish.channel.len() + publish.payload.len();
            let longest = publish.channel.len().max(publish.payload.len());
            limits.check_one(longest, bytes)?;
            total = total.plus(Load {
                request_bytes: request_cost(bytes),
                echo_bytes: self.topics.echo(publish.kind, publish.channel, bytes),
            });
        }
        limits.check(0, total)?;
        Ok(total)
    }

    fn send_together(&mut self, group: &[Publish], admission: Admission, redirections: u8) {
        let link = self.links.get_mut(&admission.link).expect("it is up");
        let in_transaction = group.len() > 1;
        if in_transaction {
            link.add(&[b"MULTI"], Expect::Multi);
        }
        for &Publish {
            ticket,
            kind,
            channel,
            payload,
        } in group
        {
            let spare = (link.role == Role::Shard).then(|| {
                Box::new(Spare {
                    payload: payload.into(),
                    in_transaction,
                    redirections,
                    not_before: 0,
                })
            });
            let payload_bytes = payload.len();
            let forward = Forward {
                ticket,
                count: 1,
                kind,
                channel: channel.into(),
                payload_bytes,
                spare,
            };
            let verb: &[u8] = if kind == Kind::Shard {
                b"SPUBLISH"
            } else {
                b"PUBLISH"
            };
            let expect = if in_transaction {
                Expect::Queued
            } else {
                Expect::Publish
            };
            link.add(&[verb, channel, payload], expect(forward));
        }
        if in_transaction {
            link.add(&[b"EXEC"], Expect::Exec);
        }
        // A long echo comes behind the publish's reply. The PING's reply shows that it has come.
        let load = admission.load;
        if link
            .repairer
            .needs_ping(load.request_bytes.max(load.echo_bytes))
        {
            link.add(&[b"PING"], Expect::Anything);
        }
        link.end_group(load.echo_bytes);
        link.publishes += group.len();
    }

    pub(super) fn resend_redirected(&mut self) {
        if self.waiting.len() == 0 || self.is_redirecting() {
            return;
        }
        while let Some(first) = self.waiting.redirected.front()
            && let Some(spare) = &first.spare
            && self.now >= spare.not_before
            && self.link_for(first.kind, first.channel.as_ref()) != Err(Readiness::Later)
        {
            // A client has only one transaction under way, and nothing else beside it.
            let same_client = |other: &&Forward| other.ticket.client == first.ticket.client;
            let rest = self.waiting.redirected.iter().take_while(same_client);
            let length = if spare.in_transaction {
                rest.count()
            } else {
                1
            };
            let redirections = spare.redirections;
            let group = Vec::from_iter(self.waiting.redirected.drain(..length));
            self.send_by_slot(
                group.iter().filter_map(Forward::again).collect(),
                redirections,
            );
            self.waiting.has_news = true;
        }
    }
}

impl Forward {
    fn again(&self) -> Option<Publish<'_>> {
        Some(Publish {
            ticket: self.ticket,
            kind: self.kind,
            channel: self.channel.as_ref(),
            payload: &self.spare.as_ref()?.payload,
        })
    }
}

/// Answers.
impl Relay {
    pub(super) fn published(&mut self, id: LinkId, mut forward: Forward, reply: Value) {
        let link = self.links.get_mut(&id).expect("it replied");
        link.publishes -= 1;
        link.repairer
            .note_publish(&forward.channel, forward.payload_bytes);
        match (reply, &mut forward.spare) {
            (Value::Error(error), Some(spare)) if is_redirection(error) => {
                link.redirecting = true;
                spare.not_before = self.now + Nanos::from(spare.redirections > 0);
                spare.redirections += 1;
                if spare.redirections > MOST_REDIRECTIONS {
                    self.events.push_back(failure(forward.ticket, UNSETTLED));
                } else {
                    self.waiting.redirected.push_back(forward);
                }
            }
            (Value::Error(error), _) => self.events.push_back(failure(forward.ticket, error)),
            _ => self.events.push_back(Event::accepted(forward)),
        }
        link.redirecting &= link.publishes > 0;
    }

    /// Takes the reply to a publish that follows a MULTI. If that was refused, it has run.
    pub(super) fn queued(&mut self, id: LinkId, forward: Forward, reply: Value) {
        let link = self.links.get_mut(&id).expect("it replied");
        let Some(transaction) = &mut link.transaction else {
            return self.published(id, forward, reply);
        };
        transaction.queued.push(forward);
        if let Value::Error(error) = reply {
            transaction.refusal.get_or_insert_with(|| error.into());
        }
    }

    /// Takes an error from EXEC, or the header of its array. The items then come as replies of
    /// their own, since Redis before 7.2 puts messages between them.
    pub(super) fn executed(&mut self, id: LinkId, reply: Value) -> Result<(), String> {
        let link = self.links.get_mut(&id).expect("it replied");
        let due = link
            .transaction
            .as_ref()
            .map_or(0, |transaction| transaction.queued.len());
        if !matches!(reply, Value::Error(_)) && reply.items().len() != due {
            return Err("its answer to EXEC does not fit the transaction".into());
        }
        let Transaction { queued, refusal } = link.transaction.take().unwrap_or_default();
        if let Value::Error(error) = reply {
            let reason = Value::Error(refusal.as_deref().unwrap_or(error));
            queued
                .into_iter()
                .for_each(|forward| self.published(id, forward, reason));
        } else {
            queued
                .into_iter()
                .rev()
                .for_each(|it| link.expect_first(Expect::Publish(it)));
        }
        Ok(())
    }

    /// Fails all that a lost link had not answered.
    pub(super) fn fail_publishes(&mut self, link: &mut Link) {
        for forward in link.transaction.take().unwrap_or_default().queued {
            self.fail_publish(forward.ticket, LINK_LOST);
        }
        while let Some(expect) = link.take_expected() {
            if let Expect::Publish(forward) | Expect::Queued(forward) = expect {
                self.fail_publish(forward.ticket, LINK_LOST);
            }
        }
        self.waiting.has_news = true;
    }

    fn fail_publish(&mut self, ticket: Ticket, error: &str) {
        self.events.push_back(failure(ticket, error));
    }
}

fn failure(ticket: Ticket, error: impl AsRef<[u8]>) -> Event {
    Event::Failed {
        ticket,
        error: error.as_ref().into(),
    }
}
