//! What is kept, as the bytes of `history-file`.
//!
//! Every later release has to read this, so a change of the layout needs a new version. A number
//! is eight bytes, least significant first, and a string is its length and then its bytes.
//!
//! ```text
//! "aecast history\n"   version   the time of the save, in nanoseconds since 1970
//! how many logs        for each: channel, epoch, the count of its messages that are gone
//! how many messages    for each, oldest first: which log, age in nanoseconds, payload
//! SipHash-1-3, with the key 0, of all before it
//! ```

use std::hash::Hasher;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use siphasher::sip::SipHasher13;

use super::History;
use super::id::Epoch;
use super::store::Log;
use crate::arena::Index;
use crate::config::Retention;
use crate::time::Nanos;
use crate::work::Work;

const MAGIC: &[u8; 15] = b"aecast history\n";
const VERSION: u64 = 1;
/// No rule keeps a message this long, so an older one need not be told from one of this age.
const OLDEST: Nanos = 1 << 62;
/// A string's length is not trusted with more memory than this before its bytes have come.
const TRUSTED_BYTES: u64 = 1 << 20;

/// One moment on both clocks. Only the calendar goes on while the server is down.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub monotonic: Nanos,
    pub unix: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a history file of aecast")]
    Foreign,
    #[error("it has version {0}, from a newer release, and this release reads version {VERSION}")]
    Newer(u64),
    #[error("it is damaged")]
    Damaged,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Damaged,
            _ => Self::Io(error),
        }
    }
}

impl History {
    /// Writes the logs of the channels that are `wanted`.
    pub fn save(
        &self,
        file: impl Write,
        now: Clocks,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> io::Result<()> {
        let mut file = Summed::new(file);
        file.write_bytes(MAGIC)?;
        file.write_number(VERSION)?;
        file.write_number(now.unix.as_nanos() as u64)?;

        let logs = &self.store.logs;
        let next = |log: &Index| logs.first_from(log.checked_add(1)?);
        let all = std::iter::successors(logs.first_from(Index::MIN), next);
        let saved = Vec::from_iter(all.filter(|&log| wanted(logs[log].key())));
        file.write_number(saved.len() as u64)?;
        let mut messages = 0;
        for entry in saved.iter().map(|&log| &logs[log]) {
            file.write_string(entry.key())?;
            file.write_number(entry.value.epoch.into())?;
            // A log gets a second epoch only from a lost upstream, and then there is no file.
            file.write_number(entry.value.start())?;
            messages += entry.value.len();
        }

        file.write_number(messages as u64)?;
        for kept in self.store.oldest_first() {
            if let Ok(place) = saved.binary_search(&kept.log) {
                file.write_number(place as u64)?;
                file.write_number(kept.age(now.monotonic))?;
                file.write_string(&kept.payload)?;
            }
        }
        file.write_number(file.sum.finish())
    }

    /// Fills a history that is still empty. Today's rules and `history-memory` apply to it.
    pub fn load(&mut self, file: impl Read, now: Clocks) -> Result<(), Unreadable> {
        let mut file = Summed::new(file);
        if file.read_array()? != *MAGIC {
            return Err(Unreadable::Foreign);
        }
        match file.read_number()? {
            0 => return Err(Unreadable::Damaged),
            VERSION => {}
            newer => return Err(Unreadable::Newer(newer)),
        }
        let saved_at = file.read_number()?;
        let downtime = (now.unix.as_nanos() as u64).saturating_sub(saved_at);

        let mut string = Vec::new();
        let mut logs = Vec::new();
        for _ in 0..file.read_number()? {
            file.read_string(&mut string)?;
            let epoch = file.read_number()?.into();
            logs.push(self.restore_log(&string, epoch, file.read_number()?)?);
        }
        for _ in 0..file.read_number()? {
            let place = file.read_number()? as usize;
            let log = *logs.get(place).ok_or(Unreadable::Damaged)?;
            let age = file.read_number()?.saturating_add(downtime).min(OLDEST);
            file.read_string(&mut string)?;
            let published = now.monotonic.wrapping_sub(age);
            self.store.append(log, &string, published);
            while self.store.memory > self.most_memory {
                let victim = self.store.oldest_log().expect("only messages take memory");
                self.store.remove_oldest(victim);
                self.totals.evicted += 1;
            }
        }

        let sum = file.sum.finish();
        if file.read_number()? != sum || file.file.read(&mut [0])? > 0 {
            return Err(Unreadable::Damaged);
        }
        self.sweep_left = logs.len();
        Ok(())
    }

    fn restore_log(
        &mut self,
        channel: &[u8],
        epoch: Epoch,
        gone: u64,
    ) -> Result<Index, Unreadable> {
        let retention = self.rules.retention(channel, &mut Work::default());
        let mut log = Log::new(epoch, retention.unwrap_or_default(), self.revision);
        log.end = gone;
        log.awaits_readers = log.retention != Retention::default();
        match self.store.logs.find_or_add(channel.into(), || log) {
            (log, true) if i64::try_from(gone).is_ok() => Ok(log),
            _ => Err(Unreadable::Damaged),
        }
    }
}

/// A file, and the checksum of the bytes that have gone by.
struct Summed<F> {
    file: F,
    sum: SipHasher13,
}

impl<F> Summed<F> {
    fn new(file: F) -> Self {
        let sum = SipHasher13::new();
        Self { file, sum }
    }
}

impl<F: Write> Summed<F> {
    fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sum.write(bytes);
        self.file.write_all(bytes)
    }

    fn write_number(&mut self, number: u64) -> io::Result<()> {
        self.write_bytes(&number.to_le_bytes())
    }

    fn write_string(&mut self, string: &[u8]) -> io::Result<()> {
        self.write_number(string.len() as u64)?;
        self.write_bytes(string)
    }
}

impl<F: Read> Summed<F> {
    fn read_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes)?;
        self.sum.write(&bytes);
        Ok(bytes)
    }

    fn read_number(&mut self) -> io::Result<u64> {
        self.read_array().map(u64::from_le_bytes)
    }

    fn read_string(&mut self, string: &mut Vec<u8>) -> io::Result<()> {
        let mut left = self.read_number()?;
        string.clear();
        while left > 0 {
            let start = string.len();
            let piece = left.min(TRUSTED_BYTES);
            string.resize(start + piece as usize, 0);
            self.file.read_exact(&mut string[start..])?;
            left -= piece;
        }
        self.sum.write(string);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::HistoryRule;
    use crate::time::SECOND;

    fn history(most_memory: usize) -> History {
        let mut history = History::new(&[0; 16], "run");
        let retention = Retention {
            count: 10,
            seconds: 60,
        };
        let glob = b"*".into();
        history.configure(&[HistoryRule { glob, retention }], most_memory);
        history
    }

    fn at(monotonic: u64, unix: u64) -> Clocks {
        Clocks {
            monotonic: monotonic * SECOND,
            unix: Duration::from_secs(unix),
        }
    }

    /// Its three messages are 30, 20 and 10 seconds old at the Unix time 1000.
    fn file() -> Vec<u8> {
        let mut history = history(1 << 20);
        let log = history.hold(b"c");
        for second in [10, 20, 30] {
            history.store.append(log, b"payload", second * SECOND);
        }
        let mut file = Vec::new();
        history.save(&mut file, at(40, 1000), |_| true).unwrap();
        file
    }

    #[test]
    fn time_spent_down_counts_as_age() {
        let cases = [(900, 3), (1029, 3), (1030, 2), (1045, 1), (1 << 33, 0)];
        for (unix, left) in cases {
            let mut history = history(1 << 20);
            history.load(&file()[..], at(0, unix)).unwrap();
            assert_eq!(history.summary(b"c", 0).count, left, "at {unix}");
        }
    }

    #[test]
    fn a_lower_limit_on_memory_keeps_the_newest() {
        let mut history = history(400);
        history.load(&file()[..], at(0, 1000)).unwrap();
        let summary = history.summary(b"c", 0);
        assert_eq!((summary.count, summary.last.unwrap().number), (2, 3));
    }

    #[test]
    fn any_change_to_a_file_is_noticed() {
        let good = file();
        let is_refused = |file: &[u8]| history(1 << 20).load(file, at(0, 1000)).is_err();
        for at in 0..good.len() {
            assert!(is_refused(&good[..at]), "cut at {at}");
            for bit in 0..8 {
                let mut bad = good.clone();
                bad[at] ^= 1 << bit;
                assert!(is_refused(&bad), "bit {bit} of byte {at}");
            }
        }
        assert!(is_refused(&[&good[..], b"\n"].concat()));
    }
}
