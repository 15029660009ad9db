//! Keeping each message, and dropping those that are too many or too old.

use super::store::{log_bytes, message_bytes};
use crate::arena::Index;
use crate::client::{Clients, Kind};
use crate::pubsub::{PubSub, Published};
use crate::time::{Nanos, SECOND};
use crate::work::Work;

/// Storing a message, or freeing one.
const KEEPING: Work = Work::STEP.times(5);
/// One step of tidying does about this much.
const TIDYING: Work = Work::STEP.times(2000);
/// For this long after the start, a channel from `history-file` keeps its epoch with no message.
const TIME_TO_RETURN: Nanos = 60 * SECOND;

impl PubSub {
    /// Numbers and keeps messages of one channel, if a rule says so. That delivers none.
    #[inline]
    pub(in crate::pubsub) fn keep<'a>(
        &mut self,
        clients: &mut Clients,
        kind: Kind,
        channel: &[u8],
        payloads: impl IntoIterator<Item = &'a [u8]>,
    ) -> Published {
        let mut work = Work::NONE;
        if !self.history.is_on() || kind != Kind::Channel {
            return Published::default();
        }
        let mut known = None;
        for payload in payloads {
            let Some(log) = known.or_else(|| self.history.find_log(channel, &mut work)) else {
                break;
            };
            self.append(clients, log, payload, &mut work);
            // A message that could not be kept leaves the log empty, and so may end it.
            known = Some(log).filter(|&log| self.history.store.log(log).len() > 0);
            self.history.store.remove_if_unused(log);
        }
        Published {
            deliveries: 0,
            work,
        }
    }

    /// The same for a log that a view holds, and so has no need to be found.
    pub(in crate::pubsub) fn keep_in(
        &mut self,
        clients: &mut Clients,
        log: Index,
        payload: &[u8],
    ) -> Published {
        let mut kept = Published::default();
        self.history.update(log, &mut kept.work);
        self.append(clients, log, payload, &mut kept.work);
        kept
    }

    fn append(&mut self, clients: &mut Clients, log: Index, payload: &[u8], work: &mut Work) {
        let history = &mut self.history;
        let count = history.store.log(log).retention.count as usize;
        let own_bytes = message_bytes(payload);
        let bytes_alone = own_bytes + log_bytes(history.store.logs[log].key());
        if count == 0 || bytes_alone > history.most_memory {
            history.totals.evicted += u64::from(count > 0);
            return self.pass_over(clients, log, work);
        }

        // After a limit was lowered, a publish only makes room for itself. Tidying does the rest.
        let most_memory = history.most_memory.max(history.store.memory);
        if history.store.log(log).len() >= count {
            self.drop_oldest(clients, log, work);
        }
        loop {
            let store = &self.history.store;
            let is_first = store.log(log).len() == 0;
            let bytes = if is_first { bytes_alone } else { own_bytes };
            if store.memory + bytes <= most_memory {
                break;
            }
            let victim = self.evict_oldest(clients, work);
            if victim != log {
                self.history.store.remove_if_unused(victim);
            }
        }
        self.history.store.append(log, payload, clients.now);
        *work += KEEPING + Work::copying(payload.len());
    }

    /// Counts a message that cannot be kept. Those before it go too, or the log would have a hole,
    /// and its last message would not be the channel's. Its readers go on with the live ones.
    #[cold]
    fn pass_over(&mut self, clients: &mut Clients, log: Index, work: &mut Work) {
        while self.history.store.log(log).len() > 0 {
            self.drop_oldest(clients, log, work);
        }
        while let Some(cursor) = self.history.store.log(log).cursors.first() {
            self.history.skip_what_is_gone(cursor);
            self.end_catch_up(clients, cursor);
        }
        self.history.store.log_mut(log).end += 1;
    }

    /// Drops the oldest message of all, and returns its log.
    fn evict_oldest(&mut self, clients: &mut Clients, work: &mut Work) -> Index {
        let log = self.history.store.oldest_log();
        let log = log.expect("only messages take memory");
        self.drop_oldest(clients, log, work);
        self.history.totals.evicted += 1;
        log
    }

    #[inline]
    fn drop_oldest(&mut self, clients: &mut Clients, log: Index, work: &mut Work) {
        if !self.history.store.log(log).cursors.is_empty() {
            self.send_before_dropping(clients, log, work);
        }
        self.history.store.remove_oldest(log);
        *work += KEEPING;
    }

    /// Whether [`Self::tidy_history`] has something to do.
    #[inline]
    pub fn needs_tidying(&self) -> bool {
        let history = &self.history;
        history.sweep_left > 0 || history.store.memory > history.most_memory
    }

    /// Frees some of what is over a limit. No catch-up begins with an expired message meanwhile.
    pub fn tidy_history(&mut self, clients: &mut Clients) -> Work {
        let mut work = Work::NONE;
        while work < TIDYING && self.needs_tidying() {
            if self.history.sweep_left > 0 {
                self.sweep(clients, &mut work);
            } else {
                let log = self.evict_oldest(clients, &mut work);
                self.history.store.remove_if_unused(log);
            }
        }
        work
    }

    /// Drops what the next log may no longer keep.
    fn sweep(&mut self, clients: &mut Clients, work: &mut Work) {
        let history = &mut self.history;
        let logs = &history.store.logs;
        let next = logs.first_from(history.sweep_from);
        let Some(log) = next.or_else(|| logs.first_from(Index::MIN)) else {
            history.sweep_left = 0;
            return;
        };
        *work += KEEPING;
        history.update(log, work);
        history.sweep_from = log;
        history.store.log_mut(log).awaits_readers &= clients.now < TIME_TO_RETURN;
        let first_valid = history.store.first_valid(log, clients.now);
        while self.history.store.log(log).start() < first_valid {
            self.drop_oldest(clients, log, work);
            if *work >= TIDYING && self.history.store.log(log).len() > 0 {
                return;
            }
        }
        self.history.store.remove_if_unused(log);
        self.history.sweep_from = log.saturating_add(1);
        self.history.sweep_left -= 1;
    }
}
