//! Pass-through: with `upstream-passthrough yes`, the commands that we lack go to the upstream.
//!
//! A client's first such command opens a *conduit*, a connection to the upstream that is the
//! client's alone and logs in as the client did. Subscribers need none, and share the relay's link.
//! Replies are not interpreted: we find where each one ends, and hand its bytes on as they come.
//!
//! Invariant: a client is owed replies by the link or by its conduit, never by both. So each of the
//! two keeps the order by itself, and a request that needs the other waits until nothing is owed.
//!
//! | Part | Job |
//! |---|---|
//! | `catalog` | what Redis's commands are, and where their keys stand |
//! | `conduit` | one connection: its bytes, and what each reply will mean |
//! | `handlers` | the rows that pass-through changes, and the requests that have no row |
//! | `order` | keeping messages behind earlier replies and invalidations |
//! | `markers` | keeping a subscriber's replies behind earlier messages, and no others |
//! | `loans` | room on the link that no reply will give back |
//! | `state` | what is kept for each client |
//! | `opening`, `closing` | a conduit's beginning and its end |
//! | `login` | who a client is at the upstream |
//! | `hooks`, `signals`, `traffic` | what the core, the relay and the scheduler call |

mod catalog;
mod closing;
mod conduit;
mod handlers;
mod hooks;
mod loans;
mod login;
mod markers;
mod opening;
mod order;
mod signals;
mod state;
mod traffic;

use crate::relay::handlers::set_listener;
use crate::server::Server;
use catalog::Catalog;
pub use closing::{lose_conduit, notice_hang_up};
pub use conduit::{ConduitId, Conduits};
use state::Passthrough;
pub use traffic::{
    account_for_conduit, conduit_written, must_read_while_parked, note_held_output, room_to_read,
    take_from_conduit,
};

/// Adds pass-through to a server that is a relay.
pub fn install(server: &mut Server) {
    let local_handlers = handlers::replace_rows(server);
    let ours = server.commands.ids().map(|row| server.commands[row].name);
    let catalog = Catalog::new(ours, &server.config.renames);
    let state = Passthrough::new(catalog, local_handlers, &server.run_id);
    set_listener(server, signals::take_signal);
    server.extensions.add(&hooks::PassthroughHooks, state);
}

#[cfg(test)]
mod tests;
