//! Clients (Redis: `client`, and the output half of `networking.c`). No sockets here.

mod describe;
mod eviction;
mod holding;
mod keys;
mod kind;
mod lag;
mod limits;
mod phase;
mod query;
mod quota;
mod reply;
mod sending;
mod state;
mod table;
mod transaction;

pub use eviction::Reason;
pub use keys::{Tracking, TrackingMode, WatchedKeys};
pub use kind::Kind;
pub use limits::Limits;
pub use phase::{Review, Unfinished, Wait};
pub use query::Query;
pub use reply::Reply;
pub use state::{
    Address, Client, ClientId, Flush, Holder, Life, OfClient, Peer, Replier, ReplyMode,
};
pub use table::Clients;
pub use transaction::Transaction;
