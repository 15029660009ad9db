//! The asking side: from what clients want to know to what the whole fleet has.
//!
//! One *poll* is under way at a time, and takes in all that clients have asked meanwhile. So a flood
//! of clients costs the other relays no more than one client that asks without a pause.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::exchange::{Answer, Names, Question};
use super::poll::{Count, Poll, Step, Subject};
use crate::client::{ClientId, Kind};
use crate::dict::Seed;
use crate::relay::link::Nonce;
use crate::time::{MILLISECOND, Nanos};

/// How long a poll waits for a relay. With a tick on top, an answer is less than a second late.
const PATIENCE: Nanos = 700 * MILLISECOND;
/// A poll that begins this soon after another does not wait again for those who missed that one.
const BACK_TO_BACK: Nanos = 10 * MILLISECOND;

/// What a client wants to know.
pub enum Query {
    /// The subscribers of these channels. Each part of the list fits one question.
    Subscribers(VecDeque<Names>),
    /// The channels that have a subscriber, and match the glob if there is one.
    Channels(Option<Box<[u8]>>),
}

impl Query {
    pub fn subscribers<'a>(names: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut parts = VecDeque::from([Names::default()]);
        for name in names {
            if parts.back().is_some_and(Names::is_full) {
                parts.push_back(Names::default());
            }
            parts.back_mut().expect("there is one").push(name);
        }
        Self::Subscribers(parts)
    }
}

/// The result of a query. Only the field that was asked for is filled.
#[derive(Default)]
pub struct Finding {
    pub counts: Vec<Count>,
    /// As the upstream lists them. Over a Cluster, a name may be there twice.
    pub channels: Vec<Box<[u8]>>,
    /// A lost link has left something out.
    pub is_partial: bool,
}

/// A client, and the how-manieth of all inquiries. A transaction may make several.
type InquiryId = (ClientId, u64);

struct Inquiry {
    kind: Kind,
    /// What is left of it. `None` once the finding is complete.
    query: Option<Query>,
    finding: Finding,
}

/// Some relays have not answered a poll.
#[derive(Clone, Copy)]
struct Absence {
    due: usize,
    answers: usize,
    /// When the last poll ended.
    seen: Nanos,
}

pub struct Census {
    run_id: Box<[u8]>,
    secret: SipHasher13,
    /// Numbers both inquiries and polls.
    serial: u64,
    inquiries: BTreeMap<InquiryId, Inquiry>,
    line: VecDeque<InquiryId>,
    poll: Option<Poll>,
    /// Whose names are in the poll, and how many each has.
    shares: Vec<(InquiryId, usize)>,
    absence: Option<Absence>,
}

/// The clients' side.
impl Census {
    pub fn new(run_id: &str, seed: &Seed) -> Self {
        Self {
            run_id: run_id.as_bytes().into(),
            secret: SipHasher13::new_with_key(seed),
            serial: 0,
            inquiries: BTreeMap::new(),
            line: VecDeque::new(),
            poll: None,
            shares: Vec::new(),
            absence: None,
        }
    }

    pub fn ask(&mut self, client: ClientId, kind: Kind, query: Query) {
        self.serial += 1;
        let id = (client, self.serial);
        let inquiry = Inquiry {
            kind,
            query: Some(query),
            finding: Finding::default(),
        };
        self.inquiries.insert(id, inquiry);
        self.line.push_back(id);
    }

    fn inquiries_of(
        &self,
        client: ClientId,
    ) -> impl DoubleEndedIterator<Item = (&InquiryId, &Inquiry)> {
        self.inquiries.range((client, 0)..=(client, u64::MAX))
    }

    pub fn has_asked(&self, client: ClientId) -> bool {
        self.inquiries_of(client).next().is_some()
    }

    /// Whether all that a client has asked is found.
    pub fn is_done_for(&self, client: ClientId) -> bool {
        // The last is the likeliest to be open.
        let mut inquiries = self.inquiries_of(client).rev();
        inquiries.all(|(_, inquiry)| inquiry.query.is_none())
    }

    pub fn has_partial_finding(&self, client: ClientId) -> bool {
        let mut inquiries = self.inquiries_of(client);
        inquiries.any(|(_, inquiry)| inquiry.finding.is_partial)
    }

    /// Takes the finding for the first of a client's queries.
    pub fn take_finding(&mut self, client: ClientId) -> Option<Finding> {
        let (&id, _) = self.inquiries_of(client).next()?;
        self.inquiries.remove(&id).map(|inquiry| inquiry.finding)
    }

    pub fn forget(&mut self, client: ClientId) {
        while self.take_finding(client).is_some() {}
        // The line stands still during an outage, while clients may come and go without end.
        if self.line.len() > 2 * self.inquiries.len() {
            self.line.retain(|id| self.inquiries.contains_key(id));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.poll.is_none() && self.line.is_empty()
    }
}

/// The relays' side.
impl Census {
    /// The question to send, if a poll is ready to begin.
    pub fn next_question(&mut self, now: Nanos) -> Option<Question> {
        if self.poll.is_none() {
            self.absence.take_if(|it| now - it.seen > BACK_TO_BACK);
            self.poll = self.gather();
        }
        let poll = self.poll.as_mut().filter(|it| it.step == Step::Ready)?;
        self.serial += 1;
        let mut hasher = self.secret;
        hasher.write_u64(self.serial);
        poll.begin(hasher.finish().to_le_bytes());
        Some(Question {
            asker: self.run_id.clone(),
            nonce: poll.nonce,
            kind: poll.kind,
            names: poll.subject.names().cloned().unwrap_or_default(),
        })
    }

    /// Takes as many inquiries from the line as can go together. A listing goes alone.
    fn gather(&mut self) -> Option<Poll> {
        let mut poll: Option<Poll> = None;
        while let Some(&id) = self.line.front() {
            if let Some(inquiry) = self.inquiries.get_mut(&id) {
                let count = match (&mut inquiry.query, &mut poll) {
                    (Some(Query::Channels(glob)), None) => {
                        poll = Some(Poll::new(inquiry.kind, Subject::Channels(glob.take())));
                        0
                    }
                    (Some(Query::Subscribers(parts)), poll) => {
                        let new =
                            || Poll::new(inquiry.kind, Subject::Subscribers(Names::default()));
                        let Some(names) = poll.get_or_insert_with(new).room_for(inquiry.kind)
                        else {
                            break;
                        };
                        let part = parts.pop_front().unwrap_or_default();
                        names.append(&part);
                        part.count
                    }
                    _ => break,
                };
                self.shares.push((id, count));
            }
            self.line.pop_front();
        }
        poll
    }

    /// The poll with this nonce, if it is at `step`.
    fn poll_at(&mut self, step: Step, nonce: Nonce) -> Option<&mut Poll> {
        let poll = self.poll.as_mut()?;
        (poll.nonce == nonce && poll.step == step).then_some(poll)
    }

    /// Learns how many other relays a question has reached. The wait for them begins.
    pub fn reached(&mut self, nonce: Nonce, others: usize, now: Nanos) {
        if let Some(poll) = self.poll_at(Step::Relays, nonce) {
            poll.due = Some(others);
            poll.deadline = now + PATIENCE;
        }
    }

    pub fn take_own_answer(&mut self, answer: Answer) {
        if let Some(poll) = self.poll_at(Step::Relays, answer.nonce) {
            poll.add_own(answer.tallies);
        }
    }

    pub fn take_answer(&mut self, answer: Answer) {
        match self.poll_at(Step::Relays, answer.nonce) {
            Some(poll) => poll.add_answer(&answer.tallies),
            // A relay that was thought to be absent is there after all.
            None => self.absence = None,
        }
    }

    /// Has the poll begin again, as a link that it needs has failed. Returns whether it does. If the
    /// poll `may_be_the_cause`, it gets only one more try.
    pub fn repeat_poll(&mut self, may_be_the_cause: bool) -> bool {
        let Some(poll) = self.poll.as_mut().filter(|poll| poll.step != Step::Ready) else {
            return true;
        };
        if poll.is_repeat && may_be_the_cause {
            poll.due = Some(poll.answers);
            poll.is_partial = true;
            return false;
        }
        poll.is_repeat |= may_be_the_cause;
        poll.step = Step::Ready;
        true
    }
}

/// The upstream's side.
impl Census {
    /// The poll, if it is time for it to turn from the relays to the upstream.
    pub fn turn_to_upstream(&mut self, now: Nanos) -> Option<&Poll> {
        let poll = self.poll.as_mut().filter(|it| it.step == Step::Relays)?;
        let due = poll.due?;
        let expected = match self.absence {
            Some(absence) if absence.due == due => absence.answers,
            _ => due,
        };
        if !poll.has_own_answer() || (poll.answers < expected && now < poll.deadline) {
            return None;
        }
        self.absence = (poll.answers < due).then_some(Absence {
            due,
            answers: poll.answers,
            seen: now,
        });
        poll.step = Step::Upstream;
        Some(poll)
    }

    /// Takes one server's counts, in the order of the names.
    pub fn take_counts(&mut self, nonce: Nonce, counts: impl Iterator<Item = usize>) {
        if let Some(poll) = self.poll_at(Step::Upstream, nonce) {
            poll.add_upstream(counts);
        }
    }

    /// Takes one name of a server's list.
    pub fn take_channel(&mut self, nonce: Nonce, name: &[u8]) {
        if self.poll_at(Step::Upstream, nonce).is_some()
            && let Some(inquiry) = self.inquiries.get_mut(&self.shares[0].0)
        {
            inquiry.finding.channels.push(name.into());
        }
    }

    /// Ends the poll if it has turned to the upstream. Returns the clients that have nothing more to
    /// wait for.
    pub fn end_poll(&mut self, now: Nanos) -> Vec<ClientId> {
        let Some(poll) = self.poll.take_if(|poll| poll.step == Step::Upstream) else {
            return Vec::new();
        };
        if let Some(absence) = &mut self.absence {
            absence.seen = now;
        }
        let mut counts = poll.counts();
        let mut served = Vec::new();
        for (id, names) in std::mem::take(&mut self.shares) {
            let share = Vec::from_iter(counts.by_ref().take(names));
            let Some(inquiry) = self.inquiries.get_mut(&id) else {
                continue;
            };
            inquiry.finding.counts.extend(share);
            inquiry.finding.is_partial |= poll.is_partial;
            match &inquiry.query {
                Some(Query::Subscribers(parts)) if !parts.is_empty() => self.line.push_back(id),
                _ => inquiry.query = None,
            }
            let (client, _) = id;
            if self.is_done_for(client) {
                served.push(client);
            }
        }
        served
    }
}

#[cfg(test)]
mod tests {
    use super::super::exchange::Tally;
    use super::*;

    fn client(slot: u32) -> ClientId {
        ClientId {
            slot,
            generation: 0,
        }
    }

    fn ask(census: &mut Census, slot: u32, name: &str) {
        let query = Query::subscribers([name.as_bytes()].into_iter());
        census.ask(client(slot), Kind::Channel, query);
    }

    /// That of a relay which has `subscribers` for each name.
    fn answer(question: &Question, subscribers: usize) -> Answer {
        let links = subscribers.min(1);
        Answer {
            nonce: question.nonce,
            tallies: vec![Tally { subscribers, links }; question.names.count],
        }
    }

    /// Begins a poll that reaches two relays, of which one answers.
    fn poll_with_a_frozen_relay(census: &mut Census, now: Nanos) -> Question {
        let question = census.next_question(now).unwrap();
        census.reached(question.nonce, 2, now);
        census.take_own_answer(answer(&question, 2));
        census.take_answer(answer(&question, 10));
        question
    }

    #[test]
    fn clients_share_a_poll_and_only_the_first_of_a_series_waits_for_a_frozen_relay() {
        let mut census = Census::new("a", &[0; 16]);
        ask(&mut census, 1, "news");
        ask(&mut census, 2, "sport");
        let first = poll_with_a_frozen_relay(&mut census, 0);
        assert!(census.turn_to_upstream(PATIENCE - 1).is_none());
        assert!(census.turn_to_upstream(PATIENCE).is_some());
        census.take_counts(first.nonce, [3, 7].into_iter());
        assert_eq!(census.end_poll(PATIENCE), [client(1), client(2)]);
        let found = [1, 2].map(|slot| census.take_finding(client(slot)).unwrap().counts[0]);
        assert_eq!(found.map(|count| count.everywhere), [13, 17]);

        ask(&mut census, 1, "news");
        poll_with_a_frozen_relay(&mut census, PATIENCE);
        assert!(census.turn_to_upstream(PATIENCE).is_some());
        census.end_poll(PATIENCE);

        ask(&mut census, 2, "news");
        census.take_answer(answer(&first, 1));
        poll_with_a_frozen_relay(&mut census, PATIENCE);
        assert!(census.turn_to_upstream(PATIENCE).is_none(), "it has thawed");
    }
}
