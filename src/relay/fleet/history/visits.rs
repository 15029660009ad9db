//! Commands that wait for the store: a SUBSCRIBE to a view, and PUBSUB HISTORY.
//!
//! Each needs the answer to a request that was sent after it came. Only then is `$` really now, is
//! the last message the last, and has a new member its turn. All who come meanwhile share the next.

use super::channel::{Channel, ChannelName, Visit, VisitedChannel, Visitor, memory_for};
use super::{Parts, SharedHistory};
use crate::client::{ClientId, Kind};
use crate::pubsub::Summary;
use crate::relay::ReservationId;
use crate::relay::messages::Keys;

pub enum VisitStatus<'a> {
    Waiting,
    Done(Summary),
    Refused(&'a [u8]),
}

impl SharedHistory {
    /// Adds a channel to a client's visit. The shard channels that it needs join the command's
    /// `reservation`. The channel must have a rule.
    pub fn add_to_visit(
        &mut self,
        parts: &mut Parts,
        client: ClientId,
        reservation: ReservationId,
        name: &[u8],
        group: Option<&[u8]>,
    ) {
        let name = self.follow(parts, name);
        let keys = Keys::of(&name);
        let topic = match group {
            Some(_) => keys.inbox(&self.name),
            None => keys.stream,
        };
        let channel = self.channel(&name);
        for reservation in [reservation, channel.reservation] {
            parts
                .relay
                .subscriptions
                .reserve(reservation, Kind::Shard, &topic);
        }
        channel.visits += 1;

        self.last_number += 1;
        let visit = self.visits.entry(client).or_insert_with(|| Visit {
            number: self.last_number,
            channels: Vec::new(),
            asked: 0,
            answered: 0,
            refusal: None,
            summary: Summary::default(),
        });
        visit.channels.push(VisitedChannel {
            channel: name,
            group: group.map(Box::from),
        });
    }

    fn follow(&mut self, parts: &mut Parts, name: &[u8]) -> ChannelName {
        if let Some((name, _)) = self.channels.get_key_value(name) {
            return name.clone();
        }
        let history = &mut parts.pubsub.history;
        let rule = history.rule_for(name).expect("it has a rule").retention;
        let reservation = parts.relay.subscriptions.open_reservation(None);
        let name = ChannelName::from(name);
        let mirror = self.readers.open_mirror(name.clone());
        let channel = Channel::new(mirror, rule, reservation);
        self.channels.insert(name.clone(), channel);
        self.channel_memory += memory_for(&name);
        name
    }

    /// Takes a visit as far as it can go. The command's reservation must have been confirmed.
    pub fn continue_visit(&mut self, client: ClientId) -> VisitStatus<'_> {
        let Some(mut visit) = self.visits.remove(&client) else {
            return VisitStatus::Done(Summary::default());
        };
        for visited in &visit.channels[visit.asked..] {
            let channel = self.channel(&visited.channel);
            channel.waiting.push(Visitor {
                client,
                visit: visit.number,
            });
            if let Some(group) = &visited.group {
                channel.leases.begin_joining(group);
            }
            self.look_at(&visited.channel);
        }
        visit.asked = visit.channels.len();

        let visit = self.visits.entry(client).or_insert(visit);
        match &visit.refusal {
            Some(error) => VisitStatus::Refused(error),
            None if visit.answered < visit.asked => VisitStatus::Waiting,
            None => VisitStatus::Done(visit.summary),
        }
    }

    /// Ends a client's visit, if it has one, whether or not it has subscribed.
    pub fn end_visit(&mut self, client: ClientId) {
        let Some(visit) = self.visits.remove(&client) else {
            return;
        };
        for (at, visited) in visit.channels.iter().enumerate() {
            let channel = self.channel(&visited.channel);
            channel.visits -= 1;
            if channel.visits == 0 {
                channel.waiting = Vec::new();
            }
            if let Some(group) = visited.group.as_ref().filter(|_| at < visit.asked) {
                channel.leases.end_joining(group);
            }
            self.look_at(&visited.channel);
        }
    }

    /// Gives the store's answer for one channel to the visits that waited for it.
    pub(super) fn answer_visits(&mut self, waiting: &[Visitor], answer: Result<Summary, &[u8]>) {
        for visitor in waiting {
            let visit = self.visits.get_mut(&visitor.client);
            let Some(visit) = visit.filter(|visit| visit.number == visitor.visit) else {
                continue;
            };
            visit.answered += 1;
            match answer {
                Ok(summary) => visit.summary = summary,
                Err(error) => visit.refusal = Some(error.into()),
            }
            if visit.answered == visit.asked {
                self.to_wake.push(visitor.client);
            }
        }
    }
}
