//! TLS, through OpenSSL (Redis: `tls.c`).
//!
//! Redis uses the same library, so the same files and settings admit the same clients. Nothing
//! here looks inside a certificate to judge it.
//!
//! | File | Job |
//! |---|---|
//! | `acceptor`, `connector`, `files` | From settings to sessions, for clients and for an upstream |
//! | `groups` | Which key exchange a client gets |
//! | `stream` | A connection, as the scheduler sees it |
//! | `session` | The handshake, and records the plain way: by OpenSSL |
//! | `fast` | Records of TLS 1.3 the fast way |
//! | `wipe` | Leaves no secret in a session that OpenSSL frees |
//! | `wire` | The socket |

mod acceptor;
mod connector;
mod fast;
mod files;
mod groups;
mod memory;
mod reason;
mod session;
mod stream;
mod unwrapped;
mod wipe;
mod wire;

pub use acceptor::Acceptor;
pub use connector::Connector;
#[cfg(any(test, fuzzing))]
pub use fast::fuzzing::check as check_records;
pub use memory::estimated_bytes;
pub use stream::TlsStream;
pub use wipe::enable_wiping;
