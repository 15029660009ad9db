//! The pub/sub server.

use std::alloc::System;
use std::process::ExitCode;

use cap::Cap;

/// The system's allocator, with a count for INFO's `used_memory` (Redis: `zmalloc`).
#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

fn main() -> ExitCode {
    aecast::server_main(|| ALLOCATOR.allocated())
}
