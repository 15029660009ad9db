//! The server's settings (Redis: `config.c`).
//!
//! One table, in `table.rs`, drives the file, the flags, `--help` and CONFIG GET, SET and
//! REWRITE. A [`Config`] is plain data: a change makes a new one, and whoever owns the sockets
//! compares the two. Nothing here changes the state of the process.
//!
//! Every name that Redis or Valkey knows is known here too. Those of features that we lack
//! (`foreign.rs`) are either remembered without effect or refused with a reason.

mod atomic_file;
mod catalog;
mod command_line;
mod error;
mod fields;
mod foreign;
mod help;
mod history;
mod lending;
mod lines;
mod load;
mod man_page;
mod memory;
mod presentation;
mod redact;
mod rewrite;
mod runtime;
mod setting;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod upstream;
mod values;

pub use atomic_file::{replace_file, replace_private_file};
pub use catalog::{has_effect, is_secret};
pub use command_line::{Invocation, from_args};
pub use error::LoadError;
pub use fields::{Config, Directive};
pub use help::help;
pub use history::{HistoryRule, HistoryStore, Retention};
#[cfg(any(test, fuzzing))]
pub use load::from_bytes;
pub use man_page::man_page;
pub use memory::Bound;
pub use presentation::{EndpointType, PresentAs};
pub use upstream::{Credentials, Endpoint, Loss, RELAY_NAME_PREFIX, UpstreamConfig};
pub use values::{
    Access, MAX_HTTP_CONNECTIONS, OutputLimit, Supervised, SyslogConfig, TlsAuthClients, TlsConfig,
    TlsVersion,
};
