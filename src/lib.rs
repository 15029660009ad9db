//! Redis's pub/sub as a single-threaded server, and a way to embed one in your tests.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! let server = aecast::Embedded::start()?;
//! let mut client = std::net::TcpStream::connect(server.address())?;
//! client.write_all(b"PUBLISH news hello\r\nQUIT\r\n")?;
//! let mut replies = String::new();
//! client.read_to_string(&mut replies)?;
//! assert_eq!(replies, ":0\r\n+OK\r\n");
//! server.stop()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! To read the source, start with `docs/tour.md`. The modules below stand in layers, and each
//! imports only from those after it.

#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(test)]
mod sim;

mod embedded;
mod standalone;

mod reactor;

mod metrics;

mod relay;

mod networking;

mod commands;

mod server;

mod pubsub;
mod stats;

mod client;

mod command_table;

mod acl;
mod host;
mod process;

mod config;

mod adlist;
mod dict;
mod output;
mod resp;

mod arena;
mod hash_slot;
mod name;
mod split_args;
mod stringmatch;
mod sys;
mod time;

mod work;

pub use embedded::Embedded;
#[doc(hidden)]
pub use standalone::main as server_main;
