//! Lends room in the main link's window to requests that go up a conduit, and may cause messages.
//!
//! Those come down the link, which the upstream cuts if too much waits for it. So such a request is
//! sent only with a [`Loan`]. That is repaid once the request has run, and a fence has shown that its
//! messages have come down.
//!
//! What a script publishes can only be [guessed](super::scripts). Guesses have a window's worth of
//! room to themselves, so that the link's own publishes never wait for one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::AddAssign;

use super::event::Event;
use super::fences::{Fence, Fences, Reach};
use super::link::{Link, LinkId};
use super::scripts::{Script, Scripts};
use crate::client::ClientId;

/// Guesses that are back are fenced once they take this part of their room, before it runs out.
const FENCE_AHEAD: usize = 4;

/// What a request may bring down the link.
#[derive(Clone, Default)]
pub struct Echo {
    /// As far as its arguments tell.
    pub bytes: usize,
    /// One for each call that it makes.
    pub scripts: Vec<Script>,
}

impl Echo {
    pub fn of(bytes: usize) -> Self {
        let scripts = Vec::new();
        Self { bytes, scripts }
    }
}

impl AddAssign for Echo {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.scripts.extend(other.scripts);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Room {
    echo_bytes: usize,
    guessed_bytes: usize,
}

impl AddAssign for Room {
    fn add_assign(&mut self, other: Self) {
        self.echo_bytes += other.echo_bytes;
        self.guessed_bytes += other.guessed_bytes;
    }
}

/// Room on a link, which has to be given back. The default is a loan of nothing, from no link.
#[derive(Debug, Default, PartialEq)]
#[must_use]
pub struct Loan {
    link: Option<LinkId>,
    room: Room,
    scripts: Vec<Script>,
    /// The account's count of received bytes when it was made.
    received_before: u64,
}

impl Loan {
    pub fn is_nothing(&self) -> bool {
        self.link.is_none()
    }
}

struct Borrower {
    client: ClientId,
    echo: Echo,
}

/// Room that is set aside for a client that has been woken.
struct Grant {
    room: Room,
    /// It has seen a tick. At the next, the client is taken to have no use for it.
    is_old: bool,
}

/// Loans whose requests have run.
#[derive(Default)]
struct Repayment {
    room: Room,
    calls: BTreeMap<Script, Calls>,
}

struct Calls {
    count: usize,
    /// That of the oldest loan.
    received_before: u64,
}

/// The account of one link.
pub struct Budget {
    link: LinkId,
    /// All that has come down it.
    pub received_bytes: u64,
    scripts: Scripts,
    /// The guesses in all loans that are out.
    guessed_bytes: usize,
    /// Those who wait for room.
    line: VecDeque<Borrower>,
    in_line: BTreeSet<ClientId>,
    /// The room for the first of them, once only its claim on the window has yet to be met.
    claimed: Option<Room>,
    grants: BTreeMap<ClientId, Grant>,
    /// What waits for a fence to be sent, and for one to pass.
    unfenced: Option<Repayment>,
    fenced: VecDeque<(Fence, Repayment)>,
}

impl Budget {
    pub fn new(link: LinkId) -> Self {
        Self {
            link,
            received_bytes: 0,
            scripts: Scripts::default(),
            guessed_bytes: 0,
            line: VecDeque::new(),
            in_line: BTreeSet::new(),
            claimed: None,
            grants: BTreeMap::new(),
            unfenced: None,
            fenced: VecDeque::new(),
        }
    }

    pub fn link(&self) -> LinkId {
        self.link
    }

    /// Lends room now, or else has an [`Event::Wake`] come when the client should ask again.
    pub fn borrow(&mut self, link: &mut Link, client: ClientId, echo: Echo) -> Option<Loan> {
        let mut room = self.grants.remove(&client).map(|grant| grant.room);
        // Subscriptions that came meanwhile may have made its echo longer.
        if let Some(too_little) = room.take_if(|room| room.echo_bytes < echo.bytes) {
            self.free(link, too_little);
        }
        if room.is_none() && self.line.is_empty() {
            room = self.take(link, &echo);
        }
        let Some(room) = room else {
            if self.in_line.insert(client) {
                self.line.push_back(Borrower { client, echo });
            }
            return None;
        };
        Some(Loan {
            link: Some(self.link),
            room,
            scripts: echo.scripts,
            received_before: self.received_bytes,
        })
    }

    /// Takes room for the borrower who comes first. If it has to wait, it must stay first.
    fn take(&mut self, link: &mut Link, echo: &Echo) -> Option<Room> {
        let size = link.peer.limits.window();
        if self.claimed.is_none() {
            let guess = |&script| self.scripts.guess(script, size.echo_bytes);
            let guessed_bytes = echo.scripts.iter().map(guess).sum();
            // A guess that is larger than its room goes alone.
            let has_company = self.guessed_bytes > 0 && guessed_bytes > 0;
            if has_company && self.guessed_bytes + guessed_bytes > size.echo_bytes {
                return None;
            }
            self.guessed_bytes += guessed_bytes;
            link.window.claim(echo.bytes, size);
            self.claimed = Some(Room {
                echo_bytes: echo.bytes,
                guessed_bytes,
            });
        }
        self.claimed.take_if(|_| !link.window.has_claim())
    }

    fn free(&mut self, link: &mut Link, room: Room) {
        self.guessed_bytes -= room.guessed_bytes;
        link.window
            .repay(room.echo_bytes, link.peer.limits.window());
    }

    /// Takes back a loan whose request has run, or never will.
    pub fn repay(&mut self, loan: Loan) {
        if loan.link != Some(self.link) {
            return;
        }
        let repayment = self.unfenced.get_or_insert_default();
        repayment.room += loan.room;
        for script in loan.scripts {
            let calls = repayment.calls.entry(script).or_insert(Calls {
                count: 0,
                received_before: u64::MAX,
            });
            calls.count += 1;
            calls.received_before = calls.received_before.min(loan.received_before);
        }
    }

    /// Asks for a fence for the loans that are back. While nobody needs their room, that can wait.
    pub fn fence_if_needed(&mut self, link: &Link, fences: &mut Fences) {
        let Some(Repayment { room, .. }) = self.unfenced else {
            return;
        };
        let is_awaited = !self.line.is_empty() || link.window.held_groups() > 0;
        if is_awaited || room.guessed_bytes >= link.peer.limits.window().echo_bytes / FENCE_AHEAD {
            self.fence(fences);
        }
    }

    fn fence(&mut self, fences: &mut Fences) {
        if let Some(repayment) = self.unfenced.take() {
            let fence = fences.ask(Reach::MainLink, None);
            self.fenced.push_back((fence, repayment));
        }
    }

    /// Frees the room that fences have cleared, and wakes those who get it.
    pub fn advance(&mut self, link: &mut Link, fences: &Fences, events: &mut VecDeque<Event>) {
        while let Some(&(fence, _)) = self.fenced.front()
            && fences.has_passed(fence)
        {
            let (_, repayment) = self.fenced.pop_front().expect("it was seen");
            self.settle(link, repayment);
        }
        while let Some(Borrower { client, echo }) = self.line.pop_front() {
            let Some(room) = self.take(link, &echo) else {
                return self.line.push_front(Borrower { client, echo });
            };
            self.in_line.remove(&client);
            let is_old = false;
            self.grants.insert(client, Grant { room, is_old });
            events.push_back(Event::Wake(client));
        }
    }

    /// Ends loans whose messages have all come down.
    fn settle(&mut self, link: &mut Link, repayment: Repayment) {
        self.free(link, repayment.room);
        let window_bytes = link.peer.limits.window().echo_bytes;
        for (script, calls) in repayment.calls {
            let received = (self.received_bytes - calls.received_before) as usize;
            self.scripts
                .learn(script, calls.count, received, window_bytes);
        }
    }

    pub fn tick(&mut self, link: &Link, fences: &mut Fences) {
        // A link whose requests all wait for loans must not be taken for a dead one.
        let window = &link.window;
        if window.held_groups() > 0 && window.held_bytes() == window.queued_bytes() {
            fences.ask(Reach::MainLink, None);
        }
        self.grants.retain(|_, grant| {
            let is_unused = std::mem::replace(&mut grant.is_old, true);
            if is_unused {
                self.unfenced.get_or_insert_default().room += grant.room;
            }
            !is_unused
        });
        self.fence(fences);
    }

    /// Ends the account of a link that is lost.
    pub fn close(self, events: &mut VecDeque<Event>) {
        events.extend(self.line.iter().map(|it| Event::Wake(it.client)));
    }
}
