//! CLIENT PAUSE. A request that is held back keeps all behind it waiting, but one that would be
//! refused is refused at once.

use super::{Id, Redis};

const WRITES: [&str; 6] = ["publish", "spublish", "eval", "set", "rpush", "blpop"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    Writes,
    All,
}

impl Redis {
    /// Whether the next request of a connection has to wait for the end of a pause.
    pub(super) fn is_held(&self, id: Id) -> bool {
        let connection = &self.connections[id];
        let (Some(pause), Some(words)) = (self.pause, connection.requests.front()) else {
            return false;
        };
        let Ok(command) = self.admit(id, words) else {
            return false;
        };
        let is_write = |verb: &[u8]| {
            WRITES
                .iter()
                .any(|it| verb.eq_ignore_ascii_case(it.as_bytes()))
        };
        let mut queued = connection.transaction.iter().flat_map(|it| &it.queued);
        pause == Pause::All
            || is_write(&words[0])
            || (command.name == "exec" && queued.any(|words| is_write(&words[0])))
    }

    /// Takes note that a client has closed its connection. Redis would drop a request that is held.
    /// The model runs it first, so that the oracle can go on asking for all that was sent.
    pub fn hang_up(&mut self, id: Id) -> bool {
        let ends = !self.connections[id].is_closing && !self.is_held(id);
        if ends {
            self.close(id);
        }
        ends
    }

    /// Also runs the requests that are no longer held.
    pub fn set_pause(&mut self, pause: Option<Pause>) {
        self.pause = pause;
        self.run_waiting_requests();
    }
}
