//! The model's history and queue groups.
//!
//! The server says when it took each step of a catch-up. The model works out which message was
//! due, and its bytes, and panics if the server passed over one that it had no right to.

use std::collections::VecDeque;

use super::kept::{Debt, Kept, Log};
use super::model::{Bytes, Model, State, Who};
use crate::client::Kind;
use crate::pubsub::{History, Moment, log_bytes, message_bytes};
use crate::stringmatch::string_match;

/// A message is kept for an era and a half.
const ERAS_TO_EXPIRE: u64 = 2;
/// More than a message has besides its name and payload.
const FRAMING: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum View<'a> {
    Last,
    Since { id: &'a [u8] },
    Group,
}

/// Names.
impl Model {
    /// What a name asks for, and of which channel.
    fn parse<'a>(&self, kind: Kind, name: &'a [u8]) -> Option<(View<'a>, &'a [u8])> {
        let split = |bytes: &'a [u8]| {
            let colon = bytes.iter().position(|&byte| byte == b':')?;
            Some((&bytes[..colon], &bytes[colon + 1..]))
        };
        let (prefix, rest) = split(name).filter(|_| kind == Kind::Channel)?;
        let keeps = self.scenario.history.is_some();
        match prefix {
            b"__last__" if keeps => Some((View::Last, rest)),
            b"__since__" if keeps => split(rest).map(|(id, rest)| (View::Since { id }, rest)),
            b"__group__" if self.scenario.groups => split(rest).map(|it| (View::Group, it.1)),
            _ => None,
        }
    }

    pub fn real_name<'a>(&self, kind: Kind, name: &'a [u8]) -> &'a [u8] {
        self.parse(kind, name).map_or(name, |(_, channel)| channel)
    }

    /// The error for a SUBSCRIBE that asks for the history of a channel with no rule.
    pub fn missing_rule(&self, names: &[Bytes]) -> Option<String> {
        let lacks_rule = |name: &&Bytes| match self.parse(Kind::Channel, name) {
            None | Some((View::Group, _)) => false,
            Some((_, channel)) => self.kept_count(channel).is_none(),
        };
        let name = names.iter().find(lacks_rule)?.escape_ascii();
        Some(format!(
            "-ERR Can't subscribe to '{name}': no history rule matches the channel\r\n"
        ))
    }

    /// An ID of a channel's present epoch, so many messages before the last.
    pub fn recent_id(&self, channel: &[u8], ago: u64) -> Option<String> {
        let log = self.views.logs.get(channel)?;
        Some(format!("{}-{}", log.epoch, log.end.saturating_sub(ago)))
    }

    fn views_of(&self, channel: &[u8]) -> impl Iterator<Item = &Bytes> {
        let is_of = move |name: &&Bytes| self.real_name(Kind::Channel, name) == channel;
        self.views.names.iter().filter(is_of)
    }

    /// The subscribers of a name, with those of its views.
    pub fn listeners(&self, kind: Kind, name: &[u8]) -> usize {
        let count = |name: &[u8]| self.topics.get(&(kind, name.into())).map_or(0, Vec::len);
        let views = self.views_of(name).filter(|_| kind == Kind::Channel);
        count(name) + views.map(|view| count(view)).sum::<usize>()
    }
}

/// Subscribing and leaving.
impl Model {
    pub fn join_view(&mut self, who: Who, kind: Kind, name: &[u8]) {
        let Some((view, channel)) = self.parse(kind, name) else {
            return;
        };
        if !self.views.names.iter().any(|known| known == name) {
            self.views.names.push(name.into());
        }
        if view == View::Group {
            return;
        }
        let era = self.era;
        let log = self.log(channel);
        let wanted = match view {
            View::Since { id } => {
                let id = String::from_utf8_lossy(id);
                let number = id.strip_prefix(&format!("{}-", log.epoch));
                number.map_or(0, |number| number.parse().unwrap())
            }
            _ => log.end.saturating_sub(1),
        };
        let is_fresh = |kept: &Kept| era - kept.era < ERAS_TO_EXPIRE;
        let mut positions = wanted.max(log.start())..log.end;
        let next = positions.find(|&at| log.get(at).is_some_and(is_fresh));
        let live_from = log.end;
        let debt = next.map(|next| (name.into(), Debt { next, live_from }));
        self.clients[who].debts.extend(debt);
    }

    /// For a subscription that is about to end.
    pub fn leave_view(&mut self, who: Who, kind: Kind, name: &[u8]) {
        let Some((_, channel)) = self.parse(kind, name) else {
            return;
        };
        self.clients[who].debts.remove(name);
        if self.views.turns.get(name) == Some(&Some(who)) {
            self.pass_turn(name, who);
        }
        if self.topics[&(kind, name.into())].len() == 1 {
            self.views.names.retain(|known| known != name);
            self.forget_if_unused(channel);
        }
    }
}

/// Keeping.
impl Model {
    fn kept_count(&self, channel: &[u8]) -> Option<usize> {
        let rule = self.scenario.history?;
        string_match(rule.glob.as_bytes(), channel).then_some(rule.count)
    }

    fn log(&mut self, channel: &[u8]) -> &mut Log {
        let next_epoch = &mut self.views.next_epoch;
        self.views.logs.entry(channel.into()).or_insert_with(|| {
            *next_epoch += 1;
            Log {
                epoch: format!("{:012x}", *next_epoch - 1),
                messages: VecDeque::new(),
                end: 0,
            }
        })
    }

    pub fn keep(&mut self, channel: &[u8], payload: &[u8]) {
        let Some(count) = self.kept_count(channel) else {
            return;
        };
        let most_memory = self.scenario.history.unwrap().memory;
        let is_full = self.log(channel).messages.len() == count;
        if message_bytes(payload) + log_bytes(channel) > most_memory {
            return self.pass_over(channel);
        }
        if is_full {
            self.drop_oldest(channel);
        }
        loop {
            let is_first = self.log(channel).messages.is_empty();
            let needed = message_bytes(payload) + usize::from(is_first) * log_bytes(channel);
            if self.kept_bytes() + needed <= most_memory {
                break;
            }
            let logs = self.views.logs.iter();
            let oldest = logs.filter_map(|(name, log)| Some((log.messages.front()?.serial, name)));
            let victim = oldest.min().unwrap().1.clone();
            self.drop_oldest(&victim);
            self.tally.add("evicted messages", 1);
            if victim != channel {
                self.forget_if_unused(&victim);
            }
        }
        self.follow_all_catch_ups();
        let kept = Kept {
            payload: payload.into(),
            era: self.era,
            serial: self.tally.of("messages"),
        };
        let log = self.log(channel);
        log.messages.push_back(kept);
        log.end += 1;
    }

    /// A message that cannot be kept is counted, and takes those before it along.
    fn pass_over(&mut self, channel: &[u8]) {
        while !self.log(channel).messages.is_empty() {
            self.drop_oldest(channel);
        }
        self.follow_all_catch_ups();
        self.log(channel).end += 1;
        self.forget_if_unused(channel);
        self.tally.add("messages too large to keep", 1);
    }

    /// The server may send it to readers first.
    fn drop_oldest(&mut self, channel: &[u8]) {
        self.follow_all_catch_ups();
        self.log(channel).messages.pop_front();
    }

    /// What `history-memory` counts.
    pub fn kept_bytes(&self) -> usize {
        let mut bytes = 0;
        for (channel, log) in &self.views.logs {
            let sizes = log.messages.iter().map(|it| message_bytes(&it.payload));
            bytes += sizes.sum::<usize>();
            bytes += usize::from(!log.messages.is_empty()) * log_bytes(channel);
        }
        bytes
    }

    /// Drops the expired messages that the server has dropped.
    pub fn follow_sweep(&mut self, history: &History) {
        let era = self.era;
        let is_expired = |kept: &Kept| era - kept.era >= ERAS_TO_EXPIRE;
        loop {
            self.follow_all_catch_ups();
            let is_next = |(channel, log): &(&Bytes, &Log)| {
                log.messages.front().is_some_and(is_expired)
                    && history.start_of(channel).is_none_or(|it| it > log.start())
                    && !self.has_step_at(channel, log.start())
            };
            let Some((channel, _)) = self.views.logs.iter().find(is_next) else {
                return;
            };
            let channel = channel.clone();
            self.drop_oldest(&channel);
            self.tally.add("expired messages", 1);
            self.forget_if_unused(&channel);
        }
    }

    /// Whether a step of a catch-up has yet to be followed that found a log starting here.
    fn has_step_at(&self, channel: &[u8], start: u64) -> bool {
        let mut steps = self.clients.iter().flat_map(|it| &it.catch_up_steps);
        steps.any(|step| {
            step.moment.log_start == start && self.real_name(Kind::Channel, &step.name) == channel
        })
    }

    fn forget_if_unused(&mut self, channel: &[u8]) {
        let log = self.views.logs.get(channel);
        let is_empty = log.is_some_and(|log| log.messages.is_empty());
        let is_group = |name: &Bytes| name.starts_with(b"__group__");
        if is_empty && self.views_of(channel).all(is_group) {
            self.views.logs.remove(channel);
        }
    }

    /// How many messages are kept.
    pub fn kept_messages(&self) -> usize {
        let logs = self.views.logs.values();
        logs.map(|log| log.messages.len()).sum()
    }
}

/// Live messages.
impl Model {
    /// Returns the number of deliveries.
    pub fn send_to_views(&mut self, channel: &[u8], payload: &[u8]) -> usize {
        let mut deliveries = 0;
        for name in Vec::from_iter(self.views_of(channel).cloned()) {
            deliveries += match self.parse(Kind::Channel, &name).unwrap().0 {
                View::Group => self.send_to_group(&name, payload),
                View::Last => self.send_to_readers(&name, payload),
                View::Since { .. } => {
                    let log = &self.views.logs[channel];
                    self.send_to_readers(&name, &log.with_id(log.end - 1, payload))
                }
            };
        }
        deliveries
    }

    fn send_to_readers(&mut self, name: &[u8], payload: &[u8]) -> usize {
        let mut deliveries = 0;
        for who in self.topics[&(Kind::Channel, name.into())].clone() {
            self.follow_catch_up(who);
            let client = &self.clients[who];
            if client.state == State::Open && client.debts.contains_key(name) {
                let can_wait = name.starts_with(b"__since__");
                assert!(can_wait, "client {} is owed the last message", who + 1);
                self.tally.add("messages during a catch-up", 1);
                deliveries += 1;
            } else {
                deliveries += self.deliver(who, &[b"message", name, payload]);
            }
        }
        deliveries
    }

    fn send_to_group(&mut self, name: &[u8], payload: &[u8]) -> usize {
        self.follow_all_catch_ups();
        let mut members = self.topics[&(Kind::Channel, name.into())].clone();
        let turn = self.views.turns.get(name).copied().flatten();
        let first = members.iter().position(|&who| Some(who) == turn);
        members.rotate_left(first.unwrap_or(0));
        members.retain(|&who| self.clients[who].state == State::Open);
        let ready = members.iter().find(|&&who| !self.is_behind(who));
        let Some(&chosen) = ready.or(members.first()) else {
            return 0;
        };
        self.tally.add("shared messages", 1);
        self.tally
            .add("members passed over", u64::from(chosen != members[0]));
        self.pass_turn(name, chosen);
        self.deliver(chosen, &[b"message", name, payload])
    }

    fn pass_turn(&mut self, group: &[u8], from: Who) {
        let members = self.topics[&(Kind::Channel, group.into())].iter();
        let next = members.copied().skip_while(|&who| who != from).nth(1);
        self.views.turns.insert(group.into(), next);
    }

    fn is_behind(&self, who: Who) -> bool {
        let classes = [self.scenario.pubsub, self.scenario.normal];
        let limits = classes.into_iter().flat_map(|it| [it.hard, it.soft]);
        let client = &self.clients[who];
        let owed_bytes = client.owed_bytes();
        client.has_leftovers || limits.flatten().any(|limit| owed_bytes >= limit / 2)
    }
}

/// Catching up.
impl Model {
    pub fn follow_all_catch_ups(&mut self) {
        (0..self.clients.len()).for_each(|who| self.follow_catch_up(who));
    }

    /// Takes the steps that the server took while the client was as it is now.
    pub fn follow_catch_up(&mut self, who: Who) {
        while let client = &self.clients[who]
            && let Some(step) = client.catch_up_steps.front()
            && client.debts.contains_key(&step.name)
            && step.moment == self.moment(who, &step.name)
            && (!step.is_own || (self.is_publishing && self.current == Some(who)))
        {
            let step = self.clients[who].catch_up_steps.pop_front().unwrap();
            let current = self.current;
            self.current = step.is_own.then_some(who);
            match step.sent {
                Some(position) => self.replay(who, &step.name, position),
                None => self.end_catch_up(who, &step.name),
            }
            self.current = current;
        }
    }

    fn log_of(&self, name: &[u8]) -> &Log {
        &self.views.logs[self.real_name(Kind::Channel, name)]
    }

    fn moment(&self, who: Who, name: &[u8]) -> Moment {
        let client = &self.clients[who];
        Moment {
            backlog: client.owed_bytes(),
            is_resp3: client.resp3,
            log_start: self.log_of(name).start(),
            log_end: self.log_of(name).end,
        }
    }

    /// The position before which a catch-up ends.
    fn end_of_debt(&self, who: Who, name: &[u8]) -> u64 {
        if name.starts_with(b"__last__") {
            self.clients[who].debts[name].live_from
        } else {
            self.log_of(name).end
        }
    }

    fn replay(&mut self, who: Who, name: &[u8], position: u64) {
        let is_owed = position < self.end_of_debt(who, name);
        assert!(is_owed, "client {} is sent too much", who + 1);
        self.skip_to(who, name, position);
        let log = self.log_of(name);
        let mut payload = log.get(position).expect("it is kept").payload.clone();
        if name.starts_with(b"__since__") {
            payload = log.with_id(position, &payload);
        }
        let debt = self.clients[who].debts.get_mut(name).unwrap();
        debt.next = position + 1;
        self.tally
            .add("deliveries", u64::from(position < debt.live_from));
        self.tally.add("replays", 1);
        self.replayed_in_turn += FRAMING + name.len() + payload.len();
        self.queue_message(who, &[b"message", name, &payload]);
    }

    fn end_catch_up(&mut self, who: Who, name: &[u8]) {
        self.skip_to(who, name, self.end_of_debt(who, name));
        self.clients[who].debts.remove(name);
    }

    /// Panics unless all that a reader is owed before `position` is gone, or would get it cut.
    fn skip_to(&mut self, who: Who, name: &[u8], position: u64) {
        let next = self.clients[who].debts[name].next;
        assert!(next <= position, "client {} gets a repeat", who + 1);
        let hard_limit = self.scenario.pubsub.hard.unwrap_or(usize::MAX);
        for kept in (next..position).filter_map(|at| self.log_of(name).get(at)) {
            let is_too_large = FRAMING + name.len() + kept.payload.len() >= hard_limit;
            assert!(is_too_large, "client {} misses a kept message", who + 1);
        }
        self.tally.add("gaps", u64::from(next < position));
    }
}
