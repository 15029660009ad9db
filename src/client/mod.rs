//! Clients (Redis: `client`, and the output half of `networking.c`). No sockets here.

mod awaited;
mod describe;
mod eviction;
mod limits;
mod query;
mod reply;
mod sending;
mod state;
mod table;
mod transaction;

pub use awaited::{Answer, ClaimId, Claiming};
pub use eviction::Reason;
pub use limits::Limits;
pub use query::Query;
pub use reply::Reply;
pub use state::{Address, Client, ClientId, Flush, Hold, Kind, Life, OfClient, Peer, ReplyMode};
pub use table::Clients;
pub use transaction::Transaction;
