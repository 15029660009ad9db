//! Starts `aecast-server` on a free loopback port, and talks to it over real sockets.

#![allow(dead_code, reason = "each test file uses its own part of this")]

mod connection;
pub mod extremes;
mod kept;
#[path = "../../src/resp/reply.rs"]
mod reply;
mod server;
pub mod tls;

use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "as above")]
pub use connection::{Connection, Value, message, request};
#[allow(unused_imports, reason = "as above")]
pub use kept::Kept;
#[allow(unused_imports, reason = "as above")]
pub use server::{PROGRAM, Server, free_port, refused_start};

/// How long anything may take before a test gives up. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + extremes::patience();
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
