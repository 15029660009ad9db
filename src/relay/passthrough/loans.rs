//! Writing off a conduit's loans, when the replies that would repay them are not to be had.
//!
//! Other clients may be waiting for that room on the link. Under a pause the loans stand all the
//! same, since their requests will run together when it ends.

use super::conduit::{Conduit, Conduits};
use super::state::{conduit_of, conduit_room};
use crate::client::ClientId;
use crate::relay::Relay;
use crate::relay::handlers::outage;
use crate::server::Server;
use crate::time::Nanos;

/// For a conduit that is not read, because its client is behind. Requests that the upstream has
/// been sent run whether or not their replies are read.
#[inline]
pub fn write_off_if_unread(server: &mut Server, id: ClientId) {
    let has_sent_all = |conduit: &Conduit| has_loans(conduit) && conduit.output().is_empty();
    if conduit_of(server, id).is_some_and(has_sent_all) && conduit_room(server, id) == 0 {
        write_off(server, id);
    }
}

/// For a conduit on which nothing has moved for `quiet`. The network may have dropped it.
pub fn write_off_if_overdue(server: &mut Server, id: ClientId, quiet: Nanos) {
    if conduit_of(server, id).is_some_and(has_loans) {
        outage::suspect_pause(server, quiet);
        if quiet >= outage::timeout(server) {
            write_off(server, id);
        }
    }
}

/// Those that are written off stay as loans of nothing, since each has its mark among the replies.
fn has_loans(conduit: &Conduit) -> bool {
    conduit.loans.back().is_some_and(|loan| !loan.is_nothing())
}

fn write_off(server: &mut Server, id: ClientId) {
    if Relay::of(server).topology.was_paused_lately() {
        return;
    }
    let conduits = Conduits::of(server);
    let conduit = conduits.conduit(id).expect("it has loans");
    let newest_first = conduit.loans.iter_mut().rev();
    let standing = newest_first.take_while(|loan| !loan.is_nothing());
    let loans = Vec::from_iter(standing.map(std::mem::take));
    conduits.stray_loans.extend(loans);
}
