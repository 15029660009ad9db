//! The replies that a conduit waits for, in the order of its requests, and what each will mean.

use std::collections::VecDeque;

use super::ids::Redirect;
use crate::relay::handlers::counts::PassedPublish;

/// An empty queue keeps room for this many entries.
const IDLE_ROOM: usize = 16;

pub enum Expect {
    // The client is owed these.
    /// A reply to hand on as it is.
    Reply,
    /// No reply of the upstream's: these bytes are ours, and only wait for their turn.
    Local(Vec<u8>),
    /// If it is no error, the client gets these bytes in its place.
    Replaced(Vec<u8>),
    /// The count of a publish, in which this relay is one. The client gets that of our subscribers added.
    Receivers(PassedPublish),
    /// If it is no error, the client has this database.
    Select(u32),
    /// If it is no error, the client has this name.
    SetName(Box<[u8]>),
    /// If it is no error, the client's invalidations go to this other one.
    Redirected(Box<Redirect>),
    /// It may hold the upstream's id for that one.
    TrackingState,
    /// If it is an array, these are its items.
    Exec(Box<Queue>),
    /// The first of those items, if it is for a marker. The array's header is sent in its place.
    MarkerInExec(u64),

    // These answer requests of our own.
    /// One whose outcome does not matter.
    Ignored,
    /// One that brings the conduit into step with its client. Nothing is passed until it has come.
    Setup,
    /// The same, for a HELLO that changes nothing. So NOPERM is no failure.
    Greeting,
    /// To a HELLO that asks whether the server is still the master.
    Role,
    /// To the EXEC that abandons a transaction.
    Aborted,
    /// To a call of the script that keeps a message, which a transaction has in a publish's place.
    Keeping,
    /// To MULTI.
    Multi,
    /// To SSUBSCRIBE and to SUNSUBSCRIBE, for beacons. Unless it is an error, it is a push.
    Beacons,
    BeaconsOff,
    /// To the marker of this number, and to one that a transaction queues.
    Marker(u64),
    MarkerQueued,
    /// One that the client's suspended command needs.
    Answer,

    // These answer nothing. They mark a place among the replies.
    /// What the client's output held up to this count of bytes may be sent.
    Release(u64),
    /// The same, but only when the next reply begins, and so behind the pushes before that.
    ReleaseAtReply(u64),
    /// The publishes of the oldest loan have run.
    Repay,
}

impl Expect {
    pub fn is_owed(&self) -> bool {
        use Expect::*;
        matches!(
            self,
            Reply | Local(_) | Replaced(_) | Receivers(_) | Select(_) | SetName(_) | Exec(_)
        ) || matches!(self, Redirected(_) | TrackingState | MarkerInExec(_))
    }

    /// Whether it is dealt with as soon as it is first, and not when a reply comes.
    pub fn needs_no_reply(&self) -> bool {
        matches!(self, Self::Local(_) | Self::Release(_) | Self::Repay)
    }

    fn size(&self) -> usize {
        size_of::<Awaited>()
            + match self {
                Self::Local(bytes) | Self::Replaced(bytes) => bytes.len(),
                Self::Receivers(publish) => publish.channel.len(),
                Self::SetName(name) => name.len(),
                Self::Exec(items) => items.bytes,
                _ => 0,
            }
    }
}

pub struct Awaited {
    pub expect: Expect,
    /// False under CLIENT REPLY OFF and SKIP.
    pub is_wanted: bool,
    /// Plain replies in a row share an entry, so a pipeline of any length takes no memory here.
    times: usize,
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Awaited>,
    len: usize,
    owed: usize,
    bytes: usize,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the client is owed any of them.
    pub fn is_owed(&self) -> bool {
        self.owed > 0
    }

    /// The memory that the entries take.
    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn first(&self) -> Option<&Awaited> {
        self.entries.front()
    }

    #[inline]
    pub fn push(&mut self, expect: Expect, is_wanted: bool) {
        self.len += 1;
        self.owed += usize::from(expect.is_owed());
        if let Some(last) = self.entries.back_mut()
            && matches!((&last.expect, &expect), (Expect::Reply, Expect::Reply))
            && last.is_wanted == is_wanted
        {
            last.times += 1;
            return;
        }
        self.bytes += expect.size();
        self.entries.push_back(Awaited {
            expect,
            is_wanted,
            times: 1,
        });
    }

    /// Awaits `count` more of the plain reply that was pushed last.
    pub fn repeat_last(&mut self, count: usize) {
        self.entries.back_mut().expect("one was pushed").times += count;
        self.len += count;
        self.owed += count;
    }

    /// How many plain replies that the client wants come first, not counting the last of the row.
    #[inline]
    pub fn repeats(&self) -> usize {
        let first = self.entries.front().filter(|first| first.is_wanted);
        first.map_or(0, |first| first.times - 1)
    }

    /// Takes `count` of the [`Self::repeats`].
    pub fn pop_repeats(&mut self, count: usize) {
        self.entries[0].times -= count;
        self.len -= count;
        self.owed -= count;
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Expect> {
        let first = self.entries.front_mut()?;
        self.len -= 1;
        self.owed -= usize::from(first.expect.is_owed());
        if first.times > 1 {
            first.times -= 1;
            return Some(Expect::Reply);
        }
        self.bytes -= first.expect.size();
        self.entries.pop_front().map(|first| first.expect)
    }

    /// Gives each [`Expect::Replaced`], which is empty so far, its bytes.
    pub fn set_replacements(&mut self, replies: Vec<Vec<u8>>) {
        let places = self.entries.iter_mut().map(|entry| &mut entry.expect);
        let places = places.filter(|expect| matches!(expect, Expect::Replaced(_)));
        for (place, reply) in places.zip(replies) {
            self.bytes += reply.len();
            *place = Expect::Replaced(reply);
        }
    }

    /// Puts the items of an EXEC's array ahead of all that is awaited.
    pub fn prepend(&mut self, items: Self, is_wanted: bool) {
        self.len += items.len;
        self.owed += items.owed;
        self.bytes += items.bytes;
        for item in items.entries.into_iter().rev() {
            self.entries.push_front(Awaited { is_wanted, ..item });
        }
    }

    pub fn shrink(&mut self) {
        self.entries.shrink_to(IDLE_ROOM);
    }
}
