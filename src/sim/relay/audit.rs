//! Checks what the relays hold: bytes, subscriptions, clients and sockets.

use std::collections::{BTreeMap, BTreeSet};

use super::author::{PAYLOAD_PADDING, Tag, VALUE_PADDING};
use super::client::{Client, Farewell, Place, Request};
use super::fault::Fault;
use super::ledger::describe;
use super::scenario::CHANNELS;
use super::world::{RELAYS, World};
use crate::client::Kind;
use crate::sim::model::Bytes;
use crate::stringmatch::string_match;

/// No transaction of a client is longer, and one may go past the queue's limit.
const LONGEST_REQUEST: usize = 2500;

/// The kinds and names that a relay's clients are subscribed to.
pub type Wanted = BTreeSet<(Kind, Bytes)>;

fn figure(info: &BTreeMap<String, String>, name: &str) -> usize {
    info[name].parse().unwrap()
}

/// While the run goes on.
impl World {
    /// Every byte that has gone into a relay and not come out is in one of its accounts.
    pub fn check_accounts(&mut self) {
        self.run_until_still(false);
        for relay in 0..RELAYS {
            if self.relays[relay].is_stopping() {
                continue;
            }
            let info = self.info(relay);
            self.run_until_still(false);
            let queued = figure(&info, "queue_bytes");
            let links = self
                .cables
                .iter()
                .filter(|it| it.relay == relay && it.is_link);
            let most = self.scenario.queue_limit() * 3 / 2 + LONGEST_REQUEST;
            assert!(queued < links.count().max(1) * most, "{queued} are queued");
            let is_folded = figure(&info, "covering_patterns") > 0;
            self.tally.add("folded", is_folded.into());

            // A relay drops the requests that it refuses, maybe long before it can say so.
            if self.harms[relay].is_any() || self.scenario.has_output_limit {
                continue;
            }
            let held = self.requests_inside(relay) + self.replies_inside(relay);
            let counted = self.relays[relay].clients_memory() + queued;
            self.tally.add("bytes accounted for", held as u64);
            if held > counted {
                let evidence = format!("relay {relay} holds {held}, and counts {counted}");
                self.findings.add(Fault::UncountedBytes, evidence);
            }
        }
    }

    fn active_clients(&self, relay: usize) -> impl Iterator<Item = &Client> {
        let clients = self.clients.iter();
        clients.filter(move |it| it.place == Place::Relay(relay) && it.is_active())
    }

    /// The padding of the requests that a relay has read, and has neither sent on nor answered.
    fn requests_inside(&self, relay: usize) -> usize {
        let arrived = BTreeSet::from_iter(self.upstream.arrivals.iter().filter_map(Tag::of));
        let mut bytes = 0;
        for client in self.active_clients(relay) {
            let bytes_read = client.wire.borrow().bytes_read;
            let is_unhindered = self.personas[client.number].is_unhindered();
            for request in client.unanswered() {
                let is_inside = Tag::of(&request.words).is_some_and(|it| !arrived.contains(&it));
                if is_inside && is_unhindered && !request.is_queued && request.end <= bytes_read {
                    let last = request.words.last().unwrap();
                    bytes += PAYLOAD_PADDING.count_in(last) + VALUE_PADDING.count_in(last);
                }
            }
        }
        bytes
    }

    /// The padding of the stored values that a relay has read from conduits, and not written.
    fn replies_inside(&self, relay: usize) -> usize {
        let mut bytes = 0;
        for cable in self.cables.iter().filter(|it| it.session.is_none()) {
            let steps = self.upstream.steps.iter();
            let own = steps.filter(|step| step.connection == cable.connection);
            let owner = own.flat_map(|step| &step.commands).find_map(Tag::of);
            let is_owner = |client: &&Client| owner.is_some_and(|it| it.client == client.number);
            let Some(client) = self.active_clients(relay).find(is_owner) else {
                continue;
            };
            let unread = Vec::from(cable.wire.borrow().arrived.clone());
            let unparsed = client.wire.borrow().written.clone();
            let outside = [&cable.in_transit, &unread, &unparsed, &client.input];
            let outside = outside
                .into_iter()
                .chain(client.frames.iter().map(|it| &it.bytes));
            let outside = outside.map(|bytes| VALUE_PADDING.count_in(bytes)).sum();
            bytes += cable.value_bytes.saturating_sub(outside);
        }
        bytes
    }
}

/// When all is well again.
impl World {
    /// Nobody waits, and nobody was closed who had done nothing and come to no harm.
    pub fn check_endings(&mut self) {
        let mut broken_conduits = self.harms.map(|harm| harm.conduits);
        for client in &self.clients {
            let next = client.unanswered().first();
            let about = || match next {
                Some(_) => describe(client, client.answered),
                None => format!("client {}", client.number),
            };
            let about = format!("{}, after {:?}", about(), client.farewell);
            if !client.is_closed() {
                if next.is_some() || client.farewell.is_some() {
                    self.findings.add(Fault::Hang, about);
                }
                continue;
            }
            let has_left = match client.farewell {
                None => false,
                Some(Farewell::Quit) => next.is_none(),
                // A pop is given up, so that it takes no item for one who may be gone.
                Some(Farewell::HalfClose) => next.is_none_or(|it| it.is("blpop")),
                Some(Farewell::Close | Farewell::Reset) => true,
            };
            let (Place::Relay(relay), false) =
                (client.place, has_left || client.shutdown.is_some())
            else {
                continue;
            };
            self.tally.add("cuts", 1);
            let harm = self.harms[relay];
            let may_have_missed = client.requests.iter().any(|request| {
                let kind = request.form_of("subscribe").or(request.form_of("publish"));
                kind.is_some_and(|kind| harm.may_cost(kind))
            });
            // Even under `keep` a relay gives up on a SUBSCRIBE whose client may have gone.
            let subscribes = |it: &Request| it.form_of("subscribe").is_some() || it.is("exec");
            let may_be_gone = client.farewell.is_some() && next.is_some_and(subscribes);
            let waits_for_counts = next.is_some_and(|it| it.is("pubsub"));
            if (may_have_missed && (!self.scenario.keeps || may_be_gone))
                || (harm.links && client.uses_data)
                || (harm.links && waits_for_counts && !self.scenario.keeps)
            {
                continue;
            }
            match broken_conduits[relay].checked_sub(1) {
                Some(left) if client.uses_data => broken_conduits[relay] = left,
                _ if client.farewell.is_some() => self.findings.add(Fault::DroppedRequest, about),
                _ => self.findings.add(Fault::NeedlessCut, about),
            }
        }
    }

    /// A relay is at the right server, and holds upstream just what its clients need.
    pub fn check_relay(&mut self, relay: usize, wanted: &Wanted) {
        let info = self.info(relay);
        assert_eq!(info["state"], "up", "{info:?}");
        let (host, _) = info["address"].split_once(':').unwrap();
        let is_fit = self.upstream.topology.is_fit_for_main_link(host);
        assert!(is_fit, "it stays at {host}");
        assert_eq!(figure(&info, "subscriptions_pending"), 0);
        assert_eq!(figure(&info, "queue_publishes"), 0);
        if figure(&info, "losses") > 0 && !self.harms[relay].may_cost(Kind::Shard) {
            let error = info["last_error"].clone();
            self.findings.add(Fault::NeedlessCut, error);
        }
        for kind in Kind::ALL {
            let is_folded = kind == Kind::Pattern && figure(&info, "covering_patterns") > 0;
            self.check_subscriptions(relay, kind, wanted, is_folded);
        }
    }

    fn check_subscriptions(&self, relay: usize, kind: Kind, wanted: &Wanted, is_folded: bool) {
        let cables = self.cables.iter().filter(|cable| cable.relay == relay);
        let connections = cables.map(|cable| &self.upstream.connections[cable.connection]);
        let held = connections.flat_map(|it| &it.subscriptions[kind as usize]);
        let is_for_clients = |name: &&Bytes| {
            kind == Kind::Pattern || CHANNELS.iter().any(|it| it.as_bytes() == *name)
        };
        let mut held = Vec::from_iter(held.filter(is_for_clients));
        held.sort();
        let wanted = wanted.iter().filter(|(of, _)| *of == kind);
        let wanted = Vec::from_iter(wanted.map(|(_, name)| name));
        if !is_folded {
            return assert_eq!(held, wanted, "{kind:?} at relay {relay}");
        }
        assert!(held.len() <= self.scenario.max_patterns);
        // Under a low output limit, the copies of one message can be reason enough.
        let is_tight = self.scenario.has_output_limit && wanted.len() > 1;
        assert!(wanted.len() > self.scenario.max_patterns || is_tight);
        for channel in CHANNELS {
            let matches = |pattern: &&&Bytes| string_match(pattern, channel.as_bytes());
            let least = usize::from(wanted.iter().any(|it| matches(&it)));
            let copies = held.iter().filter(matches).count();
            assert!(
                (least..=1).contains(&copies),
                "{copies} copies of {channel}"
            );
        }
    }

    /// Once the clients have gone, the relays keep nothing of them.
    pub fn check_nothing_is_left(&mut self) {
        self.reset_clients();
        // Covers are dropped at a tick.
        self.let_time_pass(3);
        // A client that hangs is never freed, and has been reported.
        if self.findings.0.iter().any(|it| it.0 == Fault::Hang) {
            return;
        }
        assert!(self.clients.iter().all(|it| it.wire.borrow().closed));
        assert!(self.cables.iter().all(|it| it.is_link), "a conduit is left");
        for relay in 0..RELAYS {
            let node = &self.relays[relay];
            assert_eq!((node.clients(), node.clients_memory()), (0, 0));
            let links = self.cables.iter().filter(|cable| cable.relay == relay);
            let links = links.count();
            assert!(
                links <= self.scenario.most_links(),
                "{links} links are left"
            );
            self.check_relay(relay, &Wanted::new());
        }
    }
}
