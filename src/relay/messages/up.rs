//! Publishes on their way upstream.
//!
//! A publish is sent again only after the upstream has said that it did not take it. Those that a
//! Cluster redirects keep their order: no newer SPUBLISH leaves until all have been sent on.

use super::{Keep, Keys, Messages};
use crate::client::{ClientId, Kind};
use crate::config::Retention;
use crate::hash_slot::Slot;
use crate::relay::event::{Event, Ticket};
use crate::relay::link::{
    Expect, Forward, Limit, Limits, Link, LinkId, Links, Load, Role, Spare, request_cost,
};
use crate::relay::subscriptions::Topics;
use crate::relay::topology::{Route, Routes};

pub const LINK_DOWN: &str = "ERR The upstream link is down, so the message was not published";

#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub ticket: Ticket,
    pub kind: Kind,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
    /// The rule by which the upstream is to keep it, if any.
    pub rule: Option<Retention>,
}

impl Publish<'_> {
    /// In a Cluster, one that is kept goes where the shard channel of its key would.
    fn route(&self, routes: &Routes) -> Route {
        match self.rule {
            None => routes.find(self.kind, self.channel),
            Some(_) => routes.find(Kind::Shard, &Keys::of(self.channel).stream),
        }
    }

    pub(super) fn slot(&self, routes: &Routes) -> Option<Slot> {
        match self.rule {
            None => routes.slot_for(self.kind, self.channel),
            Some(_) => routes.slot_for(Kind::Shard, &Keys::of(self.channel).stream),
        }
    }

    /// One call of the script keeps any number of a channel's messages.
    fn shares_request_with(&self, next: &Self) -> bool {
        self.rule.is_some()
            && self.rule == next.rule
            && self.channel == next.channel
            && self.ticket.number + 1 == next.ticket.number
    }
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

impl Messages {
    pub fn readiness(&self, links: &Links, kind: Kind, channel: &[u8]) -> Readiness {
        let link = match self.routes.find(kind, channel) {
            Route::Up(id) => &links[&id],
            Route::Coming => return Readiness::Later,
            Route::Down => return Readiness::Down,
        };
        let would_overtake =
            link.role == Role::Shard && (!self.redirected.is_empty() || self.is_redirecting(links));
        let is_full = link.queued_bytes() >= self.queue_limit;
        if is_full || would_overtake {
            Readiness::Later
        } else {
            Readiness::Ready
        }
    }

    fn is_redirecting(&self, links: &Links) -> bool {
        self.now < self.quiet_until || links.values().any(|link| link.redirecting)
    }

    /// Has an [`Event::Wake`] come for a client that was told [`Readiness::Later`].
    pub fn wake_when_ready(&mut self, client: ClientId) {
        self.publishers.push(client);
    }

    pub(super) fn wake_publishers(&mut self, links: &mut Links) {
        let mut has_news = std::mem::take(&mut self.has_news);
        for link in links.values_mut() {
            // If the room has been taken meanwhile, the one whose turn it is would lose that turn.
            let is_full = link.queued_bytes() >= self.queue_limit;
            has_news |= std::mem::take(&mut link.has_made_room) && !is_full;
        }
        if has_news && !self.publishers.is_empty() {
            // The first may fill the queue by itself, so it must not be the first every time.
            self.publishers.rotate_left(1);
            self.events
                .extend(self.publishers.drain(..).map(Event::Wake));
        }
    }

    /// Sends a publish that is [`Readiness::Ready`].
    pub fn publish(&mut self, links: &mut Links, topics: &mut Topics, publish: Publish) {
        self.forwarded += 1;
        match self.admit(links, topics, &[publish]) {
            Ok(admission) => send_together(links, &[publish], admission, 0),
            Err(error) => self.fail_publish(publish.ticket, error),
        }
    }

    /// Sends publishes that are all ready, so that no other comes between them. A Cluster can
    /// promise that only for the plain ones, and for those of each slot.
    pub fn publish_together(
        &mut self,
        links: &mut Links,
        topics: &mut Topics,
        publishes: Vec<Publish>,
    ) {
        self.forwarded += publishes.len() as u64;
        self.send_by_slot(links, topics, publishes, 0);
    }

    /// Sends kept publishes of a pipeline, which are all ready and go by one link. One call of the
    /// script keeps them all, since a call costs the upstream several times what a message does.
    pub fn publish_kept(&mut self, links: &mut Links, topics: &mut Topics, publishes: &[Publish]) {
        self.forwarded += publishes.len() as u64;
        let runs = Vec::from_iter(publishes.chunk_by(Publish::shares_request_with));
        if runs.len() > 1
            && let Ok(admission) = self.admit(links, topics, publishes)
        {
            let link = links.get_mut(&admission.link).expect("it is up");
            add_joint_request(link, &runs);
            return end_group(link, admission.load, publishes.len());
        }
        // Together they must not be refused for a limit that each alone is within.
        for run in runs {
            self.send_by_slot(links, topics, run.to_vec(), 0);
        }
    }

    fn send_by_slot(
        &mut self,
        links: &mut Links,
        topics: &mut Topics,
        mut publishes: Vec<Publish>,
        redirections: u8,
    ) {
        publishes.sort_by_cached_key(|it| it.slot(&self.routes));
        let slot = |it: &Publish| it.slot(&self.routes);
        let groups = Vec::from_iter(publishes.chunk_by(|a, b| slot(a) == slot(b)));
        // A transaction fails as a whole, so nothing of it is sent before all is checked.
        match Result::<Vec<_>, _>::from_iter(
            groups.iter().map(|group| self.admit(links, topics, group)),
        ) {
            Ok(admissions) => {
                for (group, admission) in groups.into_iter().zip(admissions) {
                    send_together(links, group, admission, redirections);
                }
            }
            Err(error) => publishes
                .iter()
                .for_each(|publish| self.fail_publish(publish.ticket, error)),
        }
    }

    /// Finds the link for publishes that go together, unless they would cost it.
    fn admit(
        &self,
        links: &Links,
        topics: &mut Topics,
        group: &[Publish],
    ) -> Result<Admission, &'static str> {
        let link = group[0].route(&self.routes);
        let link = link.link().ok_or(LINK_DOWN)?;
        let limits = links[&link].peer.limits;
        let load = weigh(topics, group, &limits).map_err(Limit::error)?;
        Ok(Admission { link, load })
    }

    pub(super) fn resend_redirected(&mut self, links: &mut Links, topics: &mut Topics) {
        if self.redirected.is_empty() || self.is_redirecting(links) {
            return;
        }
        while let Some(first) = self.redirected.front()
            && let Some(spare) = &first.spare
            && self.now >= spare.not_before
            && again(first).all(|it| it.route(&self.routes) != Route::Coming)
        {
            // A client has only one transaction under way, and nothing else beside it.
            let same_client = |other: &&Forward| other.ticket.client == first.ticket.client;
            let rest = self.redirected.iter().take_while(same_client);
            let length = if spare.in_transaction {
                rest.count()
            } else {
                1
            };
            let redirections = spare.redirections;
            let group = Vec::from_iter(self.redirected.drain(..length));
            self.send_by_slot(
                links,
                topics,
                group.iter().flat_map(again).collect(),
                redirections,
            );
            self.has_news = true;
        }
    }
}

fn weigh(topics: &mut Topics, group: &[Publish], limits: &Limits) -> Result<Load, Limit> {
    // That of MULTI, EXEC and PING.
    let mut total = Load {
        request_bytes: request_cost(0),
        echo_bytes: 0,
    };
    for publish in group {
        let bytes = publish.channel.len() + publish.payload.len();
        let longest = publish.channel.len().max(publish.payload.len());
        limits.check_one(longest, bytes)?;
        let echo_bytes = match group {
            [_] => topics.echo(publish.kind, publish.channel, bytes),
            _ => topics.exact_echo(publish.kind, publish.channel, bytes),
        };
        total = total.plus(Load {
            request_bytes: request_cost(bytes),
            echo_bytes,
        });
    }
    for request in group.chunk_by(Publish::shares_request_with) {
        if request[0].rule.is_some() {
            let payloads = request.iter().map(|publish| publish.payload);
            total = total.plus(Keep::extra_load(request[0].channel, payloads, limits)?);
        }
    }
    limits.check(0, total)?;
    Ok(total)
}

fn send_together(links: &mut Links, group: &[Publish], admission: Admission, redirections: u8) {
    let link = links.get_mut(&admission.link).expect("it is up");
    let requests = || group.chunk_by(Publish::shares_request_with);
    let in_transaction = requests().nth(1).is_some() || group[0].ticket.needs_multi;
    if in_transaction {
        link.add(&[b"MULTI"], Expect::Multi);
    }
    for publishes in requests() {
        add_request(link, publishes, in_transaction, redirections);
    }
    if in_transaction {
        link.add(&[b"EXEC"], Expect::Exec);
    }
    end_group(link, admission.load, group.len());
}

fn end_group(link: &mut Link, load: Load, publishes: usize) {
    // A long echo comes behind the publish's reply. The PING's reply shows that it has come.
    if link
        .repairer
        .needs_ping(load.request_bytes.max(load.echo_bytes))
    {
        link.add(&[b"PING"], Expect::Anything);
    }
    link.end_group(load.echo_bytes);
    link.publishes += publishes;
}

/// Adds one plain publish, or several that the upstream keeps.
fn add_request(link: &mut Link, publishes: &[Publish], in_transaction: bool, redirections: u8) {
    let Publish {
        kind,
        channel,
        payload,
        rule,
        ..
    } = publishes[0];
    let payloads = || publishes.iter().map(|publish| publish.payload);
    let spare = (link.role == Role::Shard).then(|| {
        Box::new(Spare {
            payloads: payloads().map(Box::from).collect(),
            in_transaction,
            redirections,
            not_before: 0,
        })
    });
    let forward = forward_of(publishes, spare);
    let expect = match in_transaction {
        true => Expect::Queued(forward),
        false => Expect::Publish(forward),
    };
    match (rule, kind) {
        (Some(rule), _) => link.add(&Keep::new(channel, rule).words(payloads()), expect),
        (None, Kind::Shard) => link.add(&[b"SPUBLISH", channel, payload], expect),
        (None, _) => link.add(&[b"PUBLISH", channel, payload], expect),
    }
}

/// Adds one request for `runs` of kept publishes, each on one channel. A Cluster would refuse it.
fn add_joint_request<'a>(link: &mut Link, runs: &[&[Publish<'a>]]) {
    let keep = |run: &&[Publish<'a>]| Keep::new(run[0].channel, run[0].rule.expect("it is kept"));
    let keeps = Vec::from_iter(runs.iter().map(keep));
    let calls = keeps.iter().zip(runs);
    let calls = calls.map(|(keep, run)| keep.words(run.iter().map(|publish| publish.payload)));
    let forwards = runs.iter().map(|run| forward_of(run, None)).collect();
    let mut lengths = Vec::new();
    let words = Keep::join(&Vec::from_iter(calls), &mut lengths);
    link.add(&words, Expect::Kept(forwards));
}

fn forward_of(publishes: &[Publish], spare: Option<Box<Spare>>) -> Forward {
    let first = &publishes[0];
    Forward {
        ticket: first.ticket,
        count: publishes.len(),
        kind: first.kind,
        channel: first.channel.into(),
        payload_bytes: first.payload.len(),
        rule: first.rule,
        spare,
    }
}

/// The publishes of a request that was redirected, to be sent again.
fn again(forward: &Forward) -> impl Iterator<Item = Publish<'_>> {
    let payloads = forward.spare.iter().flat_map(|spare| &spare.payloads);
    forward
        .ticket
        .onwards()
        .zip(payloads)
        .map(|(ticket, payload)| Publish {
            ticket,
            kind: forward.kind,
            channel: &forward.channel,
            payload,
            rule: forward.rule,
        })
}
