//! The asking side: from what clients want to know to what the whole fleet has.
//!
//! One *survey* is under way at a time, and takes in all that clients have asked meanwhile. So a flood
//! of clients costs the other relays no more than one client that asks without a pause.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::exchange::{Answer, Names, Question};
use super::survey::{Count, Step, Subject, Survey};
use crate::client::{ClientId, Kind};
use crate::dict::Seed;
use crate::relay::link::Nonce;
use crate::time::{MILLISECOND, Nanos};

/// How long a survey waits for a relay. With a tick on top, an answer is less than a second late.
const PATIENCE: Nanos = 700 * MILLISECOND;
/// A survey that begins this soon after another does not wait again for those who missed that one.
const BACK_TO_BACK: Nanos = 10 * MILLISECOND;

/// What a listed name takes besides its bytes: its place in a list that may be half empty, and its
/// allocation's header.
const NAME_BYTES: usize = 48;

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
    /// The list had no room, and is empty.
    pub is_too_long: bool,
}

impl Finding {
    fn list_bytes(&self) -> usize {
        let names = self.channels.iter();
        names.map(|name| NAME_BYTES + name.len()).sum()
    }
}

/// A client, and the how-manieth of all inquiries. A transaction may make several.
type InquiryId = (ClientId, u64);

struct Inquiry {
    kind: Kind,
    /// What is left of it. `None` once the finding is complete.
    query: Option<Query>,
    finding: Finding,
}

/// Some relays have not answered a survey.
#[derive(Clone, Copy)]
struct Absence {
    due: usize,
    answers: usize,
    /// When the last survey ended.
    seen: Nanos,
}

pub struct Census {
    run_id: Box<[u8]>,
    secret: SipHasher13,
    /// Numbers both inquiries and surveys.
    serial: u64,
    inquiries: BTreeMap<InquiryId, Inquiry>,
    line: VecDeque<InquiryId>,
    survey: Option<Survey>,
    /// Whose names are in the survey, and how many each has.
    shares: Vec<(InquiryId, usize)>,
    absence: Option<Absence>,
    /// Of the lists in all findings together.
    list_bytes: usize,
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
            survey: None,
            shares: Vec::new(),
            absence: None,
            list_bytes: 0,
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
        let finding = self.inquiries.remove(&id)?.finding;
        self.list_bytes -= finding.list_bytes();
        Some(finding)
    }

    pub fn forget(&mut self, client: ClientId) {
        while self.take_finding(client).is_some() {}
        // The line stands still during an outage, while clients may come and go without end.
        if self.line.len() > 2 * self.inquiries.len() {
            self.line.retain(|id| self.inquiries.contains_key(id));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.survey.is_none() && self.line.is_empty()
    }
}

/// The relays' side.
impl Census {
    /// The question to send, if a survey is ready to begin.
    pub fn next_question(&mut self, now: Nanos) -> Option<Question> {
        if self.survey.is_none() {
            self.absence.take_if(|it| now - it.seen > BACK_TO_BACK);
            self.survey = self.gather();
        }
        let survey = self.survey.as_mut().filter(|it| it.step == Step::Ready)?;
        self.serial += 1;
        let mut hasher = self.secret;
        hasher.write_u64(self.serial);
        survey.begin(hasher.finish().to_le_bytes());
        Some(Question {
            asker: self.run_id.clone(),
            nonce: survey.nonce,
            kind: survey.kind,
            names: survey.subject.names().cloned().unwrap_or_default(),
        })
    }

    /// Takes as many inquiries from the line as can go together. A listing goes alone.
    fn gather(&mut self) -> Option<Survey> {
        let mut survey: Option<Survey> = None;
        while let Some(&id) = self.line.front() {
            if let Some(inquiry) = self.inquiries.get_mut(&id) {
                let count = match (&mut inquiry.query, &mut survey) {
                    (Some(Query::Channels(glob)), None) => {
                        survey = Some(Survey::new(inquiry.kind, Subject::Channels(glob.take())));
                        0
                    }
                    (Some(Query::Subscribers(parts)), survey) => {
                        let new =
                            || Survey::new(inquiry.kind, Subject::Subscribers(Names::default()));
                        let Some(names) = survey.get_or_insert_with(new).room_for(inquiry.kind)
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
        survey
    }

    /// The survey with this nonce, if it is at `step`.
    fn survey_at(&mut self, step: Step, nonce: Nonce) -> Option<&mut Survey> {
        let survey = self.survey.as_mut()?;
        (survey.nonce == nonce && survey.step == step).then_some(survey)
    }

    /// Learns how many other relays a question has reached. The wait for them begins.
    pub fn reached(&mut self, nonce: Nonce, others: usize, now: Nanos) {
        if let Some(survey) = self.survey_at(Step::Relays, nonce) {
            survey.due = Some(others);
            survey.deadline = now + PATIENCE;
        }
    }

    pub fn take_own_answer(&mut self, answer: Answer) {
        if let Some(survey) = self.survey_at(Step::Relays, answer.nonce) {
            survey.add_own(answer.figures);
        }
    }

    pub fn take_answer(&mut self, answer: Answer) {
        match self.survey_at(Step::Relays, answer.nonce) {
            Some(survey) => survey.add_answer(&answer.figures),
            // A relay that was thought to be absent is there after all.
            None => self.absence = None,
        }
    }

    /// Has the survey begin again, as a link that it needs has failed. Returns whether it does. If the
    /// survey `may_be_the_cause`, it gets only one more try.
    pub fn repeat_survey(&mut self, may_be_the_cause: bool) -> bool {
        let Some(survey) = self
            .survey
            .as_mut()
            .filter(|survey| survey.step != Step::Ready)
        else {
            return true;
        };
        if survey.is_repeat && may_be_the_cause {
            survey.due = Some(survey.answers);
            survey.is_partial = true;
            return false;
        }
        survey.is_repeat |= may_be_the_cause;
        survey.step = Step::Ready;
        if survey.subject.names().is_none() {
            self.clear_list();
        }
        true
    }
}

/// The upstream's side.
impl Census {
    /// The survey, if it is time for it to turn from the relays to the upstream.
    pub fn turn_to_upstream(&mut self, now: Nanos) -> Option<&Survey> {
        let survey = self.survey.as_mut().filter(|it| it.step == Step::Relays)?;
        let due = survey.due?;
        let expected = match self.absence {
            Some(absence) if absence.due == due => absence.answers,
            _ => due,
        };
        if !survey.has_own_answer() || (survey.answers < expected && now < survey.deadline) {
            return None;
        }
        self.absence = (survey.answers < due).then_some(Absence {
            due,
            answers: survey.answers,
            seen: now,
        });
        survey.step = Step::Upstream;
        Some(survey)
    }

    /// Takes one server's counts, in the order of the names.
    pub fn take_counts(&mut self, nonce: Nonce, counts: impl Iterator<Item = usize>) {
        if let Some(survey) = self.survey_at(Step::Upstream, nonce) {
            survey.add_upstream(counts);
        }
    }

    /// Takes one name of a server's list. All lists together may take `most_bytes`.
    pub fn take_channel(&mut self, nonce: Nonce, name: &[u8], most_bytes: usize) {
        if self.survey_at(Step::Upstream, nonce).is_none() {
            return;
        }
        let inquiry = self.inquiries.get_mut(&self.shares[0].0);
        let Some(Inquiry { finding, .. }) = inquiry.filter(|it| !it.finding.is_too_long) else {
            return;
        };
        finding.channels.push(name.into());
        self.list_bytes += NAME_BYTES + name.len();
        if self.list_bytes > most_bytes {
            finding.is_too_long = true;
            self.clear_list();
        }
    }

    /// Drops the names that the survey has found so far.
    fn clear_list(&mut self) {
        if let Some(Inquiry { finding, .. }) = self.inquiries.get_mut(&self.shares[0].0) {
            self.list_bytes -= finding.list_bytes();
            finding.channels = Vec::new();
        }
    }

    /// Ends the survey if it has turned to the upstream. Returns the clients that have nothing more to
    /// wait for.
    pub fn end_survey(&mut self, now: Nanos) -> Vec<ClientId> {
        let Some(survey) = self.survey.take_if(|survey| survey.step == Step::Upstream) else {
            return Vec::new();
        };
        if let Some(absence) = &mut self.absence {
            absence.seen = now;
        }
        let mut counts = survey.counts();
        let mut served = Vec::new();
        for (id, names) in std::mem::take(&mut self.shares) {
            let share = Vec::from_iter(counts.by_ref().take(names));
            let Some(inquiry) = self.inquiries.get_mut(&id) else {
                continue;
            };
            inquiry.finding.counts.extend(share);
            inquiry.finding.is_partial |= survey.is_partial;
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
    use super::super::exchange::Figures;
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
            figures: vec![Figures { subscribers, links }; question.names.count],
        }
    }

    /// Begins a survey that reaches two relays, of which one answers.
    fn survey_with_a_frozen_relay(census: &mut Census, now: Nanos) -> Question {
        let question = census.next_question(now).unwrap();
        census.reached(question.nonce, 2, now);
        census.take_own_answer(answer(&question, 2));
        census.take_answer(answer(&question, 10));
        question
    }

    #[test]
    fn a_list_that_is_asked_for_again_has_no_name_twice() {
        let mut census = Census::new("a", &[0; 16]);
        census.ask(client(1), Kind::Channel, Query::Channels(None));
        for is_last in [false, true] {
            let nonce = survey_with_a_frozen_relay(&mut census, 0).nonce;
            census.turn_to_upstream(PATIENCE).unwrap();
            census.take_channel(nonce, b"news", 100);
            assert!(is_last || census.repeat_survey(true));
        }
        census.end_survey(PATIENCE);
        assert_eq!(census.take_finding(client(1)).unwrap().channels.len(), 1);
        assert_eq!(census.list_bytes, 0);
    }

    #[test]
    fn clients_share_a_survey_and_only_the_first_of_a_series_waits_for_a_frozen_relay() {
        let mut census = Census::new("a", &[0; 16]);
        ask(&mut census, 1, "news");
        ask(&mut census, 2, "sport");
        let first = survey_with_a_frozen_relay(&mut census, 0);
        assert!(census.turn_to_upstream(PATIENCE - 1).is_none());
        assert!(census.turn_to_upstream(PATIENCE).is_some());
        census.take_counts(first.nonce, [3, 7].into_iter());
        assert_eq!(census.end_survey(PATIENCE), [client(1), client(2)]);
        let found = [1, 2].map(|slot| census.take_finding(client(slot)).unwrap().counts[0]);
        assert_eq!(found.map(|count| count.everywhere), [13, 17]);

        ask(&mut census, 1, "news");
        survey_with_a_frozen_relay(&mut census, PATIENCE);
        assert!(census.turn_to_upstream(PATIENCE).is_some());
        census.end_survey(PATIENCE);

        ask(&mut census, 2, "news");
        census.take_answer(answer(&first, 1));
        survey_with_a_frozen_relay(&mut census, PATIENCE);
        assert!(census.turn_to_upstream(PATIENCE).is_none(), "it has thawed");
    }
}
