//! The only code that touches sockets: listeners, streams, TLS, the scheduler with its budget, and
//! the handler of the event loop.

mod budget;
mod dialer;
mod handler;
mod listeners;
mod machine;
mod scheduler;
mod stream;
mod tls;
mod token;

pub use handler::{Reactor, StartError};
pub use machine::Role;
#[cfg(test)]
pub use scheduler::{Scheduler, Transport};
