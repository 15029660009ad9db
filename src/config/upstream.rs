//! The `upstream*` settings, which make the server a relay.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::syntax::{Parsed, words};
use super::values::MIB;

/// The client name of a relay's links begins with this.
pub const RELAY_NAME_PREFIX: &str = "aecast-relay-";

const DEFAULT_PORT: u16 = 6379;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.escape_debug();
        let port = self.port;
        if self.host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

/// What to log in with. An empty user is the default user.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

/// What becomes of subscribers when messages may have been missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Disconnect,
    Keep,
}

#[derive(Clone)]
pub struct UpstreamConfig {
    /// `upstream` as it was spelled, password and all. It gives the next three.
    pub(super) urls: Vec<u8>,
    /// Empty unless the server is a relay.
    pub seeds: Vec<Endpoint>,
    pub tls: bool,
    pub credentials: Credentials,

    pub sentinel_master: String,
    pub sentinel_credentials: Credentials,
    pub loss: Loss,
    pub timeout: u32,
    pub queue_limit: usize,
    pub read_buffer_limit: usize,
    pub max_patterns: usize,
    pub ping_checks: bool,
    pub passthrough: bool,
    pub ca_cert_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub key_file_pass: Vec<u8>,
    pub server_name: String,
}

impl Default for UpstreamConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            seeds: Vec::new(),
            tls: false,
            credentials: Credentials::default(),
            sentinel_master: String::new(),
            sentinel_credentials: Credentials::default(),
            loss: Loss::Disconnect,
            timeout: 5,
            queue_limit: MIB,
            read_buffer_limit: 256 * MIB,
            max_patterns: 16,
            ping_checks: false,
            passthrough: false,
            ca_cert_file: None,
            cert_file: None,
            key_file: None,
            key_file_pass: Vec::new(),
            server_name: String::new(),
        }
    }
}

impl UpstreamConfig {
    /// Whether clients get connections of their own to the upstream.
    pub fn passes_through(&self) -> bool {
        self.passthrough && !self.seeds.is_empty()
    }

    /// No reason for a refusal repeats any of the text: in a bad URL the password may be anywhere.
    pub(super) fn set_urls(&mut self, text: &[u8]) -> Parsed<()> {
        let urls = words(text).map(parse_url).collect::<Parsed<Vec<_>>>()?;
        self.tls = urls.iter().any(|url| url.tls);
        if urls.iter().any(|url| url.tls != self.tls) {
            return Err("the URLs must be all redis:// or all rediss://".into());
        }
        let mut logins = urls
            .iter()
            .map(|url| &url.login)
            .filter(|&it| *it != Credentials::default());
        self.credentials = logins.next().cloned().unwrap_or_default();
        if logins.any(|other| *other != self.credentials) {
            return Err("the URLs must not differ in user or password".into());
        }
        self.seeds = urls.into_iter().map(|url| url.endpoint).collect();
        self.urls = text.into();
        Ok(())
    }

    /// The URLs without the user and the password.
    pub(super) fn public_urls(&self) -> Vec<u8> {
        let scheme = if self.tls { "rediss" } else { "redis" };
        Vec::from_iter(self.seeds.iter().map(|seed| format!("{scheme}://{seed}")))
            .join(" ")
            .into()
    }
}

struct UpstreamUrl {
    tls: bool,
    login: Credentials,
    endpoint: Endpoint,
}

fn parse_url(word: &[u8]) -> Parsed<UpstreamUrl> {
    let refuse = |reason: &dyn fmt::Display| {
        format!("bad URL: {reason}; expected redis[s]://[[user:]password@]host[:port]")
    };
    let text = str::from_utf8(word).map_err(|_| refuse(&"it is not UTF-8"))?;
    let url = Url::parse(text).map_err(|error| refuse(&error))?;
    let tls = match url.scheme() {
        "redis" | "valkey" => false,
        "rediss" | "valkeys" => true,
        _ => {
            return Err(refuse(
                &"the scheme is not redis, rediss, valkey or valkeys",
            ));
        }
    };
    // A database number is let through, since channels are the same in all databases.
    let database = url.path().strip_prefix('/').unwrap_or(url.path());
    let is_number = database.bytes().all(|byte| byte.is_ascii_digit());
    if !is_number || url.query().is_some() || url.fragment().is_some() {
        return Err(refuse(
            &"something follows the address (in a password, percent-encode / ? #)",
        ));
    }
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    let host = match url.host() {
        None => return Err(refuse(&"it has no host")),
        Some(Host::Ipv6(address)) => address.to_string(),
        Some(Host::Domain(name)) if !name.bytes().all(in_name) => {
            return Err(refuse(
                &"the host is no name or address (put spaces between URLs)",
            ));
        }
        Some(host) => host.to_string(),
    };
    let port = Some(url.port().unwrap_or(DEFAULT_PORT)).filter(|&port| port != 0);
    let port = port.ok_or_else(|| refuse(&"invalid port number"))?;
    Ok(UpstreamUrl {
        tls,
        login: parse_login(text),
        endpoint: Endpoint { host, port },
    })
}

/// As in redis-cli, a lone word is a password. [`Url`] cannot tell `word@` from `word:@`.
fn parse_login(url: &str) -> Credentials {
    let authority = url.split_once("//").unwrap_or_default().1;
    let login = authority.rsplit_once('@').unwrap_or_default().0;
    let (user, password) = login.split_once(':').unwrap_or(("", login));
    Credentials {
        user: percent_decode_str(user).collect(),
        password: percent_decode_str(password).collect(),
    }
}
