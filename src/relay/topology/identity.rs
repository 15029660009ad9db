//! What the server behind the main link says of itself.

use crate::resp::reply::Value;

/// The version of Redis that Valkey forked from, and gives in INFO as its `redis_version`.
const VALKEY_AS_REDIS: &str = "7.2.4";

#[derive(Clone)]
pub struct Identity {
    /// `redis` or `valkey`.
    pub server: String,
    pub version: String,
    pub is_replica: bool,
}

impl Identity {
    /// Reads an answer to HELLO.
    pub(super) fn in_greeting(hello: Value) -> Option<Self> {
        let word = |field| Some(hello.field(field)?.escape_ascii().to_string());
        Some(Self {
            server: word("server")?,
            version: word("version")?,
            is_replica: hello.field("role")? != b"master",
        })
    }

    pub fn redis_version(&self) -> &str {
        match &self.server[..] {
            "valkey" => VALKEY_AS_REDIS,
            _ => &self.version,
        }
    }
}
