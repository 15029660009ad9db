//! Checking subscriptions again after users' rights have changed
//! (Redis: `ACLKillPubsubClientsIfNeeded`).
//!
//! A crowd has too many subscriptions to check in one turn. So its clients are put *under review*,
//! and checked a slice at a time. A client under review runs no request and is not written to. If
//! it has lost a right it is closed with its backlog, so it gets no message after the change.
//!
//! Invariant: an open client that is not under review may hold all its subscriptions. So a delivery
//! checks nothing.

use std::collections::BTreeMap;

use super::Server;
use super::handler::kind_of;
use crate::acl::{Denial, User};
use crate::arena::Index;
use crate::client::{Client, ClientId, Kind};
use crate::command_table::flag;
use crate::work::Work;

/// A change of rules checks this much however late it is, so that with clients of ordinary size
/// its effect is complete by the next command.
const UNINTERRUPTED_WORK: Work = Work::SUBSCRIPTION.times(4000);

#[derive(Default)]
pub struct Reviews {
    pending: BTreeMap<ClientId, Place>,
    /// Clients that changed the rules. Their replies wait until the change has its full effect.
    authors: Vec<ClientId>,
    /// Requests with so many channels that their first check takes several turns. A change of rules
    /// makes them start again.
    pub long_checks: BTreeMap<ClientId, LongCheck>,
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

/// What a review looks at next. It stays valid, as the client can change no subscription meanwhile.
#[derive(Clone, Copy)]
enum Place {
    /// A name that a suspended SUBSCRIBE has yet to add. It was checked when the command began.
    Argument(usize),
    /// A node in one of the client's lists, or the end of that list.
    Subscription(Kind, Option<Index>),
}

enum Step {
    Next(Place, Work),
    Passed,
    Failed,
}

impl Server {
    /// Closes those of `clients` whose user is gone, or may not have one of their subscriptions.
    pub fn review_access(&mut self, clients: Vec<ClientId>) {
        self.reviews.long_checks.clear();
        let mut done = Work::NONE;
        for id in clients {
            self.reviews.pending.insert(id, Place::Argument(0));
            if done < UNINTERRUPTED_WORK || !self.is_past_deadline() {
                self.review(id, &mut done);
            }
        }
        if !self.reviews.pending.is_empty() {
            self.reviews.authors.extend(self.clients.current);
        }
    }

    /// Closes the client whose command is running, if it may not keep its subscriptions as the user
    /// that it has just become.
    pub fn review_own_access(&mut self, id: ClientId) {
        self.reviews.pending.insert(id, Place::Argument(0));
        self.review(id, &mut Work::default());
    }

    /// Whether a client must be neither read from nor written to for now.
    #[inline]
    pub fn is_under_review(&self, id: ClientId) -> bool {
        let reviews = &self.reviews;
        !reviews.pending.is_empty()
            && (reviews.pending.contains_key(&id) || reviews.authors.contains(&id))
    }

    /// Like [`Self::is_under_review`], but first moves the client to the head of the line.
    #[inline]
    pub fn stays_under_review(&mut self, id: ClientId) -> bool {
        if !self.is_under_review(id) {
            return false;
        }
        self.review(id, &mut { UNINTERRUPTED_WORK });
        self.is_under_review(id)
    }

    pub(super) fn has_reviews(&self) -> bool {
        !self.reviews.pending.is_empty()
    }

    /// Goes on with the reviews until the deadline.
    pub(super) fn continue_reviews(&mut self) {
        while let Some((&id, _)) = self.reviews.pending.first_key_value()
            && !self.is_past_deadline()
        {
            self.review(id, &mut { UNINTERRUPTED_WORK });
        }
        if self.reviews.pending.is_empty() {
            self.reviews.authors.clear();
        }
    }

    /// Ends the review of a client that is closing. Its backlog may hold what it has no right to.
    pub(super) fn abandon_review(&mut self, id: ClientId) {
        self.reviews.long_checks.remove(&id);
        if self.reviews.pending.remove(&id).is_some() && self.clients.current != Some(id) {
            self.clients.close_async(id);
        }
    }

    /// Takes one review to its end, or to the deadline once `done` is past the uninterrupted part.
    fn review(&mut self, id: ClientId, done: &mut Work) {
        let Some(mut place) = self.reviews.pending.remove(&id) else {
            return;
        };
        loop {
            let work = match self.review_step(&self.clients[id], place) {
                Step::Passed => return,
                Step::Failed => return self.kill(id),
                Step::Next(next, work) => {
                    place = next;
                    work
                }
            };
            *done += work;
            if self.charge(work) && *done >= UNINTERRUPTED_WORK {
                self.reviews.pending.insert(id, place);
                return;
            }
        }
    }

    fn review_step(&self, client: &Client, place: Place) -> Step {
        let Some(user) = self.acl.user(client.user) else {
            return Step::Failed;
        };
        let judge = |kind, name, next| judge(user, kind, self.pubsub.real_name(kind, name), next);
        let start_of = |kind: Kind| {
            let first = client.subscriptions[kind as usize].first();
            Step::Next(Place::Subscription(kind, first), Work::REQUEST)
        };
        match place {
            _ if user.has_all_channels() => Step::Passed,
            Place::Argument(at) => match self.unfinished_subscription(client, at) {
                Some((kind, name)) => judge(kind, name, Place::Argument(at + 1)),
                None => start_of(Kind::Channel),
            },
            Place::Subscription(kind, Some(node)) => {
                let (name, next) = self.pubsub.name_and_next(kind, node);
                judge(kind, name, Place::Subscription(kind, next))
            }
            Place::Subscription(Kind::Channel, None) => start_of(Kind::Pattern),
            Place::Subscription(Kind::Pattern, None) => start_of(Kind::Shard),
            Place::Subscription(Kind::Shard, None) => Step::Passed,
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

fn judge(user: &User, kind: Kind, name: &[u8], next: Place) -> Step {
    if user.may_hold(std::iter::once(name), kind == Kind::Pattern) {
        Step::Next(next, Work::REQUEST + user.work_to_check(name))
    } else {
        Step::Failed
    }
}
