//! The answering side: what this relay has of the channels that a question names.

use std::collections::VecDeque;

use super::Counter;
use super::exchange::{Answer, Figures, QUESTIONS, Question, answers_to};
use crate::client::Kind;
use crate::relay::link::{Counting, Expect};
use crate::relay::subscriptions::Subscriptions;
use crate::relay::topology::Topology;
use crate::time::{MILLISECOND, Nanos};

/// While the exchange's link has this much queued, a question gets no answer.
const MOST_QUEUED_BYTES: usize = 1 << 20;
/// How long an answer waits for the upstream to hear of the subscribers that have left.
const PATIENCE_WITH_LEAVERS: Nanos = 200 * MILLISECOND;
/// Each relay has one question under way. Past this many, a question gets no answer.
const MOST_QUESTIONS: usize = 1024;

/// What this relay has.
pub struct Local<'a> {
    pub subscriptions: &'a Subscriptions,
    /// Counts a channel's subscribers here.
    pub subscribers: &'a dyn Fn(Kind, &[u8]) -> usize,
    /// Some topics have lost their subscribers, and `subscriptions` has yet to be told.
    pub has_leavers: bool,
}

impl Local<'_> {
    /// Whether the upstream may still count this relay's link for subscribers that have left.
    fn is_leaving(&self, question: &Question) -> bool {
        let Question { kind, names, .. } = question;
        let topics = &self.subscriptions.topics;
        let is_left_upstream = match names.count {
            0 => self.subscriptions.has_changes(),
            _ => names.iter().any(|name| topics.is_being_left(*kind, name)),
        };
        self.has_leavers || is_left_upstream
    }

    fn figures(&self, kind: Kind, name: &[u8]) -> Figures {
        Figures {
            subscribers: (self.subscribers)(kind, name),
            links: self.subscriptions.is_live(kind, name).into(),
        }
    }
}

struct Unanswered {
    question: Question,
    deadline: Nanos,
}

/// The questions that have no answer yet, oldest first.
#[derive(Default)]
pub struct Inbox {
    questions: VecDeque<Unanswered>,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.questions.is_empty()
    }

    pub fn add(&mut self, question: Question, now: Nanos) {
        if self.questions.len() < MOST_QUESTIONS {
            self.add_own(question, now);
        }
    }

    /// This relay's own question is never dropped, since its survey cannot end without the answer.
    pub fn add_own(&mut self, question: Question, now: Nanos) {
        let deadline = now + PATIENCE_WITH_LEAVERS;
        self.questions.push_back(Unanswered { question, deadline });
    }

    /// Answers the oldest question, unless that has to wait. Also says who has asked it.
    pub fn answer_next(&mut self, local: &Local, now: Nanos) -> Option<(Box<[u8]>, Answer)> {
        let next = self.questions.front()?;
        if now < next.deadline && local.is_leaving(&next.question) {
            return None;
        }
        let question = self.questions.pop_front()?.question;
        let names = question.names.iter();
        let answer = Answer {
            nonce: question.nonce,
            figures: names
                .map(|name| local.figures(question.kind, name))
                .collect(),
        };
        Some((question.asker, answer))
    }
}

impl Counter {
    /// Takes a message from the exchange.
    pub fn take_message(&mut self, channel: &[u8], payload: &[u8]) {
        if channel != QUESTIONS {
            if let Some(answer) = Answer::decode(payload) {
                self.census.take_answer(answer);
            }
        } else if let Some(question) = Question::decode(payload)
            && question.asker != self.run_id
        {
            self.inbox.add(question, self.now);
        }
    }

    pub(super) fn answer_questions(&mut self, topology: &mut Topology, local: &Local) {
        while let Some((asker, answer)) = self.inbox.answer_next(local, self.now) {
            if asker == self.run_id {
                self.census.take_own_answer(answer);
                continue;
            }
            let link = self.exchange.and_then(|id| topology.links.get_mut(&id));
            if let Some(link) = link.filter(|link| link.queued_bytes() < MOST_QUEUED_BYTES) {
                let words: [&[u8]; 3] = [b"SPUBLISH", &answers_to(&asker), &answer.encode()];
                link.send(&words, Expect::Counting(Counting::Answer));
            }
        }
    }
}
