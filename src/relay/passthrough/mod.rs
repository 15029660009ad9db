//! Pass-through: with `upstream-passthrough yes`, the commands that we lack go to the upstream.
//!
//! A client's first such command opens a *conduit*, a connection to the upstream that is the
//! client's alone and logs in as the client did. Subscribers need none, and share the relay's link.
//! Replies are not interpreted: we find where each one ends, and hand its bytes on as they come.
//!
//! Invariant: a client is owed replies by the link or by its conduit, never by both. So each of the
//! two keeps the order by itself, and a request that needs the other waits until nothing is owed.
//!
//! | File | Job |
//! |---|---|
//! | `catalog`, `keys`, `access` | what Redis's commands are, and whether a user may run one |
//! | `state`, `conduit`, `awaited` | what is kept for each client, and what each reply will mean |
//! | `opening`, `closing` | a conduit's beginning and its end |
//! | `forward`, `replies` | requests on their way up, and replies on their way down |
//! | `unknown`, `batch` | take the requests that have no row in our command table, singly or many alike |
//! | `rows` | the rows that pass-through changes, whose handlers are in the files below |
//! | `connection`, `transaction` | commands that change the state of both connections |
//! | `publish` | publishes that go up a conduit and not the link |
//! | `merge`, `info`, `settings`, `listing` | replies that are partly ours and partly the upstream's |

mod catalog;
mod closing;
mod conduit;
mod handlers;
mod opening;
mod replies;
mod state;

pub use closing::{begin_shutdown, client_stopped, cron, follow_master, is_settled};
pub use conduit::ConduitId;
pub use handlers::install;
pub use handlers::pass_batch;
pub use handlers::take_unknown;
pub use handlers::{defer_error, defer_status, owes};
pub use state::Passthrough;
