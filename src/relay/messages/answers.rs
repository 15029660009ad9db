//! What the upstream answers to publishes and to their transactions.

use super::{Messages, Publish, store_error};
use crate::client::ClientId;
use crate::hash_slot::Slot;
use crate::relay::event::{Event, Ticket};
use crate::relay::link::{Expect, Forward, Link, Transaction, is_redirection};
use crate::resp::reply::Value;
use crate::time::Nanos;

pub const LINK_LOST: &str =
    "ERR The upstream link was lost, so the message may or may not have been published";
pub const UNSETTLED: &str = "ERR The upstream keeps redirecting, so the message was not published";
/// All but the first wait for a tick, so a Cluster has about three seconds to agree with itself.
const MOST_REDIRECTIONS: u8 = 30;

impl Messages {
    pub fn published(&mut self, link: &mut Link, mut forward: Forward, reply: Value) {
        link.publishes -= forward.count;
        let payload_bytes = forward.rule.is_none().then_some(forward.payload_bytes);
        link.repairer
            .note_publish([&*forward.channel], payload_bytes);
        match (reply, &mut forward.spare) {
            (Value::Error(error), Some(spare)) if is_redirection(error) => {
                link.redirecting = true;
                spare.not_before = self.now + Nanos::from(spare.redirections > 0);
                spare.redirections += 1;
                if spare.redirections > MOST_REDIRECTIONS {
                    self.fail_all(&forward, UNSETTLED);
                } else {
                    self.keep_redirected(forward);
                }
            }
            (Value::Error(error), _) if forward.rule.is_some() => {
                self.fail_all(&forward, store_error(error));
            }
            (Value::Error(error), _) => self.fail_all(&forward, error),
            (Value::Integer(receivers), _) => {
                let receivers = u32::try_from(receivers).unwrap_or(0);
                self.accept(forward, receivers);
            }
            _ => self.accept(forward, 0),
        }
        link.redirecting &= link.publishes > 0;
    }

    /// Takes the reply to a call of the script for several channels: a result for each, or an error.
    pub fn kept(&mut self, link: &mut Link, forwards: Vec<Forward>, reply: Value) {
        let channels = forwards.iter().map(|forward| &*forward.channel);
        link.repairer.note_publish(channels, None);
        let mut results = reply.items();
        for forward in forwards {
            self.published(link, forward, results.next().unwrap_or(reply));
        }
    }

    fn keep_redirected(&mut self, forward: Forward) {
        if self.redirected.is_empty() {
            self.redirected_slots.clear();
        }
        let stream = self.client_and_slot(&forward);
        self.redirected_slots.insert(stream);
        self.redirected.push_back(forward);
    }

    /// A slot can leave a node and return in the middle of a pipeline. What the node has redirected
    /// meanwhile is then older than what it takes, and would arrive out of order if sent again.
    #[cold]
    fn give_up_overtaken(&mut self, accepted: &Forward) {
        let stream = self.client_and_slot(accepted);
        if !self.redirected_slots.remove(&stream) {
            return;
        }
        for forward in std::mem::take(&mut self.redirected) {
            let is_older = forward.ticket.number < accepted.ticket.number;
            if is_older && self.client_and_slot(&forward) == stream {
                self.fail_all(&forward, UNSETTLED);
            } else {
                self.keep_redirected(forward);
            }
        }
    }

    fn client_and_slot(&self, forward: &Forward) -> (ClientId, Option<Slot>) {
        let publish = Publish {
            ticket: forward.ticket,
            kind: forward.kind,
            channel: &forward.channel,
            payload: &[],
            rule: forward.rule,
        };
        (forward.ticket.client, publish.slot(&self.routes))
    }

    /// Takes the reply to a publish that follows a MULTI. If that was refused, it has run.
    pub fn queued(&mut self, link: &mut Link, forward: Forward, reply: Value) {
        let Some(transaction) = &mut link.transaction else {
            return self.published(link, forward, reply);
        };
        transaction.queued.push(forward);
        if let Value::Error(error) = reply {
            transaction.refusal.get_or_insert_with(|| error.into());
        }
    }

    /// Takes an error from EXEC, or the header of its array. The items then come as replies of
    /// their own, since Redis before 7.2 puts messages between them.
    pub fn executed(&mut self, link: &mut Link, reply: Value) -> Result<(), String> {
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
                .for_each(|forward| self.published(link, forward, reason));
        } else {
            queued
                .into_iter()
                .rev()
                .for_each(|it| link.expect_first(Expect::Publish(it)));
        }
        Ok(())
    }

    /// Fails all that a lost link had not answered.
    pub fn fail_requests(&mut self, link: &mut Link) {
        for forward in link.transaction.take().unwrap_or_default().queued {
            self.fail_all(&forward, LINK_LOST);
        }
        while let Some(expect) = link.take_expected() {
            match expect {
                Expect::Publish(forward) | Expect::Queued(forward) => {
                    self.fail_all(&forward, LINK_LOST);
                }
                Expect::Kept(forwards) => {
                    forwards.iter().for_each(|it| self.fail_all(it, LINK_LOST));
                }
                Expect::Tagged(tag) => self.events.push_back(Event::Answered { tag, reply: None }),
                _ => {}
            }
        }
        self.has_news = true;
    }

    pub(super) fn accept(&mut self, forward: Forward, receivers: u32) {
        if !self.redirected.is_empty() {
            self.give_up_overtaken(&forward);
        }
        if forward.ticket.needs_multi {
            self.early
                .note_accepted(forward.ticket.client, forward.count);
        }
        self.events.push_back(Event::Accepted {
            ticket: forward.ticket,
            count: forward.count,
            kind: forward.kind,
            channel: forward.channel,
            receivers: receivers as usize,
        });
    }

    fn fail_all(&mut self, forward: &Forward, error: impl AsRef<[u8]>) {
        for ticket in forward.ticket.onwards().take(forward.count) {
            self.fail_publish(ticket, &error);
        }
    }

    pub(super) fn fail_publish(&mut self, ticket: Ticket, error: impl AsRef<[u8]>) {
        let error = error.as_ref().into();
        self.events.push_back(Event::Failed { ticket, error });
    }
}
