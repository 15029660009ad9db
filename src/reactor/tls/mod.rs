//! TLS, through OpenSSL (Redis: `tls.c`).
//!
//! Redis uses the same library, so the same files and settings admit the same clients. Nothing
//! here looks inside a certificate to judge it.

mod acceptor;
mod connector;
mod files;
mod memory;
mod reason;
mod stream;
mod unwrapped;
mod wire;

pub use acceptor::Acceptor;
pub use connector::Connector;
pub use memory::estimated_bytes;
pub use stream::TlsStream;
