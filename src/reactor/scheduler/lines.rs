//! The lines in which connections wait to be read.
//!
//! One line would make a lone PING wait for all who came before it, and after a deploy that may be
//! ten thousand clients with thirty subscriptions each. So there are several, and each is served in
//! every turn.

use std::collections::VecDeque;

use crate::client::ClientId;

/// With this many newcomers waiting, the scheduler takes care over who goes first.
const CROWD: usize = 128;

#[derive(Clone, Copy)]
pub enum Line {
    /// Its peer has closed. Thousands may do so at once.
    HungUp,
    /// It has had a slice, or been read, and has more to run.
    Busy,
    /// In a crowd: it has only ever asked for little, as a health check does.
    Regulars,
    /// It has new input, and has had no slice for it.
    Newcomers,
    /// Its next step is a TLS handshake's, which costs as much as a thousand requests.
    Handshakes,
}

#[derive(Default)]
pub struct Lines([VecDeque<ClientId>; 5]);

impl Lines {
    #[inline]
    pub fn get(&mut self, line: Line) -> &mut VecDeque<ClientId> {
        &mut self.0[line as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(VecDeque::is_empty)
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        let first_visits = [Line::Regulars, Line::Newcomers].map(|line| &self.0[line as usize]);
        first_visits[0].len() + first_visits[1].len() >= CROWD
    }
}
