//! A rough measure of processor time, which code adds up as it goes.
//!
//! Reading the clock costs a fifth of a PUBLISH, so the server does not read it after every step.
//! Each step is *charged* its cost from the list below, and the clock is read once enough has added
//! up. A cost only has to be right within a factor of ten: the clock has the last word.

use std::ops::{Add, AddAssign, Mul};

/// An amount of work. The unit is about 10 ns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work(usize);

impl Work {
    pub const NONE: Self = Self(0);
    /// Queuing one message on one client.
    pub const DELIVERY: Self = Self(1);
    /// One step through a trie or along a list.
    pub const STEP: Self = Self(1);
    /// One request of a batch, which shares its checks with the others.
    pub const BATCHED_REQUEST: Self = Self(3);
    /// Giving one receiver its place among those of other patterns.
    pub const SORTING: Self = Self(5);
    /// Parsing and dispatching a request.
    pub const REQUEST: Self = Self(12);
    /// Parsing a reply or a message from another server.
    pub const REPLY: Self = Self(15);
    /// Adding or removing a subscription.
    pub const SUBSCRIPTION: Self = Self(50);
    /// A system call on a socket.
    pub const SYSCALL: Self = Self(500);
    /// Accepting a connection, or closing one in good order.
    pub const CONNECTION: Self = Self(2000);
    /// So much that the clock is read at once.
    pub const UNKNOWN: Self = Self(5000);

    /// Copying bytes in memory.
    pub const fn copying(bytes: usize) -> Self {
        Self(bytes / 32)
    }

    /// Copying bytes to the kernel.
    pub const fn writing(bytes: usize) -> Self {
        Self(bytes / 16)
    }

    /// Hashing and storing a name.
    pub const fn hashing(bytes: usize) -> Self {
        Self(bytes / 8)
    }

    /// Trying a glob on a name.
    pub const fn matching(pattern: &[u8], name: &[u8]) -> Self {
        Self(1 + (pattern.len() + name.len()) / 4)
    }

    pub const fn times(self, count: usize) -> Self {
        Self(self.0 * count)
    }
}

impl Add for Work {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Work {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Mul<usize> for Work {
    type Output = Self;

    #[inline]
    fn mul(self, count: usize) -> Self {
        self.times(count)
    }
}
