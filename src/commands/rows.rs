//! What many rows of the command table have in common.

use crate::command_table::flag::{ADMIN, SESSION};
use crate::server::{Command, Handler};

/// Tells a Cluster client to send a command to all nodes, as it changes the state of only one.
pub const EVERY_NODE: &str = "request_policy:all_nodes response_policy:all_succeeded";

/// The row of a command for operators. It is in `@admin` and `@dangerous`, and MONITOR leaves it out.
pub const fn admin(name: &'static str, arity: i32, handler: Handler) -> Command {
    Command::new(name, arity, handler).flags(SESSION | ADMIN)
}
