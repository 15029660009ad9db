//! Makes a server a relay, one extension after another. Each is built on those before it.

use super::{handlers, passthrough};
use crate::dict::Seed;
use crate::server::Server;

/// Does nothing unless the server's settings name an upstream.
pub fn install(server: &mut Server, seed: &Seed) {
    if server.config.upstream.seeds.is_empty() {
        return;
    }
    handlers::install(server, seed);
    if server.config.upstream.passthrough {
        passthrough::install(server);
    }
}
