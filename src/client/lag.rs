//! How far behind a client is, for the features that go by it: catch-ups and queue groups.

use super::state::ClientId;
use super::table::Clients;

impl Clients {
    /// Whether its socket did not take all of the last write, or it is halfway to a limit.
    #[inline]
    pub fn is_behind(&self, id: ClientId) -> bool {
        self[id].has_leftovers || self[id].backlog() >= self.limits.subscriber_alarm / 2
    }

    /// Takes note that a client's socket has taken all of its backlog.
    #[inline]
    pub(super) fn took_all(&mut self, id: ClientId) {
        self[id].has_leftovers = false;
        self.note_movement(id);
        self.ask_for_portion(id);
    }

    /// Has [`Self::next_that_moved`] give a client once it may have ceased to be behind.
    pub fn watch_for_movement(&mut self, id: ClientId) {
        self[id].is_watched = true;
    }

    #[inline]
    pub(super) fn note_movement(&mut self, id: ClientId) {
        if std::mem::take(&mut self[id].is_watched) {
            self.moved.push(id);
        }
    }

    pub fn next_that_moved(&mut self) -> Option<ClientId> {
        self.moved.pop()
    }

    /// Counts a catch-up that has no cursor in the client's list, until [`Self::end_catch_up`].
    pub fn begin_catch_up(&mut self, id: ClientId) {
        self[id].other_catch_ups += 1;
        self.ask_for_portion(id);
    }

    /// The client may be gone by now.
    pub fn end_catch_up(&mut self, id: ClientId) {
        if self.get(id).is_some() {
            self[id].other_catch_ups -= 1;
        }
    }

    /// Puts a client in line for more kept messages, if it is owed any.
    #[inline]
    pub fn ask_for_portion(&mut self, id: ClientId) {
        let client = &mut self[id];
        if client.is_catching_up() && !std::mem::replace(&mut client.is_due_portion, true) {
            self.due_portions.push_back(id);
        }
    }

    pub fn portions_due(&self) -> usize {
        self.due_portions.len()
    }

    /// Takes the first client out of that line. `None` if it is owed nothing any more.
    pub fn next_due_portion(&mut self) -> Option<ClientId> {
        let id = self.due_portions.pop_front()?;
        self.get(id)?;
        self[id].is_due_portion = false;
        self[id].is_catching_up().then_some(id)
    }
}
