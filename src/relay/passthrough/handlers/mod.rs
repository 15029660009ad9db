//! The rows of our own command table that pass-through changes. Each keeps its former handler, to
//! which [`run_locally`] leads.
//!
//! | File | Job |
//! |---|---|
//! | `forward` | how any handler sends a request up the conduit, or runs one here in its turn |
//! | `unknown`, `batch`, `access` | requests that have no row, singly or many alike, and whether a user may make one |
//! | `connection`, `transaction` | commands that change the state of both connections |
//! | `tracking` | commands that name another client |
//! | `publish` | publishes that go up a conduit and not the link |
//! | `counts` | PUBSUB, as far as the store lets the client ask |
//! | `merge`, `info`, `settings`, `slowlog`, `listing`, `users` | replies that are partly ours and partly the upstream's |

mod access;
mod batch;
mod connection;
mod counts;
mod forward;
mod info;
mod listing;
mod merge;
mod publish;
mod settings;
mod slowlog;
mod tracking;
mod transaction;
mod unknown;
mod users;

use crate::client::{ClientId, Kind};
use crate::command_table::Order;
use crate::relay::passthrough::conduit::Expect;
use crate::relay::passthrough::opening::LATER;
pub use batch::pass_batch;
pub use forward::{defer_error, defer_status, owes};
use forward::{pass, run_in_passing, run_locally};
use publish::publish;
pub use tracking::{note_request, wake_redirecting};
pub use unknown::take_unknown;

use crate::resp::Argv;
use crate::server::{Handler, Outcome, Server};

/// These may start while earlier replies are owed, so they keep a pipeline full.
const PIPELINED: &[(&str, Handler)] = &[
    ("publish", |server, id, argv| {
        publish(server, id, argv, Kind::Channel)
    }),
    ("spublish", |server, id, argv| {
        publish(server, id, argv, Kind::Shard)
    }),
    ("ping", run_in_passing),
    ("echo", run_in_passing),
    ("time", run_in_passing),
    ("client|id", run_in_passing),
    ("client|setinfo", run_in_passing),
    ("select", connection::select),
    ("multi", transaction::multi),
    ("exec", transaction::exec),
    ("discard", transaction::discard),
    ("watch", transaction::watch),
    ("unwatch", transaction::unwatch),
    ("dbsize", data),
    ("flushdb", data),
    ("flushall", data),
    ("module|list", data),
    ("client|tracking", tracking::tracking),
    ("client|caching", tracking::caching),
    ("client|getredir", tracking::state),
    ("client|trackinginfo", tracking::state),
];

/// These wait for earlier replies, as all the rows that do not change do.
const IN_TURN: &[(&str, Handler)] = &[
    ("auth", connection::auth),
    ("hello", connection::hello),
    ("reset", connection::reset),
    ("client|setname", connection::label),
    ("client|no-touch", connection::label),
    ("client|no-evict", connection::label),
    ("subscribe", tracking::subscribe),
    ("psubscribe", tracking::subscribe),
    ("ssubscribe", tracking::subscribe),
    ("info", info::info),
    ("config|get", settings::get),
    ("config|set", settings::set),
    ("config|rewrite", config_at_both),
    ("config|resetstat", config_at_both),
    ("role", info::role),
    ("slowlog|get", slowlog::get),
    ("slowlog|len", slowlog::len),
    ("slowlog|reset", |server, id, argv| {
        merge::run_at_both(server, id, "SLOWLOG", argv)
    }),
    ("acl|dryrun", users::dryrun),
    ("acl|cat", users::cat),
    ("command", listing::rows),
    ("command|info", listing::rows),
    ("command|list", listing::rows),
    ("command|docs", listing::docs),
    ("command|count", listing::count),
    ("command|getkeys", listing::getkeys),
    ("pubsub|channels", counts::channels),
    ("pubsub|shardchannels", counts::channels),
];

/// Changes the rows, once the relay has put its own handlers in. Returns the former ones.
pub fn replace_rows(server: &mut Server) -> Vec<Option<Handler>> {
    let table = &mut server.commands;
    let mut local_handlers = vec![None; table.ids().len()];
    for number in table.ids() {
        let name = table[number].name;
        let find =
            |rows: &[(&str, Handler)]| rows.iter().find(|row| row.0 == name).map(|row| row.1);
        let (handler, order) = match (find(PIPELINED), find(IN_TURN), table.order(number)) {
            (Some(handler), ..) => (handler, Order::KeptByHandler),
            (_, Some(handler), _) => (handler, Order::AfterOwedReplies),
            (.., Order::KeptByHandler) => (after_conduit as Handler, Order::KeptByHandler),
            (.., Order::AfterOwedReplies) => continue,
        };
        local_handlers[number] = Some(table.handler(number));
        table.replace_handler(name, handler, order);
    }
    local_handlers
}

/// For a handler that keeps its reply behind the link's, and knows nothing of the conduit's.
fn after_conduit(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    if owes(server, id) {
        return Err(LATER);
    }
    run_locally(server, id, argv)
}

/// A command that has a true answer without keys, and another where there are some. A
/// transaction that has one goes upstream, so EXEC never calls this.
fn data(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    pass(server, id, argv, Expect::Reply)
}

/// `CONFIG REWRITE`, `CONFIG RESETSTAT`.
fn config_at_both(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    merge::run_at_both(server, id, "CONFIG", argv)
}
