//! The only code that touches sockets: listeners, streams, TLS, the scheduler with its budget, the
//! connections for metrics, and the handler of the event loop.

mod bind;
mod budget;
mod dialer;
mod exposure;
mod handler;
mod history_file;
mod http;
mod listeners;
mod machine;
mod probe;
mod scheduler;
mod socket;
mod stream;
mod tls;
mod token;
mod transport;

pub use handler::{Reactor, StartError};
pub use machine::Role;
pub use probe::check_health;
#[cfg(any(test, fuzzing))]
pub use tls::check_records;
#[cfg(test)]
pub use {scheduler::Scheduler, stream::Stream, tls::Connector, transport::Transport};
