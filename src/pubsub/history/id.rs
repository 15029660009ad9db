//! A message's ID, `EPOCH-N`.
//!
//! N counts a channel's messages from 1. The epoch names one unbroken count, so two IDs are
//! neighbours exactly if their epochs are equal and their numbers differ by one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;

const EPOCH_DIGITS: usize = 12;
/// An epoch, a dash, the digits of any `u64`, and a space.
const LONGEST_STAMP: usize = EPOCH_DIGITS + 22;

/// Stands for the ID of a channel's newest message, whatever that is.
pub const NOW: &[u8] = b"$";

/// Written as twelve hexadecimal digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

impl Epoch {
    /// The first of a run. It is random, so that no other run of any server uses the same ones.
    pub fn first(run_id: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        run_id.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// Returns it, and becomes the next.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }

    pub fn text(self) -> [u8; EPOCH_DIGITS] {
        let digit = |at| (self.0 >> (4 * (EPOCH_DIGITS - 1 - at))) as usize & 0xf;
        std::array::from_fn(|at| b"0123456789abcdef"[digit(at)])
    }
}

impl From<u64> for Epoch {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Epoch> for u64 {
    fn from(epoch: Epoch) -> Self {
        epoch.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub epoch: Epoch,
    pub number: u64,
}

impl Id {
    /// No ID lies between this one and the one that it returns.
    pub fn before(self) -> Self {
        let number = self.number.saturating_sub(1);
        Self { number, ..self }
    }

    pub fn text(self) -> Vec<u8> {
        Stamp::new(self.epoch, self.number).trim_ascii().into()
    }
}

/// An ID and a space, as they stand in front of a payload.
pub struct Stamp {
    bytes: [u8; LONGEST_STAMP],
    len: usize,
}

impl Stamp {
    pub fn new(epoch: Epoch, number: u64) -> Self {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(number).as_bytes();
        let mut bytes = [b' '; LONGEST_STAMP];
        bytes[..EPOCH_DIGITS].copy_from_slice(&epoch.text());
        bytes[EPOCH_DIGITS] = b'-';
        bytes[EPOCH_DIGITS + 1..][..digits.len()].copy_from_slice(digits);
        let len = EPOCH_DIGITS + digits.len() + 2;
        Self { bytes, len }
    }
}

impl Deref for Stamp {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The last ID that a reader has seen. Its epoch may be any server's.
#[derive(Debug, Default, PartialEq)]
pub struct Seen<'a> {
    /// Empty for `0` and `$`.
    pub epoch: &'a [u8],
    pub number: u64,
}

impl<'a> Seen<'a> {
    pub fn parse(id: &'a [u8]) -> Option<Self> {
        if id == b"0" || id == NOW {
            return Some(Self::default());
        }
        let dash = memchr::memchr(b'-', id)?;
        let epoch = &id[..dash];
        let digits = &id[dash + 1..];
        if epoch.is_empty() || epoch.contains(&b' ') || !digits.iter().all(u8::is_ascii_digit) {
            return None;
        }
        let number = str::from_utf8(digits).ok()?.parse().ok()?;
        Some(Self { epoch, number })
    }

    /// `None` unless its epoch has the form of ours.
    pub fn id(&self) -> Option<Id> {
        let epoch = Epoch(u64::from_str_radix(str::from_utf8(self.epoch).ok()?, 16).ok()?);
        let number = self.number;
        (self.epoch == epoch.text()).then_some(Id { epoch, number })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_reads_back() {
        let stamp = Stamp::new(Epoch(0xff_0123_4567_89ab), u64::MAX);
        assert_eq!(&*stamp, b"0123456789ab-18446744073709551615 ");
        let seen = Seen::parse(stamp.trim_ascii()).unwrap();
        assert_eq!((seen.epoch, seen.number), (&b"0123456789ab"[..], u64::MAX));
    }

    #[test]
    fn other_spellings_are_no_ids() {
        let too_large = "a-18446744073709551616";
        for id in [
            "", "1", "00", "-1", "a-", "a-+1", "a-1-2", "a b-1", too_large,
        ] {
            assert_eq!(Seen::parse(id.as_bytes()), None, "{id:?}");
        }
    }
}
