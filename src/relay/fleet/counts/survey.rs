//! One survey of the fleet, and its arithmetic.
//!
//! The upstream counts each relay's link as one subscriber. So the links of the relays that have
//! answered are taken off its count, and their subscribers are added. A relay that has not answered
//! thus counts as one.

use super::exchange::{Figures, Names};
use crate::client::Kind;
use crate::relay::link::Nonce;
use crate::time::Nanos;

/// The relays are asked first. Each answers only once the upstream has heard of the subscribers
/// that it has lost, so the upstream's count never holds a link that no answer has owned up to.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Ready,
    Relays,
    Upstream,
}

pub enum Subject {
    Subscribers(Names),
    /// With the glob, if there is one.
    Channels(Option<Box<[u8]>>),
}

impl Subject {
    pub fn names(&self) -> Option<&Names> {
        match self {
            Self::Subscribers(names) => Some(names),
            Self::Channels(_) => None,
        }
    }
}

/// The subscribers of one channel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub everywhere: usize,
    /// This relay's share of them.
    pub here: usize,
}

pub struct Survey {
    pub kind: Kind,
    pub subject: Subject,
    pub step: Step,
    pub nonce: Nonce,
    pub is_repeat: bool,
    /// It has failed twice, and makes do with what it has found.
    pub is_partial: bool,
    /// How many other relays got the question, and until when they are waited for.
    pub due: Option<usize>,
    pub deadline: Nanos,
    pub answers: usize,

    // Each of these has an entry for each name.
    own: Option<Vec<Figures>>,
    of_relays: Vec<Figures>,
    of_upstream: Vec<usize>,
}

impl Survey {
    pub fn new(kind: Kind, subject: Subject) -> Self {
        Self {
            kind,
            subject,
            step: Step::Ready,
            nonce: Nonce::default(),
            is_repeat: false,
            is_partial: false,
            due: None,
            deadline: 0,
            answers: 0,
            own: None,
            of_relays: Vec::new(),
            of_upstream: Vec::new(),
        }
    }

    /// Its names, if more of this kind may join them.
    pub fn room_for(&mut self, kind: Kind) -> Option<&mut Names> {
        match &mut self.subject {
            Subject::Subscribers(names) if kind == self.kind && !names.is_full() => Some(names),
            _ => None,
        }
    }

    /// Also forgets all that an earlier try has found.
    pub fn begin(&mut self, nonce: Nonce) {
        let names = self.subject.names().map_or(0, |names| names.count);
        self.step = Step::Relays;
        self.nonce = nonce;
        self.due = None;
        self.answers = 0;
        self.own = None;
        self.of_relays = vec![Figures::default(); names];
        self.of_upstream = vec![0; names];
    }

    pub fn has_own_answer(&self) -> bool {
        self.own.is_some()
    }

    pub fn add_own(&mut self, figures: Vec<Figures>) {
        self.add(&figures);
        self.own = Some(figures);
    }

    pub fn add_answer(&mut self, figures: &[Figures]) {
        self.add(figures);
        self.answers += 1;
    }

    fn add(&mut self, figures: &[Figures]) {
        for (sum, one) in self.of_relays.iter_mut().zip(figures) {
            sum.subscribers += one.subscribers;
            sum.links += one.links;
        }
    }

    /// A Cluster has a count at each master.
    pub fn add_upstream(&mut self, counts: impl Iterator<Item = usize>) {
        for (sum, count) in self.of_upstream.iter_mut().zip(counts) {
            *sum += count;
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = Count> {
        let own = self.own.iter().flatten();
        let sources = self.of_relays.iter().zip(&self.of_upstream).zip(own);
        sources.map(|((of_relays, of_upstream), own)| Count {
            everywhere: of_relays.subscribers + of_upstream.saturating_sub(of_relays.links),
            here: own.subscribers,
        })
    }
}
