//! Lends room in the main link's window to publishes that go up a conduit.
//!
//! Their messages come down the link, which the upstream cuts if too much waits for it. So such a
//! publish is sent only with a [`Loan`]. That is repaid once the publish has run, and a fence has
//! shown that its messages have come down.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::event::Event;
use super::fences::{Fence, Fences, Reach};
use super::link::{Link, LinkId};
use crate::client::ClientId;

/// Room in the window of a link, which has to be given back.
#[derive(Debug, PartialEq)]
#[must_use]
pub struct Loan {
    link: LinkId,
    echo_bytes: usize,
}

struct Borrower {
    client: ClientId,
    echo_bytes: usize,
}

/// Room that is set aside for a client that has been woken.
struct Grant {
    echo_bytes: usize,
    /// It has seen a tick. At the next, the client is taken to have no use for it.
    is_old: bool,
}

/// The account of one link.
pub struct Budget {
    link: LinkId,
    /// Those who wait for room. The window has the claim of the first.
    line: VecDeque<Borrower>,
    in_line: BTreeSet<ClientId>,
    grants: BTreeMap<ClientId, Grant>,
    /// Loans whose publishes have run: those that wait for a fence to be sent, and to pass.
    unfenced_bytes: usize,
    fenced: VecDeque<(Fence, usize)>,
}

impl Budget {
    pub fn new(link: LinkId) -> Self {
        Self {
            link,
            line: VecDeque::new(),
            in_line: BTreeSet::new(),
            grants: BTreeMap::new(),
            unfenced_bytes: 0,
            fenced: VecDeque::new(),
        }
    }

    pub fn link(&self) -> LinkId {
        self.link
    }

    /// Lends room now, or else has an [`Event::Wake`] come when the client should ask again.
    pub fn borrow(&mut self, link: &mut Link, client: ClientId, echo_bytes: usize) -> Option<Loan> {
        let size = link.peer.limits.window();
        let loan = |echo_bytes| Loan {
            link: self.link,
            echo_bytes,
        };
        match self.grants.remove(&client) {
            Some(grant) if grant.echo_bytes >= echo_bytes => return Some(loan(grant.echo_bytes)),
            // Subscriptions that came meanwhile have made its echo longer.
            Some(grant) => link.window.repay(grant.echo_bytes, size),
            None => {}
        }
        if self.line.is_empty() {
            link.window.claim(echo_bytes, size);
            if !link.window.has_claim() {
                return Some(loan(echo_bytes));
            }
        }
        if self.in_line.insert(client) {
            self.line.push_back(Borrower { client, echo_bytes });
        }
        None
    }

    /// Takes back a loan whose publish has run, or never will.
    pub fn repay(&mut self, loan: Loan) {
        if loan.link == self.link {
            self.unfenced_bytes += loan.echo_bytes;
        }
    }

    /// Asks for a fence for the loans that are back. While nobody needs their room, that can wait.
    pub fn fence_if_needed(&mut self, link: &Link, fences: &mut Fences) {
        if link.window.has_claim() || link.window.held_groups() > 0 {
            self.fence(fences);
        }
    }

    fn fence(&mut self, fences: &mut Fences) {
        if self.unfenced_bytes > 0 {
            let fence = fences.ask(Reach::MainLink, None);
            self.fenced
                .push_back((fence, std::mem::take(&mut self.unfenced_bytes)));
        }
    }

    /// Frees the room that fences have cleared, and wakes those who get it.
    pub fn advance(&mut self, link: &mut Link, fences: &Fences, events: &mut VecDeque<Event>) {
        let size = link.peer.limits.window();
        while let Some(&(fence, bytes)) = self.fenced.front()
            && fences.has_passed(fence)
        {
            self.fenced.pop_front();
            link.window.repay(bytes, size);
        }
        while !link.window.has_claim()
            && let Some(Borrower { client, echo_bytes }) = self.line.pop_front()
        {
            self.in_line.remove(&client);
            self.grants.insert(
                client,
                Grant {
                    echo_bytes,
                    is_old: false,
                },
            );
            events.push_back(Event::Wake(client));
            if let Some(next) = self.line.front() {
                link.window.claim(next.echo_bytes, size);
            }
        }
    }

    pub fn tick(&mut self, fences: &mut Fences) {
        self.grants.retain(|_, grant| {
            let is_unused = std::mem::replace(&mut grant.is_old, true);
            self.unfenced_bytes += if is_unused { grant.echo_bytes } else { 0 };
            !is_unused
        });
        self.fence(fences);
    }

    /// Ends the account of a link that is lost.
    pub fn close(self, events: &mut VecDeque<Event>) {
        events.extend(self.line.iter().map(|it| Event::Wake(it.client)));
    }
}

impl Loan {
    /// For a publish while no link is up, whose messages cannot cost one. No link has this number.
    pub const NOTHING: Self = Self {
        link: 0,
        echo_bytes: 0,
    };
}
