//! Lends room in the main link's window to requests that go up a conduit, and may cause messages.
//!
//! Those come down the link, which the upstream cuts if too much waits for it. So such a request is
//! sent only with a [`Loan`]. That is repaid once the request has run, and a fence has shown that its
//! messages have come down.
//!
//! What a script publishes can only be [guessed](super::scripts). Guesses have a window's worth of
//! room to themselves, so that the link's own publishes never wait for one. A script that has long
//! published little may yet publish much, so the number of *callers* is limited too. A caller is a
//! client, with all the calls that it sends in one go.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::AddAssign;

use super::event::Event;
use super::fences::{Fence, Fences, Reach};
use super::link::{Link, LinkId};
use super::scripts::{Allowance, Script, Scripts};
use crate::client::ClientId;

/// Loans that are back are fenced once they take this part of the room, before it runs out.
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
    callers: usize,
}

impl AddAssign for Room {
    fn add_assign(&mut self, other: Self) {
        self.echo_bytes += other.echo_bytes;
        self.guessed_bytes += other.guessed_bytes;
        self.callers += other.callers;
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
    allowance: Allowance,
    /// The guesses and the callers in all loans that are out.
    guessed_bytes: usize,
    callers: usize,
    /// The last to borrow for a script in this turn.
    last_caller: Option<ClientId>,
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
            allowance: Allowance::default(),
            guessed_bytes: 0,
            callers: 0,
            last_caller: None,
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
        let is_call = !echo.scripts.is_empty();
        let is_new_caller = is_call && self.last_caller != Some(client);
        // While the window has room, the line is only for new callers.
        let size = link.peer.limits.window();
        let has_room = self.claimed.is_none() && link.window.has_room(echo.bytes, size);
        if room.is_none() && (self.line.is_empty() || (has_room && !is_new_caller)) {
            room = self.take(link, &echo, is_new_caller);
        }
        let Some(room) = room else {
            if self.in_line.insert(client) {
                self.line.push_back(Borrower { client, echo });
            }
            return None;
        };
        // Its turn in the line must not set room aside again.
        self.in_line.remove(&client);
        if is_call {
            self.last_caller = Some(client);
        }
        Some(Loan {
            link: Some(self.link),
            room,
            scripts: echo.scripts,
            received_before: self.received_bytes,
        })
    }

    /// Takes room for the borrower who comes first. If it has to wait, it must stay first.
    fn take(&mut self, link: &mut Link, echo: &Echo, is_new_caller: bool) -> Option<Room> {
        let size = link.peer.limits.window();
        if self.claimed.is_none() {
            let guess = |&script| self.scripts.guess(script, size.echo_bytes);
            let guessed_bytes = echo.scripts.iter().map(guess).sum();
            // A guess that is larger than its room goes alone.
            let has_company = self.guessed_bytes > 0 && guessed_bytes > 0;
            let is_too_much = has_company && self.guessed_bytes + guessed_bytes > size.echo_bytes;
            let is_too_many = is_new_caller && self.callers >= self.most_callers(link);
            if is_too_much || is_too_many {
                return None;
            }
            let callers = usize::from(is_new_caller);
            self.callers += callers;
            self.guessed_bytes += guessed_bytes;
            link.window.claim(echo.bytes, size);
            self.claimed = Some(Room {
                echo_bytes: echo.bytes,
                guessed_bytes,
                callers,
            });
        }
        self.claimed.take_if(|_| !link.window.has_claim())
    }

    fn most_callers(&self, link: &Link) -> usize {
        link.peer.limits.safe_callers() + self.allowance.extra_callers
    }

    fn free(&mut self, link: &mut Link, room: Room) {
        self.guessed_bytes -= room.guessed_bytes;
        self.callers -= room.callers;
        link.window
            .repay(room.echo_bytes, link.peer.limits.window());
    }

    /// For a client that has been told to wait, if it has, and will not ask again.
    pub fn withdraw(&mut self, link: &mut Link, client: ClientId) {
        self.in_line.remove(&client);
        if let Some(grant) = self.grants.remove(&client) {
            self.free(link, grant.room);
        }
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
        let limits = link.peer.limits;
        let bytes = room.echo_bytes.max(room.guessed_bytes);
        let is_much = bytes >= limits.window().echo_bytes / FENCE_AHEAD
            || room.callers > self.most_callers(link) / FENCE_AHEAD;
        if is_awaited || is_much {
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
        self.last_caller = None;
        while let Some(&(fence, _)) = self.fenced.front()
            && fences.has_passed(fence)
        {
            let (_, repayment) = self.fenced.pop_front().expect("it was seen");
            self.settle(link, repayment);
        }
        while let Some(Borrower { client, echo }) = self.line.pop_front() {
            let Some(room) = self.take(link, &echo, !echo.scripts.is_empty()) else {
                return self.line.push_front(Borrower { client, echo });
            };
            let has_withdrawn = !self.in_line.remove(&client);
            if has_withdrawn {
                self.free(link, room);
                continue;
            }
            if !self.line.is_empty() {
                self.allowance.waits += room.callers;
            }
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
        self.allowance.tick(link.peer.limits.safe_callers());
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

#[cfg(test)]
mod tests {
    use super::*;

    fn client(slot: u32) -> ClientId {
        let generation = 0;
        ClientId { slot, generation }
    }

    /// Repays a loan, and lets its fence pass at once.
    fn end(budget: &mut Budget, link: &mut Link, loan: Loan) -> usize {
        budget.repay(loan);
        let repayment = budget.unfenced.take().unwrap();
        budget.settle(link, repayment);
        let mut woken = VecDeque::new();
        budget.advance(link, &Fences::default(), &mut woken);
        woken.len()
    }

    #[test]
    fn a_client_that_withdraws_keeps_no_room_from_those_behind_it() {
        let (mut budget, link) = (Budget::new(1), &mut Link::for_test());
        let all = Echo::of(link.peer.limits.window().echo_bytes);
        let loan = budget.borrow(link, client(0), all.clone()).unwrap();
        for slot in 1..=3 {
            assert_eq!(budget.borrow(link, client(slot), all.clone()), None);
        }
        budget.withdraw(link, client(1));
        assert_eq!(end(&mut budget, link, loan), 1);
        budget.withdraw(link, client(2));
        budget.advance(link, &Fences::default(), &mut VecDeque::new());
        assert!(budget.borrow(link, client(3), all).is_some());
    }

    #[test]
    fn a_trusted_script_has_only_so_many_callers_and_each_may_pipeline() {
        let (mut budget, link) = (Budget::new(1), &mut Link::for_test());
        let script = Script::called(b"a");
        budget.scripts.learn(script, 100_000, 0, 1 << 20);
        let scripts = vec![script];
        let call = Echo { bytes: 1, scripts };
        let mut borrow = |slot, echo: &Echo| budget.borrow(link, client(slot), echo.clone());
        let mut loans = Vec::from_iter((0..100).filter_map(|slot| borrow(slot, &call)));
        assert_eq!(loans.len(), 22);
        assert!(borrow(21, &call).is_some(), "it is the last caller");
        assert!(borrow(100, &Echo::of(1)).is_some(), "it calls no script");
        assert_eq!(end(&mut budget, link, loans.remove(0)), 1);
    }
}
