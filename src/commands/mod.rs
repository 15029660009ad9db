//! The commands: one file for each family, with its rows of the command table and their handlers.
//!
//! [`dispatch`] checks a request and calls its handler. A handler then only has to do its job,
//! and either writes its reply or returns the text of an error.
//!
//! | Read | Files |
//! |---|---|
//! | First | `dispatch`, `pubsub`, `multi` |
//! | The dispatcher's steps | `access`, `reject`, `advice`, `observe` |
//! | A connection | `connection`, `auth`, `client`, `tracking` |
//! | Questions about pub/sub | `inspect`, `reports`, `debug` |
//! | Running a server | `other_clients`, `acl`, `config`, `info`, `timings`, `server` |
//! | What libraries ask unbidden | `command`, `keyless`, `present_as` |
//! | Shared by handlers | `arguments`, `rows`, `views`, `help`, `syntax` |
//! | For a second reading | [`fast`] |

mod access;
mod acl;
mod advice;
mod arguments;
mod auth;
mod client;
mod command;
mod config;
mod connection;
mod debug;
mod dispatch;
mod fast;
mod help;
mod info;
mod inspect;
mod keyless;
mod multi;
mod observe;
mod other_clients;
mod present_as;
mod pubsub;
mod reject;
mod reports;
mod rows;
mod server;
mod syntax;
mod timings;
mod tracking;
mod views;

pub use auth::log_in_by_certificate;
pub use dispatch::{process_command, resume_command};
pub use fast::FastLane;
pub use info::default_info;
// The parts from which an extension builds handlers of its own.
pub use access::{log_refusal, permission};
pub use arguments::{is_allowed, wrong_arity};
pub use auth::log_in;
pub use client::{NAME_LABEL, printable};
pub use connection::{Hello, hello_command, ping_command};
pub use dispatch::{admit, call};
pub use inspect::names_like;
pub use multi::{execute, recheck, run_queued, start_executing};
pub use observe::{show_from, show_to_monitors};
pub use pubsub::{check_names, check_publish, subscribe};
pub use reject::{aborted_because, turn_back};
pub use reports::{history, reply_summary};

use crate::command_table::Family;
use crate::config::PresentAs;
use crate::server::Handler;

/// The command table (Redis: `redisCommandTable`).
pub const FAMILIES: &[Family<Handler>] = &[
    ("pubsub", pubsub::COMMANDS),
    ("pubsub", inspect::COMMANDS),
    ("connection", connection::COMMANDS),
    ("connection", auth::COMMANDS),
    ("connection", client::COMMANDS),
    ("transactions", multi::COMMANDS),
    ("transactions", keyless::TRANSACTION_COMMANDS),
    ("server", acl::COMMANDS),
    ("server", command::COMMANDS),
    ("server", config::COMMANDS),
    ("server", info::COMMANDS),
    ("server", timings::COMMANDS),
    ("server", server::COMMANDS),
    ("server", keyless::SERVER_COMMANDS),
    ("server", debug::COMMANDS),
    ("cluster", present_as::cluster::COMMANDS),
];

/// The table for one server. As in Redis, only a Sentinel has SENTINEL.
pub fn families(present_as: PresentAs) -> Vec<Family<Handler>> {
    let mut families = FAMILIES.to_vec();
    if present_as == PresentAs::Sentinel {
        families.push(("sentinel", present_as::sentinel::COMMANDS));
    }
    families
}
