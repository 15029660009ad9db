//! Where a client stands between its requests (Redis: `CLIENT_MULTI`, `CLIENT_BLOCKED`, `bstate`).
//!
//! ```text
//!           MULTI            EXEC
//!   Idle ----------> Queuing ----> Executing ----> Idle
//!    ^ |               ^ |
//!    | v               | v
//!   Parked            Parked, with its transaction
//! ```
//!
//! The type is not exported, so only the methods here can change a phase. None of them parks a
//! client that is executing, and none ends that phase before EXEC does.

use super::kind::Kind;
use super::transaction::Transaction;
use crate::arena::Index;
use crate::command_table::CommandId;

pub enum Phase {
    /// Its next request may run.
    Idle,
    /// Between MULTI and EXEC.
    Queuing(Box<Transaction>),
    /// EXEC has taken this many commands, and is running them.
    Executing { commands: usize },
    /// None of its requests runs until it is woken.
    Parked(Box<Parked>),
}

pub struct Parked {
    until: Wait,
    /// Without this, it goes on with a new request, which gets every check.
    unfinished: Option<Unfinished>,
    transaction: Option<Box<Transaction>>,
    /// Rights may change while it waits for something else. It then waits for both.
    review: Option<Review>,
}

/// How far the check of a client's subscriptions has come, after its rights have changed. Until the
/// end it is not written to either. The place stays valid, as it can change no subscription.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Review {
    /// At a name that a suspended SUBSCRIBE has yet to add. It was checked when the command began.
    Argument(usize),
    /// At a node in one of the client's lists, or at the end of that list.
    Subscription(Kind, Option<Index>),
    /// It changed the rules, and its reply waits until the change has its full effect on the others.
    Others,
}

/// What a parked client waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Only for the others to have had their turn.
    Turn,
    /// For the end of CLIENT PAUSE.
    Unpause,
    /// For its own backlog to fall below this many bytes.
    Backlog(usize),
    /// For others to finish their large requests, so that there is memory for its own.
    Memory,
    /// For the server's extension, which will wake it.
    Extension,
}

/// A command that passed its checks and began. Its request is still first in the client's input.
#[derive(Clone, Copy)]
pub struct Unfinished {
    pub command: CommandId,
    /// The position of the argument to go on with.
    pub next_argument: usize,
}

/// Transactions.
impl Phase {
    /// Whether it is between MULTI and the end of EXEC.
    pub fn is_in_transaction(&self) -> bool {
        self.is_executing() || self.transaction().is_some()
    }

    pub fn is_executing(&self) -> bool {
        matches!(self, Self::Executing { .. })
    }

    /// The commands that are queued.
    #[inline]
    pub fn transaction(&self) -> Option<&Transaction> {
        match self {
            Self::Queuing(transaction) => Some(transaction),
            Self::Parked(parked) => parked.transaction.as_deref(),
            Self::Idle | Self::Executing { .. } => None,
        }
    }

    /// The transaction that the next command joins.
    #[inline]
    pub fn queuing(&mut self) -> Option<&mut Transaction> {
        match self {
            Self::Queuing(transaction) => Some(transaction),
            _ => None,
        }
    }

    /// How many commands are queued or being executed.
    pub fn transaction_len(&self) -> Option<usize> {
        match self {
            Self::Executing { commands } => Some(*commands),
            _ => self.transaction().map(Transaction::len),
        }
    }

    /// MULTI. Returns whether the client was idle, and so may begin.
    pub fn begin_transaction(&mut self) -> bool {
        let may_begin = matches!(self, Self::Idle);
        if may_begin {
            *self = Self::Queuing(Box::default());
        }
        may_begin
    }

    /// DISCARD. Returns whether commands were being queued.
    pub fn discard_transaction(&mut self) -> bool {
        match self {
            Self::Queuing(_) => {
                *self = Self::Idle;
                true
            }
            Self::Parked(parked) => parked.transaction.take().is_some(),
            Self::Idle | Self::Executing { .. } => false,
        }
    }

    /// EXEC takes the queued commands, if the client is queuing.
    pub fn start_executing(&mut self) -> Option<Box<Transaction>> {
        let commands = self.queuing()?.len();
        match std::mem::replace(self, Self::Executing { commands }) {
            Self::Queuing(transaction) => Some(transaction),
            _ => None,
        }
    }

    /// EXEC gives the commands back, as it can run none of them yet.
    pub fn postpone_executing(&mut self, transaction: Box<Transaction>) {
        debug_assert!(self.is_executing());
        *self = Self::Queuing(transaction);
    }

    pub fn finish_executing(&mut self) {
        debug_assert!(self.is_executing());
        *self = Self::Idle;
    }
}

/// Parking.
impl Phase {
    /// Makes the client wait. One that already waits for something keeps waiting for that.
    pub fn park(&mut self, until: Wait, unfinished: Option<Unfinished>) {
        let transaction = match std::mem::replace(self, Self::Idle) {
            Self::Idle => None,
            Self::Queuing(transaction) => Some(transaction),
            Self::Parked(mut parked) => {
                if parked.until == Wait::Turn {
                    parked.until = until;
                }
                parked.unfinished = parked.unfinished.or(unfinished);
                *self = Self::Parked(parked);
                return;
            }
            Self::Executing { .. } => unreachable!("a transaction runs to its end"),
        };
        *self = Self::Parked(Box::new(Parked {
            until,
            unfinished,
            transaction,
            review: None,
        }));
    }

    /// What must happen before it can go on, unless that is only its turn.
    #[inline]
    pub fn waits_for(&self) -> Option<Wait> {
        match self {
            Self::Parked(parked) if parked.until != Wait::Turn => Some(parked.until),
            _ => None,
        }
    }

    /// Whether it waits for nothing but its turn.
    #[inline]
    pub fn may_run(&self) -> bool {
        self.waits_for().is_none() && !self.is_under_review()
    }

    pub fn unfinished(&self) -> Option<Unfinished> {
        match self {
            Self::Parked(parked) => parked.unfinished,
            _ => None,
        }
    }

    /// Ends the wait. It stays parked for the rest of a command or of a review.
    pub(super) fn wake(&mut self) {
        match self {
            Self::Parked(parked) if parked.unfinished.is_some() || parked.review.is_some() => {
                parked.until = Wait::Turn;
            }
            _ => _ = self.unpark(),
        }
    }

    /// Returns to the phase that it was parked in, and gives the command to finish first.
    #[inline]
    pub fn unpark(&mut self) -> Option<Unfinished> {
        let Self::Parked(parked) = self else {
            return None;
        };
        let unfinished = parked.unfinished;
        *self = parked.transaction.take().map_or(Self::Idle, Self::Queuing);
        unfinished
    }
}

/// Reviews.
impl Phase {
    #[inline]
    pub fn review(&self) -> Option<Review> {
        match self {
            Self::Parked(parked) => parked.review,
            _ => None,
        }
    }

    #[inline]
    pub fn is_under_review(&self) -> bool {
        self.review().is_some()
    }

    /// Parks the client until [`Self::end_review`], or notes how far its review has come.
    pub fn park_for_review(&mut self, review: Review) {
        self.park(Wait::Turn, None);
        if let Self::Parked(parked) = self {
            parked.review = Some(review);
        }
    }

    pub fn end_review(&mut self) {
        if let Self::Parked(parked) = self
            && parked.review.take().is_some()
            && parked.until == Wait::Turn
        {
            self.wake();
        }
    }
}
