//! The replies that a client is owed, in the order of its requests.

use std::collections::VecDeque;

/// What a publish is answered with: its receivers, or the text of an error.
pub type Answer = Result<usize, Box<[u8]>>;

/// Several links may fill the places in, in any order.
#[derive(Default)]
pub struct Answers {
    places: VecDeque<Place>,
    /// The number of the first place.
    first: u64,
    missing: usize,
    /// The client is in line for room in the queue, so the last answer must not wake it first.
    pub is_in_line: bool,
    /// They are items of an EXEC's array, which runs once all are here.
    pub for_exec: bool,
    /// At least one of that EXEC's publishes went upstream.
    pub was_forwarded: bool,
    /// The numbers of those whose messages that EXEC [delivers itself](super::early).
    pub early: Vec<u64>,
    /// Further groups of such numbers. The last is sent next, once all before it have their answers.
    pub later: Vec<Vec<u64>>,
    /// How many those groups have.
    pub unsent: usize,
    /// The shard channels that the client has left ahead of that EXEC.
    pub left: Vec<Box<[u8]>>,
}

struct Place {
    answer: Option<Answer>,
    is_wanted: bool,
    early_receivers: u32,
}

/// An answer whose turn has come.
pub struct Due {
    pub number: u64,
    pub answer: Answer,
    /// False under CLIENT REPLY OFF and SKIP.
    pub is_wanted: bool,
    /// See [`Answers::note_early_receivers`].
    pub early_receivers: usize,
}

impl Answers {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_complete(&self) -> bool {
        self.missing <= self.unsent
    }

    /// Adds `count` places, and returns the number of the first.
    pub fn reserve(&mut self, count: usize, is_wanted: bool) -> u64 {
        let number = self.first + self.places.len() as u64;
        let place = || Place {
            answer: None,
            is_wanted,
            early_receivers: 0,
        };
        self.places.resize_with(self.places.len() + count, place);
        self.missing += count;
        number
    }

    /// Gives one answer to `count` places, from that of `number` on.
    pub fn fill(&mut self, number: u64, count: usize, answer: &Answer) {
        let start = (number - self.first) as usize;
        for place in self.places.range_mut(start..start + count) {
            place.answer = Some(answer.clone());
        }
        self.missing -= count;
    }

    /// Takes note of who is subscribed here as a publish of an EXEC is answered. In a Cluster they
    /// get its message while the EXEC waits for other links, and may have left by the time it runs.
    pub fn note_early_receivers(&mut self, number: u64, count: usize, receivers: usize) {
        let start = (number - self.first) as usize;
        for place in self.places.iter_mut().skip(start).take(count) {
            place.early_receivers = receivers as u32;
        }
    }

    /// Gives up `count` places that were reserved together, if their turn has come, so that their
    /// replies can be sent without being stored. Returns whether those are wanted.
    pub fn take_unfilled(&mut self, number: u64, count: usize) -> Option<bool> {
        if number != self.first || self.for_exec {
            return None;
        }
        let is_wanted = self.places.front()?.is_wanted;
        self.places.drain(..count);
        self.first += count as u64;
        self.missing -= count;
        Some(is_wanted)
    }

    /// Whether the place of `number` has not been given up.
    pub fn has(&self, number: u64) -> bool {
        number < self.first + self.places.len() as u64
    }

    pub fn is_accepted(&self, number: u64) -> bool {
        let place = &self.places[(number - self.first) as usize];
        place.answer.as_ref().is_some_and(Result::is_ok)
    }

    /// Gives up the place of `number` and all behind it. An EXEC has one reply, so it loses all.
    pub fn give_up_from(&mut self, number: u64) {
        let kept = if self.for_exec {
            0
        } else {
            number - self.first
        };
        let given_up = self.places.drain(kept as usize..);
        self.missing -= given_up.filter(|place| place.answer.is_none()).count();
    }

    /// Takes the first, if it has come.
    pub fn take(&mut self) -> Option<Due> {
        let answer = self.places.front_mut()?.answer.take()?;
        let place = self.places.pop_front()?;
        self.first += 1;
        Some(Due {
            number: self.first - 1,
            answer,
            is_wanted: place.is_wanted,
            early_receivers: place.early_receivers as usize,
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Answer> {
        self.places.iter().filter_map(|place| place.answer.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_answer_takes_the_place_of_one_that_was_given_up() {
        let mut answers = Answers::default();
        answers.reserve(4, true);
        answers.fill(2, 1, &Ok(2));
        answers.give_up_from(1);
        assert!(!answers.has(3) && !answers.is_complete());
        assert!(answers.take().is_none());
        answers.fill(0, 1, &Ok(0));
        assert!(answers.is_complete());
        assert_eq!(answers.take().unwrap().answer, Ok(0));
        assert!(answers.take().is_none());
    }
}
