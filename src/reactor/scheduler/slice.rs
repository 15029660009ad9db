//! One kind of work, for as long as its slice of the turn lasts.

use super::{Scheduler, Transport};
use crate::reactor::budget::start_slice;
use crate::server::Server;
use crate::work::Work;

impl<T: Transport> Scheduler<T> {
    /// Takes up to `steps` steps, as far as one slice of time goes.
    pub(super) fn in_slice(
        &mut self,
        server: &mut Server,
        steps: usize,
        step: impl Fn(&mut Self, &mut Server),
    ) {
        if steps > 0 {
            start_slice(server);
        }
        for _ in 0..steps {
            step(self, server);
            #[cfg(test)]
            (self.observer)(server);
            if server.charge(Work::SYSCALL) {
                break;
            }
        }
    }
}
