//! Where the relay meets the server's own clients.
//!
//! [`install`] makes a server a relay. It puts the relay's handlers in the rows of the command
//! table that change, and its hooks in the server's one seam. The core knows nothing more of it.
//!
//! | File | Job |
//! |---|---|
//! | `state`, `answers` | what the relay keeps for each client, and the replies that it owes |
//! | `publish`, `subscribe`, `exec`, `connection`, `names` | the handlers |
//! | `prefetch` | subscribing ahead of a pipeline |
//! | `intake`, `deliver` | messages and answers from the upstream |
//! | `history` | holding what the `history` rules name |
//! | `hooks` | what the core tells the relay |

mod answers;
mod connection;
mod deliver;
mod exec;
mod history;
mod hooks;
mod intake;
mod names;
mod prefetch;
mod publish;
mod state;
mod subscribe;

use std::collections::VecDeque;

use super::{Relay, passthrough};
use crate::client::Kind;
use crate::command_table::Order;
use crate::dict::Seed;
use crate::server::{Extension, Handler, Server};
pub use deliver::count_receivers;
use publish::publish;
use state::State;
use subscribe::subscribe;

/// The rows that a relay changes.
const HANDLERS: [(&str, Handler, Order); 8] = [
    (
        "publish",
        |server, id, argv| publish(server, id, argv, Kind::Channel),
        Order::KeptByHandler,
    ),
    (
        "spublish",
        |server, id, argv| publish(server, id, argv, Kind::Shard),
        Order::KeptByHandler,
    ),
    (
        "subscribe",
        |server, id, argv| subscribe(server, id, argv, Kind::Channel),
        Order::AfterOwedReplies,
    ),
    (
        "psubscribe",
        |server, id, argv| subscribe(server, id, argv, Kind::Pattern),
        Order::AfterOwedReplies,
    ),
    (
        "ssubscribe",
        |server, id, argv| subscribe(server, id, argv, Kind::Shard),
        Order::AfterOwedReplies,
    ),
    ("exec", exec::exec, Order::AfterOwedReplies),
    ("hello", connection::hello, Order::AfterOwedReplies),
    ("ping", connection::ping, Order::AfterOwedReplies),
];

/// Makes `server` a relay, if its settings name an upstream.
pub fn install(server: &mut Server, seed: &Seed) {
    if server.config.upstream.seeds.is_empty() {
        return;
    }
    let relay = Relay::new(server.config.upstream.clone(), seed, &server.run_id);
    server.extension = Extension {
        hooks: &hooks::RelayHooks,
        state: Box::new(State::new(relay)),
    };
    server.pubsub.vacated = Some(VecDeque::new());
    history::hold_rules(server);
    for (name, handler, order) in HANDLERS {
        server.commands.replace_handler(name, handler, order);
    }
    if server.config.upstream.passthrough {
        let passthrough = passthrough::install(server);
        State::of(&mut server.extension).passthrough = Some(passthrough);
    }
}
