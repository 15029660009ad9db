//! Checking subscriptions again after users' rights have changed
//! (Redis: `ACLKillPubsubClientsIfNeeded`).
//!
//! A crowd has too many subscriptions to check in one turn. So its clients are parked for a
//! [`Review`], and checked a slice at a time. A client under review is not written to. If it has
//! lost a right it is closed with its backlog, so it gets no message after the change.
//!
//! Invariant: an open client that is not under review may hold all its subscriptions. So a delivery
//! checks nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::Server;
use super::handler::kind_of;
use crate::acl::{Denial, User};
use crate::client::{Client, ClientId, Clients, Kind, Review};
use crate::command_table::flag;
use crate::work::Work;

/// A change of rules checks this much however late it is, so that with clients of ordinary size
/// its effect is complete by the next command.
const UNINTERRUPTED_WORK: Work = Work::SUBSCRIPTION.times(4000);

#[derive(Default)]
pub struct Reviews {
    /// The clients whose subscriptions are still to be checked.
    pending: BTreeSet<ClientId>,
    /// Clients that changed the rules. Their replies wait until the change has its full effect.
    authors: Vec<ClientId>,
    /// Requests with so many channels that their first check takes several turns. A change of rules
    /// makes them start again.
    pub long_checks: BTreeMap<ClientId, LongCheck>,
}

impl Reviews {
    /// Ends the review of a client that is closing. Its backlog may hold what it has no right to.
    pub(super) fn abandon(&mut self, clients: &mut Clients, id: ClientId) {
        self.long_checks.remove(&id);
        if self.end(clients, id) && clients.current != Some(id) {
            clients.close_async(id);
        }
    }

    /// Returns whether the client's subscriptions were still to be checked.
    fn end(&mut self, clients: &mut Clients, id: ClientId) -> bool {
        let was_pending = self.pending.remove(&id);
        if was_pending && self.authors.contains(&id) {
            clients[id].phase.park_for_review(Review::Others);
        } else if was_pending {
            clients[id].phase.end_review();
        }
        was_pending
    }
}

/// How far the check of a request's channels has come.
#[derive(Clone, Copy)]
pub struct LongCheck {
    /// The user's selectors before this one have refused the request.
    pub selector: usize,
    /// The channels before this one have passed that selector.
    pub channel: usize,
    /// The refusal of the selector that got furthest.
    pub denial: Denial,
}

enum Step {
    Next(Review, Work),
    Passed,
    Failed,
}

impl Server {
    /// Closes those of `clients` whose user is gone, or may not have one of their subscriptions.
    pub fn review_access(&mut self, clients: Vec<ClientId>) {
        self.reviews.long_checks.clear();
        let mut done = Work::NONE;
        let mut is_complete = true;
        for id in clients {
            if done < UNINTERRUPTED_WORK || !self.is_past_deadline() {
                self.review(id, Review::Argument(0), &mut done);
            } else {
                self.put_off_review(id, Review::Argument(0));
            }
            is_complete &= !self.reviews.pending.contains(&id);
        }
        if !is_complete && let Some(author) = self.clients.current {
            self.reviews.authors.push(author);
            if !self.reviews.pending.contains(&author) {
                self.clients[author].phase.park_for_review(Review::Others);
            }
        }
    }

    /// Closes the client whose command is running, if it may not keep its subscriptions as the user
    /// that it has just become.
    pub fn review_own_access(&mut self, id: ClientId) {
        self.review(id, Review::Argument(0), &mut Work::default());
    }

    /// Whether a client must be neither read from nor written to for now. Its review goes first.
    #[inline]
    pub fn stays_under_review(&mut self, id: ClientId) -> bool {
        if !self.clients[id].phase.is_under_review() {
            return false;
        }
        self.continue_review(id);
        self.clients[id].phase.is_under_review()
    }

    pub(super) fn has_reviews(&self) -> bool {
        !self.reviews.pending.is_empty() || !self.reviews.authors.is_empty()
    }

    /// Goes on with the reviews until the deadline.
    pub(super) fn continue_reviews(&mut self) {
        while let Some(&id) = self.reviews.pending.first() {
            if self.is_past_deadline() {
                return;
            }
            self.continue_review(id);
        }
        while let Some(author) = self.reviews.authors.pop() {
            if self.clients.get(author).is_some() {
                self.clients[author].phase.end_review();
            }
        }
    }

    fn continue_review(&mut self, id: ClientId) {
        match self.clients[id].phase.review() {
            None | Some(Review::Others) => {}
            Some(place) => self.review(id, place, &mut { UNINTERRUPTED_WORK }),
        }
    }

    /// Takes a review to its end, or to the deadline once `done` is past the uninterrupted part.
    /// A transaction has no deadline, so this parks no client that is executing one.
    fn review(&mut self, id: ClientId, mut place: Review, done: &mut Work) {
        let has_passed = loop {
            let work = match self.review_step(&self.clients[id], place) {
                Step::Passed => break true,
                Step::Failed => break false,
                Step::Next(next, work) => {
                    place = next;
                    work
                }
            };
            *done += work;
            if self.charge(work) && *done >= UNINTERRUPTED_WORK {
                return self.put_off_review(id, place);
            }
        };
        self.reviews.end(&mut self.clients, id);
        if !has_passed {
            self.kill(id);
        }
    }

    fn put_off_review(&mut self, id: ClientId, place: Review) {
        self.clients[id].phase.park_for_review(place);
        self.reviews.pending.insert(id);
    }

    fn review_step(&self, client: &Client, place: Review) -> Step {
        let Some(user) = self.acl.user(client.user) else {
            return Step::Failed;
        };
        let judge = |kind, name, next| judge(user, kind, self.pubsub.real_name(kind, name), next);
        let start_of = |kind: Kind| {
            let first = client.subscriptions[kind as usize].first();
            Step::Next(Review::Subscription(kind, first), Work::REQUEST)
        };
        match place {
            _ if user.has_all_channels() => Step::Passed,
            Review::Argument(at) => match self.unfinished_subscription(client, at) {
                Some((kind, name)) => judge(kind, name, Review::Argument(at + 1)),
                None => start_of(Kind::Channel),
            },
            Review::Subscription(kind, Some(node)) => {
                let (name, next) = self.pubsub.name_and_next(kind, node);
                judge(kind, name, Review::Subscription(kind, next))
            }
            Review::Subscription(Kind::Channel, None) => start_of(Kind::Pattern),
            Review::Subscription(Kind::Pattern, None) => start_of(Kind::Shard),
            Review::Subscription(Kind::Shard, None) | Review::Others => Step::Passed,
        }
    }

    /// The name that a client's suspended SUBSCRIBE will add `ahead` names from now.
    pub(super) fn unfinished_subscription<'a>(
        &self,
        client: &'a Client,
        ahead: usize,
    ) -> Option<(Kind, &'a [u8])> {
        let unfinished = client.phase.unfinished()?;
        let command = self.commands[unfinished.command];
        let query = client.query.as_ref()?;
        let argv = query.parser.argv(query.pending());
        let name = argv.get(unfinished.next_argument + ahead)?;
        command
            .has(flag::SUBSCRIBES)
            .then_some((kind_of(command), name))
    }
}

fn judge(user: &User, kind: Kind, name: &[u8], next: Review) -> Step {
    if user.may_hold(std::iter::once(name), kind == Kind::Pattern) {
        Step::Next(next, Work::REQUEST + user.work_to_check(name))
    } else {
        Step::Failed
    }
}
