//! The types of the settings that are more than a number, a flag or a path.

use std::ffi::CString;
use std::path::PathBuf;

use nix::syslog::Facility;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;
/// Under a lower `memory-limit`, one message could not have the megabyte that Redis always allows.
pub const LEAST_MEMORY_LIMIT: usize = 32 * MIB;
/// The connections that `metrics-port` may have at one time.
pub const MAX_HTTP_CONNECTIONS: usize = 64;

/// One word of `bind`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// An IP address or a host name.
    pub host: String,
    /// Whether the server may start although the machine lacks this address.
    pub optional: bool,
}

impl BindAddress {
    pub(super) fn parse(word: &str) -> Self {
        let host = match word.strip_prefix('-').unwrap_or(word) {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        };
        Self {
            host: host.into(),
            optional: word.starts_with('-'),
        }
    }
}

/// The `tls-*` settings from which a listener is built. It has no `Debug`, as it holds a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct TlsConfig {
    pub port: u16,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub key_file_pass: Vec<u8>,
    pub ca_cert_file: Option<PathBuf>,
    pub ca_cert_dir: Option<PathBuf>,
    pub auth_clients: TlsAuthClients,
    /// Whether a client is logged in as the user whom its certificate's common name names.
    pub auth_clients_user: bool,
    /// `tls-protocols` as it was spelled, for CONFIG GET. It gives `versions`.
    pub protocols: String,
    pub versions: Vec<TlsVersion>,
    pub ciphers: String,
    pub ciphersuites: String,
    pub prefer_server_ciphers: bool,
    pub dh_params_file: Option<PathBuf>,
    pub session_caching: bool,
    pub session_cache_size: u32,
    pub session_cache_timeout: u32,
    pub fast_records: bool,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self {
            port: 0,
            cert_file: None,
            key_file: None,
            key_file_pass: Vec::new(),
            ca_cert_file: None,
            ca_cert_dir: None,
            auth_clients: TlsAuthClients::Yes,
            auth_clients_user: false,
            protocols: String::new(),
            versions: TlsVersion::DEFAULTS.into(),
            ciphers: String::new(),
            ciphersuites: String::new(),
            prefer_server_ciphers: false,
            dh_params_file: None,
            session_caching: true,
            session_cache_size: 20 * 1024,
            session_cache_timeout: 300,
            fast_records: true,
        }
    }
}

/// One word of `tls-protocols`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    V1_0,
    V1_1,
    V1_2,
    V1_3,
}

impl TlsVersion {
    pub const DEFAULTS: [Self; 2] = [Self::V1_2, Self::V1_3];
}

/// Whether a TLS client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsAuthClients {
    Yes,
    No,
    Optional,
}

/// Which connections may do something dangerous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    No,
    Yes,
    /// Only those over loopback or the Unix socket.
    Local,
}

/// The service manager that is told when the server is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supervised {
    No,
    Systemd,
    Auto,
}

/// The `syslog-*` settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyslogConfig {
    pub enabled: bool,
    pub ident: CString,
    pub facility: Facility,
}

impl Default for SyslogConfig {
    /// Redis's defaults, so that a logger's rules for Redis go on working.
    fn default() -> Self {
        Self {
            enabled: false,
            ident: c"redis".into(),
            facility: Facility::LOG_LOCAL0,
        }
    }
}

/// `maxmemory-clients`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientMemory {
    Bytes(usize),
    /// Of `maxmemory`.
    Percent(u8),
}

/// How much unsent output one client may hold. A size of 0 means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: u64,
}

/// `client-output-buffer-limit`, by class of client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for OutputLimits {
    fn default() -> Self {
        Self {
            normal: OutputLimit::default(),
            replica: OutputLimit {
                hard: 256 * MIB,
                soft: 64 * MIB,
                soft_seconds: 60,
            },
            pubsub: OutputLimit {
                hard: 32 * MIB,
                soft: 8 * MIB,
                soft_seconds: 60,
            },
        }
    }
}
