//! What a client of a relay waits for from the upstream.

use std::collections::VecDeque;

/// Names a claim in the relay.
pub type ClaimId = usize;

/// The claim of the command that a client is held at.
pub struct Claiming {
    pub id: ClaimId,
    /// The position of the first argument that is not claimed yet.
    pub next: usize,
}

/// What a publish is answered with: its receivers, or the text of an error.
pub type Answer = Result<usize, Box<[u8]>>;

/// Replies in the order of their requests. Several links may fill them in, in any order.
#[derive(Default)]
pub struct Answers {
    /// Each with whether the client wants it, by CLIENT REPLY.
    places: VecDeque<(Option<Answer>, bool)>,
    /// The number of the first place.
    first: u64,
    missing: usize,
    /// The client is in line for room in the queue, so the last answer must not wake it first.
    pub is_in_line: bool,
    /// They are items of an EXEC's array, which runs once all are here.
    pub for_exec: bool,
    /// At least one of that EXEC's publishes went upstream.
    pub was_forwarded: bool,
}

impl Answers {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_complete(&self) -> bool {
        self.missing == 0
    }

    /// Adds a place, and returns its number.
    pub fn reserve(&mut self, wanted: bool) -> u64 {
        self.places.push_back((None, wanted));
        self.missing += 1;
        self.first + self.places.len() as u64 - 1
    }

    pub fn fill(&mut self, number: u64, answer: Answer) {
        self.places[(number - self.first) as usize].0 = Some(answer);
        self.missing -= 1;
    }

    /// Takes the first, if it has come, with whether it is wanted.
    pub fn take(&mut self) -> Option<(Answer, bool)> {
        let answer = self.places.front_mut()?.0.take()?;
        self.first += 1;
        self.places.pop_front().map(|(_, wanted)| (answer, wanted))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Answer> {
        self.places.iter().filter_map(|(answer, _)| answer.as_ref())
    }
}
