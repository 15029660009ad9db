//! Where the relay meets the server's own clients.
//!
//! [`install`] makes a server a relay. It puts the relay's handlers in the rows of the command
//! table that change, and adds its hooks and its state to the server's extensions. Pass-through
//! is a further extension, which is built on this one and unknown to it.
//!
//! | File | Job |
//! |---|---|
//! | `state`, `by_slot`, `answers` | what the relay keeps for each client, and the replies that it owes |
//! | `publish`, `subscribe`, `exec`, `connection`, `names` | the handlers |
//! | `early` | transactions that publish, and also join or leave a channel |
//! | `counts` | PUBSUB, and the count of a publish |
//! | `outage`, `waiters` | requests while the upstream is away |
//! | `order` | keeping replies behind earlier messages |
//! | `prefetch` | subscribing ahead of a pipeline |
//! | `intake`, `deliver`, `long_names` | messages and answers from the upstream |
//! | `history`, `held_rules` | holding what the `history` rules name |
//! | `store`, `summary` | history and groups that the upstream keeps |
//! | `hooks` | what the core tells the relay |

mod answers;
mod by_slot;
mod connection;
pub mod counts;
mod deliver;
mod early;
mod exec;
mod held_rules;
mod history;
mod hooks;
mod intake;
mod long_names;
mod names;
mod order;
pub mod outage;
mod prefetch;
mod publish;
mod state;
pub mod store;
mod subscribe;
mod summary;
mod waiters;

use std::collections::VecDeque;

use super::Relay;
use crate::client::Kind;
use crate::command_table::Order;
use crate::dict::Seed;
use crate::server::{Handler, Server};
pub use by_slot::BySlot;
pub use hooks::CONDUITS_FIELD;
pub use intake::take_from_link;
pub use names::check_publish;
pub use order::note_passed;
pub use outage::subscribes_in_vain;
use publish::publish;
pub use publish::wait_for_folding;
use state::Handlers;
pub use state::{link_owes, set_listener, suspend, wake};
use subscribe::subscribe;

/// These may start while earlier replies are owed, so they keep a pipeline full.
const PIPELINED: &[(&str, Handler)] = &[
    ("publish", |server, id, argv| {
        publish(server, id, argv, Kind::Channel)
    }),
    ("spublish", |server, id, argv| {
        publish(server, id, argv, Kind::Shard)
    }),
];

/// These wait for earlier replies, as all the rows that do not change do.
const IN_TURN: &[(&str, Handler)] = &[
    ("subscribe", |server, id, argv| {
        subscribe(server, id, argv, Kind::Channel)
    }),
    ("psubscribe", |server, id, argv| {
        subscribe(server, id, argv, Kind::Pattern)
    }),
    ("ssubscribe", |server, id, argv| {
        subscribe(server, id, argv, Kind::Shard)
    }),
    ("pubsub|numsub", counts::pubsub),
    ("pubsub|shardnumsub", counts::pubsub),
    ("pubsub|channels", counts::pubsub),
    ("pubsub|shardchannels", counts::pubsub),
    ("pubsub|history", summary::history),
    ("exec", exec::exec),
    ("hello", connection::hello),
    ("ping", connection::ping),
];

/// Makes `server` a relay.
pub fn install(server: &mut Server, seed: &Seed) {
    let relay = Relay::new(server.config.upstream.clone(), seed, &server.run_id);
    server
        .extensions
        .add(&hooks::RelayHooks, Handlers::new(relay));
    server.pubsub.vacated = Some(VecDeque::new());
    store::install(server);
    history::hold_rules(server);
    let table = &mut server.commands;
    for &(name, handler) in PIPELINED {
        table.replace_handler(name, handler, Order::KeptByHandler);
    }
    for &(name, handler) in IN_TURN {
        table.replace_handler(name, handler, Order::AfterOwedReplies);
    }
}

#[cfg(test)]
mod tests;
