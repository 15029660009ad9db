//! Where a server listens, and how to talk to it there.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::error::{Context, Result};
use crate::protocol::Protocol;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: Address,
    pub tls: bool,
    pub protocol: Protocol,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Endpoint {
    /// Reads a URL. What it leaves unsaid is taken from `self`, which the flags describe.
    ///
    /// No error repeats the URL, since it may hold a password.
    pub fn with_url(&self, text: &str) -> Result<Self> {
        const EXAMPLE: &str = "expected a URL such as redis://user:password@host:6379";
        let url = Url::parse(text).context(EXAMPLE)?;
        let mut endpoint = self.clone();
        if self.protocol == Protocol::Nats {
            endpoint.protocol = Protocol::Resp;
        }
        match url.scheme() {
            "redis" | "valkey" | "unix" => {}
            "rediss" | "valkeys" => endpoint.tls = true,
            "nats" => endpoint.protocol = Protocol::Nats,
            _ => return Err(format!("{EXAMPLE}, or rediss://, unix:// or nats://").into()),
        }
        endpoint.address = if url.scheme() == "unix" {
            unix_address(&url)?
        } else {
            tcp_address(&url, endpoint.protocol)?
        };
        match (decode(url.username())?, url.password()) {
            (user, Some(password)) => {
                endpoint.user = Some(user).filter(|user| !user.is_empty());
                endpoint.password = Some(decode(password)?);
            }
            (word, None) if word.is_empty() => {}
            (user, None) if self.password.is_some() => endpoint.user = Some(user),
            // As in redis-benchmark, a lone word before the @ is the password.
            (password, None) => endpoint.password = Some(password),
        }
        for (name, value) in url.query_pairs() {
            match (&*name, &*value, endpoint.protocol) {
                // Channels belong to no database.
                ("db", _, _) => {}
                ("protocol", "2", Protocol::Resp | Protocol::Resp3) => {
                    endpoint.protocol = Protocol::Resp
                }
                ("protocol", "3", Protocol::Resp | Protocol::Resp3) => {
                    endpoint.protocol = Protocol::Resp3
                }
                _ => {
                    return Err("after ? a URL may have only db=N, protocol=2 or protocol=3".into());
                }
            }
        }
        Ok(endpoint)
    }
}

fn tcp_address(url: &Url, protocol: Protocol) -> Result<Address> {
    let database = url.path().trim_start_matches('/');
    if !database.bytes().all(|byte| byte.is_ascii_digit()) || url.fragment().is_some() {
        // The parser would take the user for the host, and send the rest of the password nowhere.
        return Err("only a database's number may follow a URL's port; \
            in a password, write / as %2F, ? as %3F and # as %23"
            .into());
    }
    let host = match url.host().ok_or("the URL names no host")? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    let port = url.port().unwrap_or(protocol.default_port());
    Ok(Address::Tcp { host, port })
}

fn unix_address(url: &Url) -> Result<Address> {
    if url.host().is_some() || url.path().is_empty() {
        return Err("expected a socket's URL such as unix:///run/aecast.sock".into());
    }
    Ok(Address::Unix(decode(url.path())?.into()))
}

fn decode(part: &str) -> Result<String> {
    let text = percent_decode_str(part).decode_utf8();
    Ok(text.context("the URL's escapes are not text")?.into())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

/// Without the password.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let manner = match (self.tls, self.protocol == Protocol::Resp3) {
            (true, true) => " (TLS, RESP3)",
            (true, false) => " (TLS)",
            (false, true) => " (RESP3)",
            (false, false) => "",
        };
        write!(f, "{}{manner}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Result<Endpoint> {
        let flags = Endpoint {
            address: Address::Unix("unused".into()),
            tls: false,
            protocol: Protocol::Resp,
            user: None,
            password: None,
        };
        flags.with_url(url)
    }

    #[test]
    fn urls_give_the_address_and_the_login() {
        let cases = [
            ("redis://host", "host:6379", None, None),
            ("valkey://host:7000/3", "host:7000", None, None),
            (
                "rediss://ann:p%40%2F@[::1]/",
                "[::1]:6379 (TLS)",
                Some("ann"),
                Some("p@/"),
            ),
            (
                "redis://:secret@host?protocol=3",
                "host:6379 (RESP3)",
                None,
                Some("secret"),
            ),
            ("redis://secret@host", "host:6379", None, Some("secret")),
            ("nats://host", "host:4222", None, None),
            ("unix:///run/a%20b.sock?db=1", "/run/a b.sock", None, None),
        ];
        for (url, shown, user, password) in cases {
            let endpoint = read(url).unwrap();
            assert_eq!(endpoint.to_string(), shown, "{url}");
            assert_eq!(endpoint.user.as_deref(), user, "{url}");
            assert_eq!(endpoint.password.as_deref(), password, "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        let cases = [
            "secret",
            "secret:6379",
            "http://:secret@host",
            "redis://:secret@host:99999",
            "redis://ann:12/secret@host",
            "redis://ann:12#secret@host",
            "redis://host?password=secret",
            "redis://",
            "unix://secret/socket",
        ];
        for url in cases {
            let error = read(url).unwrap_err().to_string();
            assert!(!error.contains("secret"), "{url}: {error}");
        }
    }
}
