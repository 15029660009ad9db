//! What a server says its name and version are.

use serde_json::Value;

const MAX_WORD_BYTES: usize = 40;
/// Servers of other names keep a `redis_version` in INFO for clients that expect it, so it comes last.
const VERSION_FIELDS: [(&str, &str); 5] = [
    ("aecast_version", "aecast"),
    ("valkey_version", "Valkey"),
    ("dragonfly_version", "Dragonfly"),
    ("garnet_version", "Garnet"),
    ("redis_version", "Redis"),
];

/// Both parts are safe in a terminal, a CSV cell and an SVG.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub name: String,
    pub version: String,
}

impl Identity {
    /// From the reply to `INFO server`.
    pub fn from_info(reply: &[String]) -> Option<Self> {
        let info = reply.first()?;
        VERSION_FIELDS.iter().find_map(|(field, name)| {
            let mut lines = info.lines();
            let version = lines.find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
            Self::new(name, version)
        })
    }

    /// From the names and values in the reply to `HELLO`.
    pub fn from_hello(reply: &[String]) -> Option<Self> {
        let value = |name: &str| reply.iter().skip_while(|&item| item != name).nth(1);
        let name = match value("server")?.as_str() {
            // aecast and others give this name too.
            "redis" => "Redis-compatible",
            name => name,
        };
        Self::new(name, value("version")?)
    }

    /// From the line with which NATS greets a client.
    pub fn from_greeting(line: &[u8]) -> Option<Self> {
        let info: Value = serde_json::from_slice(line.strip_prefix(b"INFO ")?).ok()?;
        Self::new("NATS", info["version"].as_str()?)
    }

    fn new(name: &str, version: &str) -> Option<Self> {
        let is_plain = |word: &str| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._+-".contains(&byte);
            word.len() <= MAX_WORD_BYTES
                && word.starts_with(|first: char| first.is_ascii_alphanumeric())
                && word.bytes().all(allowed)
        };
        (is_plain(name) && is_plain(version)).then(|| Self {
            name: name.into(),
            version: version.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_goes_by_its_own_name_and_only_by_plain_words() {
        let cases = [
            ("# Server\r\nredis_version:8.8.0\r\n", Some("Redis 8.8.0")),
            (
                "redis_version:7.2.4\r\nvalkey_version:9.1.0\r\n",
                Some("Valkey 9.1.0"),
            ),
            ("redis_version:=1+1\r\n", None),
            ("redis_version:8\x1b[2J\r\n", None),
            ("-NOPERM no", None),
        ];
        for (info, expected) in cases {
            let identity = Identity::from_info(&[info.into()]);
            let said = identity.map(|it| format!("{} {}", it.name, it.version));
            assert_eq!(said.as_deref(), expected, "{info:?}");
        }
    }
}
