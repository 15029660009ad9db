//! The value of every setting, and its default (Redis: the configured part of `redisServer`).

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use log::LevelFilter;

use super::error::Origin;
use super::history::{HistoryRules, HistoryStore};
use super::presentation::{Announce, PresentAs};
use super::upstream::UpstreamConfig;
use super::values::{
    Access, BindAddress, ClientMemory, MIB, OutputLimits, Supervised, SyslogConfig, TlsConfig,
};

/// Every setting. A field has the name of its directive, which `table.rs` explains.
#[derive(Clone)]
pub struct Config {
    pub port: u16,
    pub bind: Vec<BindAddress>,
    /// `bind` as it was spelled, for CONFIG GET.
    pub bind_text: String,
    pub unixsocket: Option<PathBuf>,
    pub unixsocketperm: u32,
    pub reuse_port: bool,
    pub tcp_backlog: u32,
    pub tcp_keepalive: u32,
    pub timeout: u32,
    pub protected_mode: bool,
    pub maxclients: usize,
    pub databases: u32,

    pub tls: TlsConfig,
    pub tls_handshake_timeout: u32,

    pub present_as: PresentAs,
    pub present_as_master: String,
    pub announce: Announce,

    pub requirepass: Vec<u8>,
    pub aclfile: Option<PathBuf>,
    pub acl_pubsub_default_allchannels: bool,
    pub acllog_max_len: usize,
    /// The `user` lines: a name, then rules. No name comes twice.
    pub users: Vec<Directive>,
    /// The `rename-command` lines: the old name, then the new one.
    pub renames: Vec<Directive>,
    pub enable_debug_command: Access,
    pub enable_protected_configs: Access,

    /// `None` is `auto`. Some of the limits below are [derived](super::memory) from it.
    pub memory_limit: Option<usize>,
    pub output_limits: OutputLimits,
    pub client_query_buffer_limit: usize,
    pub client_reply_backlog: usize,
    pub proto_max_bulk_len: usize,
    pub maxmemory: usize,
    pub maxmemory_clients: ClientMemory,
    /// What subscriptions may take, unless `maxmemory` is set. It is no setting; 0 is no limit.
    pub subscription_memory: usize,

    pub pattern_index: bool,
    pub busy_poll_us: u32,
    pub write_interval_ms: u32,
    pub notify_pubsub_events: bool,
    pub history: HistoryRules,
    pub history_memory: usize,
    pub history_file: Option<PathBuf>,
    pub history_store: HistoryStore,
    pub queue_groups: bool,
    pub upstream: UpstreamConfig,

    pub metrics_port: u16,
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub latency_tracking: bool,
    pub latency_tracking_info_percentiles: Vec<f64>,
    pub latency_monitor_threshold: u64,

    pub shutdown_timeout: u32,
    pub shutdown_stall_timeout: u32,
    /// All the options of `shutdown-on-sigterm`, for CONFIG GET. Only `now` has an effect.
    pub shutdown_on_sigterm: String,
    pub shutdown_on_sigterm_now: bool,
    pub shutdown_on_sigint: String,
    pub shutdown_on_sigint_now: bool,

    pub loglevel: LevelFilter,
    pub logfile: Option<PathBuf>,
    pub syslog: SyslogConfig,
    pub pidfile: Option<PathBuf>,
    pub daemonize: bool,
    pub supervised: Supervised,
    pub dir: PathBuf,

    /// The absolute path of the configuration file.
    pub file: Option<PathBuf>,
    /// Where the server was started, which is where the file's relative paths begin.
    pub start_dir: PathBuf,
    /// What `memory-limit auto` stands for here; 0 if that is not known.
    pub available_memory: usize,
    /// The settings that would be derived from `memory-limit`, had the user not set them.
    pub given_bounds: BTreeSet<&'static str>,
    /// The values given to settings that have no effect.
    pub inert: BTreeMap<&'static str, Vec<u8>>,
    /// The modules of Redis's own that `loadmodule` lines name.
    pub skipped_modules: Vec<&'static str>,
}

/// A line whose words another module gives a meaning to.
#[derive(Clone)]
pub struct Directive {
    /// The words after the directive's name.
    pub words: Vec<Vec<u8>>,
    pub origin: Origin,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 6379,
            bind: vec![BindAddress::parse("*"), BindAddress::parse("-::*")],
            bind_text: "* -::*".into(),
            unixsocket: None,
            unixsocketperm: 0,
            reuse_port: false,
            tcp_backlog: 511,
            tcp_keepalive: 300,
            timeout: 0,
            // The container image is built with it off, as Redis's is: to a container, every
            // client seems to be on another machine.
            protected_mode: option_env!("AECAST_DEFAULT_PROTECTED_MODE") != Some("no"),
            maxclients: 10_000,
            databases: 16,
            tls: TlsConfig::default(),
            tls_handshake_timeout: 10,
            present_as: PresentAs::Standalone,
            present_as_master: "mymaster".into(),
            announce: Announce::default(),
            requirepass: Vec::new(),
            aclfile: None,
            acl_pubsub_default_allchannels: false,
            acllog_max_len: 128,
            users: Vec::new(),
            renames: Vec::new(),
            enable_debug_command: Access::No,
            enable_protected_configs: Access::No,
            memory_limit: None,
            output_limits: OutputLimits::default(),
            client_query_buffer_limit: 1024 * MIB,
            client_reply_backlog: 128 * MIB,
            proto_max_bulk_len: 512 * MIB,
            maxmemory: 0,
            maxmemory_clients: ClientMemory::Bytes(0),
            subscription_memory: 0,
            pattern_index: true,
            busy_poll_us: 0,
            write_interval_ms: 0,
            notify_pubsub_events: false,
            history: HistoryRules::default(),
            history_memory: 64 * MIB,
            history_file: None,
            history_store: HistoryStore::Memory,
            queue_groups: false,
            upstream: UpstreamConfig::default(),
            metrics_port: 0,
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            latency_tracking: true,
            latency_tracking_info_percentiles: vec![50.0, 99.0, 99.9],
            latency_monitor_threshold: 0,
            shutdown_timeout: 10,
            shutdown_stall_timeout: 2,
            shutdown_on_sigterm: "default".into(),
            shutdown_on_sigterm_now: false,
            shutdown_on_sigint: "default".into(),
            shutdown_on_sigint_now: false,
            loglevel: LevelFilter::Info,
            logfile: None,
            syslog: SyslogConfig::default(),
            pidfile: None,
            daemonize: false,
            supervised: Supervised::No,
            dir: ".".into(),
            file: None,
            start_dir: ".".into(),
            available_memory: 0,
            given_bounds: BTreeSet::new(),
            inert: BTreeMap::new(),
            skipped_modules: Vec::new(),
        }
    }
}

impl Config {
    /// The plain port or, if that is off, the one for TLS.
    pub fn main_port(&self) -> u16 {
        if self.port > 0 {
            self.port
        } else {
            self.tls.port
        }
    }

    /// The names that were given but have no effect, in alphabetical order.
    pub fn ignored(&self) -> Vec<&str> {
        self.inert.keys().copied().collect()
    }
}
