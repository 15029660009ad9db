//! The only code that touches sockets: listeners, streams, TLS, and the handler of the event loop.

mod dialer;
mod listeners;
mod machine;
mod reactor;
mod stream;
mod tls;
mod tls_config;
mod token;

pub use machine::Role;
pub use reactor::{Reactor, StartError};
