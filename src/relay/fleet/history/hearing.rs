//! Acting on what the store says.

use log::{info, warn};

use super::asking::BETWEEN_WARNINGS;
use super::channel::{ChannelName, Visitor};
use super::wire::{Note, Renewed, Request, parse_announcement, parse_page};
use super::{Asked, Fitness, Parts, SharedHistory};
use crate::pubsub::Id;
use crate::relay::fleet::groups::{Share, Taken};
use crate::relay::link::{is_passing, is_redirection};
use crate::relay::messages::{ANNOUNCEMENTS, Keys, store_error};
use crate::resp::reply::{self, Value};
use crate::time::SECOND;
use crate::work::Work;

const UNREADABLE: &[u8] = b"ERR its answer makes no sense";

/// Why a request has come to nothing.
enum Failure<'a> {
    /// It may do better in a moment, or on another link.
    Passing,
    Refused(&'a [u8]),
}

type Answer<'a> = Result<Value<'a>, Failure<'a>>;

impl SharedHistory {
    /// Takes the reply to a request. There is none if the link was lost.
    pub fn take_answer(&mut self, parts: &mut Parts, number: u64, reply: Option<&[u8]>) {
        let value = reply.and_then(|bytes| Some(reply::parse(bytes).ok()?.value));
        let answer = match value {
            None => Err(Failure::Passing),
            Some(Value::Error(it)) if is_passing(it) || is_redirection(it) => Err(Failure::Passing),
            Some(Value::Error(error)) => Err(Failure::Refused(error)),
            Some(value) => Ok(value),
        };
        let asked = self.asked.remove(&number).expect("it was asked");
        if let Err(Failure::Refused(error)) = answer {
            self.complain(parts, error, matches!(asked, Asked::Check));
        }
        match (asked, answer) {
            (Asked::Check, Ok(_)) => {
                info!("History is kept in the upstream");
                self.fitness = Fitness::Fit;
            }
            (Asked::Check, Err(Failure::Refused(_))) => self.fitness = Fitness::Unfit,
            (Asked::Check, Err(Failure::Passing)) => self.next_check = parts.clients.now + SECOND,
            (Asked::Renewal { channel, waiting }, answer) => {
                self.take_renewal(parts, channel, waiting, answer);
            }
            (Asked::Page { channel, after }, answer) => {
                self.take_page(parts, channel, after, answer)
            }
            // Readers are owed the gap however long the store refuses to write.
            (Asked::Gap(channel), Err(_)) => self.stalled_gaps.push(channel),
            (Asked::GiveBack(count), Err(_)) => parts.pubsub.history.totals.missed += count as u64,
            (Asked::Gap(_) | Asked::GiveBack(_), Ok(_)) => {}
        }
    }

    fn complain(&mut self, parts: &Parts, error: &[u8], is_urgent: bool) {
        if is_urgent || parts.clients.now >= self.next_warning {
            self.next_warning = parts.clients.now + BETWEEN_WARNINGS;
            warn!("{}", String::from_utf8_lossy(&store_error(error)));
        }
    }

    fn take_renewal(
        &mut self,
        parts: &mut Parts,
        name: ChannelName,
        waiting: Vec<Visitor>,
        answer: Answer,
    ) {
        let channel = self.channel(&name);
        channel.is_renewing = false;
        let mirror = channel.mirror;
        match answer.and_then(|it| Renewed::parse(it).ok_or(Failure::Refused(UNREADABLE))) {
            Ok(renewed) => {
                channel.largest = renewed.largest;
                self.readers
                    .learn_head(parts.pubsub, parts.clients, mirror, renewed.head);
                if !waiting.is_empty() {
                    self.readers.set_start(mirror, renewed.summary.first);
                }
                if let Some((id, payload)) = renewed.summary.last.zip(renewed.last) {
                    // A new reader is likely to want it.
                    self.readers
                        .copy(mirror, id.before(), id, Some(payload), parts.clients.now);
                }
                self.answer_visits(&waiting, Ok(renewed.summary));
            }
            Err(Failure::Refused(error)) => self.answer_visits(&waiting, Err(&store_error(error))),
            Err(Failure::Passing) => {
                channel.waiting.extend(waiting);
                channel.must_renew = true;
                self.next_tick.insert(name);
                return;
            }
        }
        self.look_at(&name);
    }

    fn take_page(&mut self, parts: &mut Parts, name: ChannelName, after: Id, answer: Answer) {
        self.pages_asked -= 1;
        let mirror = self.channel(&name).mirror;
        match answer.and_then(|it| parse_page(it, after).ok_or(Failure::Refused(UNREADABLE))) {
            Ok(page) => {
                self.readers.add_page(mirror, &page, parts.clients.now);
                self.end_reading(parts, &name);
            }
            Err(failure) => {
                // Readers would wait in vain. They get the error when they subscribe again.
                if let Failure::Refused(_) = failure {
                    self.to_close
                        .extend(self.readers.clients_waiting_in(mirror));
                }
                self.stalled_reads.push(name);
            }
        }
    }

    /// Takes a message on one of the store's channels. One that makes no sense is not the store's.
    pub fn take_notice(&mut self, parts: &mut Parts, topic: &[u8], bytes: &[u8]) -> Work {
        let taken = if topic == ANNOUNCEMENTS {
            self.take_announcement(parts, bytes)
        } else if let Some(channel) = Keys::channel_of_stream(topic) {
            self.take_note(parts, channel, bytes)
        } else {
            let channel = Keys::channel_of_inbox(topic, &self.name);
            channel.and_then(|channel| self.take_share(parts, channel, bytes))
        };
        taken.unwrap_or_default() + Work::copying(bytes.len())
    }

    /// Takes note that messages on one of the store's channels may have been missed.
    pub fn take_gap(&mut self, topic: &[u8]) {
        let inbox = || Keys::channel_of_inbox(topic, &self.name);
        if let Some(channel) = Keys::channel_of_stream(topic).or_else(inbox) {
            self.doubt(channel);
        }
    }

    fn take_note(&mut self, parts: &mut Parts, name: &[u8], bytes: &[u8]) -> Option<Work> {
        let channel = self.channels.get_mut(name)?;
        let Note {
            mut previous,
            first,
            payloads,
        } = Note::parse(bytes)?;
        let Parts {
            pubsub, clients, ..
        } = parts;
        if payloads.is_empty() {
            return Some(self.readers.take_stored(
                pubsub,
                clients,
                channel.mirror,
                previous,
                first,
                None,
            ));
        }
        let mut work = Work::NONE;
        for (number, payload) in (first.number..).zip(payloads) {
            let id = Id { number, ..first };
            channel.largest = channel.largest.max(payload.len());
            work += self.readers.take_stored(
                pubsub,
                clients,
                channel.mirror,
                previous,
                id,
                Some(payload),
            );
            previous = id;
        }
        Some(work)
    }

    fn take_share(&mut self, parts: &mut Parts, name: &[u8], bytes: &[u8]) -> Option<Work> {
        let share = Share::parse(bytes)?;
        let Taken {
            count,
            is_behind,
            work,
        } = share.hand_out(parts.pubsub, parts.clients, name);
        let group = share.group;
        if let Some((name, channel)) = self.channels.get_key_value(name) {
            // The store learns at once that a group has no room here, and of smaller changes soon.
            self.next_tick.insert(name.clone());
            if is_behind && channel.leases.claim_room_in(group) {
                self.look_at(&name.clone());
            }
        }

        // The last member has left while these were on their way. Another relay may have one.
        let left_over = &share.payloads[count..];
        if !left_over.is_empty() {
            if let Some(channel) = self.channels.get_mut(name) {
                channel.leases.note_giving_back(group);
            }
            let request = Request::give_back(name, &self.name, group, left_over);
            match request.link(parts.relay) {
                Some(link) => self.ask(parts, link, &request, Asked::GiveBack(left_over.len())),
                None => parts.pubsub.history.totals.missed += left_over.len() as u64,
            }
        }
        Some(work)
    }

    fn take_announcement(&mut self, parts: &mut Parts, bytes: &[u8]) -> Option<Work> {
        let (channel, count) = parse_announcement(bytes)?;
        parts.pubsub.history.rule_for(channel)?;
        self.tally.announce(channel, count, parts.clients.now);
        Some(Work::SUBSCRIPTION)
    }

    /// Takes note of a channel's ordinary messages, which its own subscribers have just been sent.
    /// One that the store has not kept comes in no note, so its readers get it now.
    pub fn hear<'a>(
        &mut self,
        parts: &mut Parts,
        name: &[u8],
        payloads: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Work {
        let mut work = Work::SORTING;
        let count = payloads.len();
        if parts.pubsub.history.rule_for(name).is_some()
            && let unkept @ 1.. = self.tally.hear(name, count)
        {
            self.unkept_on.get_or_insert_with(|| name.into());
            parts.pubsub.history.totals.unkept += unkept as u64;
            if let Some(channel) = self.channels.get(name) {
                for payload in payloads.skip(count - unkept) {
                    work += self.readers.send_live(
                        parts.pubsub,
                        parts.clients,
                        channel.mirror,
                        None,
                        payload,
                    );
                }
            }
        }
        work
    }
}
