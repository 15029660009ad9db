//! The ACL command (Redis: `aclCommand`).

use crate::server::Command;

pub const COMMANDS: &[Command] = &[];
