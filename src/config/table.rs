//! The settings that have an effect (Redis: `static_configs`).
//!
//! To add one: give `Config` a field and a default in `fields.rs`, and add a row here.
//! A test then asks for its entries in `aecast.conf` and `docs/configuration.md`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use log::LevelFilter;
use nix::syslog::Facility;

use super::history::HistoryStore;
use super::presentation::{EndpointType, Host, PresentAs};
use super::setting::{Setting, Storage};
use super::syntax::{
    self, Ident, Integer, Mode, OneOf, Percentiles, Size, SizeOrPercent, Syntax, Text, YesNo,
};
use super::upstream::Loss;
use super::values::{Access, KIB, MIB, Supervised, TlsAuthClients};

/// The storage of a setting that is one field of the configuration, spelled in one [`Syntax`].
macro_rules! field {
    ($($field:ident).+, $syntax:expr) => {
        Storage::Field {
            get: |config| $syntax.show(&config.$($field).+),
            set: |config, text| $syntax.parse(text).map(|value| config.$($field).+ = value),
        }
    };
}

/// The storage of a setting whose parser gives two fields: its spelling and its meaning.
macro_rules! spelled {
    ($spelling:ident, $meaning:ident, $parse:path) => {
        Storage::Field {
            get: |config| config.$spelling.clone().into(),
            set: |config, text| $parse(text).map(|both| (config.$meaning, config.$spelling) = both),
        }
    };
}

const PORT: Integer = Integer(0, 65535);
const COUNT: Integer = Integer(0, i32::MAX as i64);
const POSITIVE: Integer = Integer(1, i32::MAX as i64);
const LONG_COUNT: Integer = Integer(0, i64::MAX);
const ANY_SIZE: Size = Size(0, usize::MAX);
const REQUEST_SIZE: Size = Size(MIB, isize::MAX as usize);
const ACCESS: OneOf<Access> = OneOf(&[
    ("no", Access::No),
    ("yes", Access::Yes),
    ("local", Access::Local),
]);

/// The table, under the headings of `--help`.
pub static SECTIONS: &[(&str, &[Setting])] = &[
    ("Network", NETWORK),
    ("TLS", TLS),
    ("Access", SECURITY),
    ("Limits", LIMITS),
    ("Pub/sub", PUBSUB),
    ("Upstream", UPSTREAM),
    ("Cluster and Sentinel clients", PRESENTATION),
    ("Statistics", STATISTICS),
    ("Process", PROCESS),
];

const NETWORK: &[Setting] = &[
    Setting::new(
        "port",
        field!(port, PORT),
        "TCP port; 0 turns plain TCP off",
    ),
    Setting::new(
        "bind",
        spelled!(bind_text, bind, syntax::bind),
        "Addresses to listen on; a leading - makes one optional",
    )
    .many_words(),
    Setting::new(
        "unixsocket",
        field!(unixsocket, Text),
        "Path of a Unix socket to listen on",
    )
    .immutable(),
    Setting::new(
        "unixsocketperm",
        field!(unixsocketperm, Mode),
        "The socket's permissions, in octal; 0 leaves them to the umask",
    )
    .immutable(),
    Setting::new(
        "reuse-port",
        field!(reuse_port, YesNo),
        "Whether other relays of the same upstream may listen on port and tls-port too",
    )
    .immutable(),
    Setting::new(
        "tcp-backlog",
        field!(tcp_backlog, COUNT),
        "Connections that may wait to be accepted",
    )
    .immutable(),
    Setting::new(
        "tcp-keepalive",
        field!(tcp_keepalive, COUNT),
        "Seconds of silence before the kernel probes a peer; 0 is never",
    ),
    Setting::new(
        "timeout",
        field!(timeout, COUNT),
        "Seconds before an idle client that is no subscriber is closed; 0 is never",
    ),
    Setting::new(
        "databases",
        field!(databases, POSITIVE),
        "How many numbers SELECT accepts",
    )
    .immutable(),
];

const TLS_AUTH_CLIENTS: OneOf<TlsAuthClients> = OneOf(&[
    ("no", TlsAuthClients::No),
    ("yes", TlsAuthClients::Yes),
    ("optional", TlsAuthClients::Optional),
]);

const COMMON_NAME: OneOf<bool> = OneOf(&[("CN", true), ("off", false)]);

const TLS: &[Setting] = &[
    Setting::new(
        "tls-port",
        field!(tls.port, PORT),
        "TLS port; 0 turns TLS off",
    ),
    Setting::new(
        "tls-cert-file",
        field!(tls.cert_file, Text),
        "The server's certificate chain",
    ),
    Setting::new(
        "tls-key-file",
        field!(tls.key_file, Text),
        "The server's private key",
    ),
    Setting::new(
        "tls-key-file-pass",
        field!(tls.key_file_pass, Text),
        "The key's passphrase, if it is encrypted",
    )
    .secret(),
    Setting::new(
        "tls-ca-cert-file",
        field!(tls.ca_cert_file, Text),
        "Authorities that sign clients' certificates",
    ),
    Setting::new(
        "tls-ca-cert-dir",
        field!(tls.ca_cert_dir, Text),
        "A directory of such authorities, under hashed names",
    ),
    Setting::new(
        "tls-auth-clients",
        field!(tls.auth_clients, TLS_AUTH_CLIENTS),
        "Whether clients need a certificate: yes, no or optional",
    ),
    Setting::new(
        "tls-auth-clients-user",
        field!(tls.auth_clients_user, COMMON_NAME),
        "With CN, a client is logged in as the user whom its certificate names",
    ),
    Setting::new(
        "tls-protocols",
        Storage::Field {
            get: |config| Text.show(&config.tls.protocols),
            set: |config, text| config.tls.set_protocols(text),
        },
        "The versions to speak; TLSv1.2 and TLSv1.3 if empty",
    ),
    Setting::new(
        "tls-ciphers",
        field!(tls.ciphers, Text),
        "An OpenSSL cipher list, for TLS 1.2 and older",
    ),
    Setting::new(
        "tls-ciphersuites",
        field!(tls.ciphersuites, Text),
        "The cipher suites of TLS 1.3",
    ),
    Setting::new(
        "tls-prefer-server-ciphers",
        field!(tls.prefer_server_ciphers, YesNo),
        "Choose a cipher suite by the server's order, not the client's",
    ),
    Setting::new(
        "tls-dh-params-file",
        field!(tls.dh_params_file, Text),
        "Parameters for the DHE cipher suites; OpenSSL's own if empty",
    ),
    Setting::new(
        "tls-session-caching",
        field!(tls.session_caching, YesNo),
        "Let clients resume their sessions",
    ),
    Setting::new(
        "tls-session-cache-size",
        field!(tls.session_cache_size, COUNT),
        "Sessions kept for clients that take no tickets; 0 is no limit",
    ),
    Setting::new(
        "tls-session-cache-timeout",
        field!(tls.session_cache_timeout, COUNT),
        "Seconds for which a session can be resumed",
    ),
    Setting::new(
        "tls-fast-records",
        field!(tls.fast_records, YesNo),
        "Encrypt TLS 1.3 by a faster path than OpenSSL's, after its handshake",
    ),
    Setting::new(
        "tls-handshake-timeout",
        field!(tls_handshake_timeout, POSITIVE),
        "Seconds that a handshake may take",
    ),
];

const ALL_CHANNELS: OneOf<bool> = OneOf(&[("allchannels", true), ("resetchannels", false)]);

const SECURITY: &[Setting] = &[
    Setting::new(
        "protected-mode",
        field!(protected_mode, YesNo),
        "Refuse other machines while the default user has no password",
    ),
    Setting::new(
        "requirepass",
        field!(requirepass, Text),
        "The default user's password",
    )
    .secret(),
    Setting::new(
        "aclfile",
        field!(aclfile, Text),
        "File of users, for ACL LOAD and ACL SAVE",
    )
    .immutable(),
    Setting::new(
        "acl-pubsub-default",
        field!(acl_pubsub_default_allchannels, ALL_CHANNELS),
        "A new user's channels: resetchannels (none) or allchannels",
    ),
    Setting::new(
        "acllog-max-len",
        field!(acllog_max_len, LONG_COUNT),
        "Entries kept in ACL LOG",
    ),
    Setting::new(
        "enable-debug-command",
        field!(enable_debug_command, ACCESS),
        "Who may run DEBUG: no, yes or local",
    )
    .immutable(),
    Setting::new(
        "enable-protected-configs",
        field!(enable_protected_configs, ACCESS),
        "Who may change protected settings: no, yes or local",
    )
    .immutable(),
];

const LIMITS: &[Setting] = &[
    Setting::new(
        "maxclients",
        field!(maxclients, Integer(1, u32::MAX as i64)),
        "Connections at one time",
    ),
    Setting::new(
        "memory-limit",
        field!(memory_limit, syntax::MemoryLimit),
        "Memory to stay within, from which the bounds that are not set follow: auto, a size or 0",
    ),
    Setting::new(
        "client-output-buffer-limit",
        Storage::Field {
            get: |config| config.output_limits.show(),
            set: |config, text| config.output_limits.merge(text),
        },
        "Unsent output that closes a client: class, hard size, soft size, seconds",
    )
    .many_words(),
    Setting::new(
        "client-reply-backlog",
        field!(client_reply_backlog, ANY_SIZE),
        "Unsent output at which a client's requests are left unread; 0 is never",
    )
    .derived(),
    Setting::new(
        "client-query-buffer-limit",
        field!(client_query_buffer_limit, REQUEST_SIZE),
        "Pending input that closes a client",
    )
    .derived(),
    Setting::new(
        "proto-max-bulk-len",
        field!(proto_max_bulk_len, REQUEST_SIZE),
        "Size of one argument, and so of one message",
    )
    .derived(),
    Setting::new(
        "maxmemory",
        field!(maxmemory, ANY_SIZE),
        "Memory use above which subscribing is refused; 0 is no limit",
    )
    .derived(),
    Setting::new(
        "maxmemory-clients",
        field!(maxmemory_clients, SizeOrPercent),
        "Memory for all clients, as a size or a percentage of maxmemory; 0 is no limit",
    )
    .derived(),
];

const PUBSUB: &[Setting] = &[
    Setting::new(
        "pattern-index",
        field!(pattern_index, YesNo),
        "Look patterns up in an index instead of trying each",
    ),
    Setting::new(
        "busy-poll-us",
        field!(busy_poll_us, Integer(0, 1_000_000)),
        "Microseconds to keep polling before sleeping, trading CPU for latency",
    ),
    Setting::new(
        "write-interval-ms",
        field!(write_interval_ms, Integer(0, 1000)),
        "Milliseconds between writes of messages to one subscriber, trading latency for CPU",
    ),
    Setting::new(
        "notify-pubsub-events",
        field!(notify_pubsub_events, YesNo),
        "Announce when a channel gains its first subscriber or loses its last",
    ),
    Setting::new(
        "history",
        Storage::Field {
            get: |config| config.history.show(),
            set: |config, text| config.history.replace(text),
        },
        "Keep messages for __last__ and __since__: a glob, a count and seconds; may be repeated",
    )
    .many_words(),
    Setting::new(
        "history-memory",
        field!(history_memory, ANY_SIZE),
        "Memory of all kept messages, past which the oldest go",
    )
    .derived(),
    Setting::new(
        "history-file",
        field!(history_file, Text),
        "File in which kept messages outlast a clean restart",
    )
    .immutable(),
    Setting::new(
        "history-store",
        field!(history_store, HISTORY_STORE),
        "Where a relay keeps messages: in its memory, or upstream, for all relays",
    )
    .immutable(),
    Setting::new(
        "queue-groups",
        field!(queue_groups, YesNo),
        "Let the subscribers of __group__:NAME:CHANNEL share a channel's messages",
    ),
];

const HISTORY_STORE: OneOf<HistoryStore> = OneOf(&[
    ("memory", HistoryStore::Memory),
    ("upstream", HistoryStore::Upstream),
]);
const LOSS: OneOf<Loss> = OneOf(&[("disconnect", Loss::Disconnect), ("keep", Loss::Keep)]);

const UPSTREAM: &[Setting] = &[
    Setting::new(
        "upstream",
        Storage::Field {
            get: |config| config.upstream.urls.clone(),
            set: |config, text| config.upstream.set_urls(text),
        },
        "Relay from these servers: redis[s]://[[user:]password@]host[:port] ...",
    )
    .many_words()
    .masked(|config| config.upstream.public_urls()),
    Setting::new(
        "upstream-passthrough",
        field!(upstream.passthrough, YesNo),
        "Whether commands that aecast lacks are sent to the upstream",
    )
    .immutable(),
    Setting::new(
        "upstream-loss",
        field!(upstream.loss, LOSS),
        "Subscribers who may have missed a message: disconnect or keep",
    ),
    Setting::new(
        "upstream-timeout",
        field!(upstream.timeout, POSITIVE),
        "Seconds without an answer after which a link is lost",
    ),
    Setting::new(
        "upstream-queue-limit",
        field!(upstream.queue_limit, Size(KIB, isize::MAX as usize)),
        "Unanswered requests on a link at which publishers are paused",
    ),
    Setting::new(
        "upstream-read-buffer-limit",
        field!(upstream.read_buffer_limit, Size(KIB, isize::MAX as usize)),
        "Messages read from the upstream that may wait to be fanned out",
    )
    .derived(),
    Setting::new(
        "ping-checks-upstream",
        field!(upstream.ping_checks, YesNo),
        "Whether PING fails while the link is down, for a load balancer",
    ),
    Setting::new(
        "upstream-max-patterns",
        field!(upstream.max_patterns, Integer(0, 10_000)),
        "Patterns held upstream, past which a few wider ones stand in; 0 is no limit",
    ),
    Setting::new(
        "upstream-sentinel-master",
        field!(upstream.sentinel_master, Text),
        "The master to follow, if the URLs are those of Sentinels",
    )
    .immutable(),
    Setting::new(
        "upstream-sentinel-user",
        field!(upstream.sentinel_credentials.user, Text),
        "The user at the Sentinels",
    ),
    Setting::new(
        "upstream-sentinel-pass",
        field!(upstream.sentinel_credentials.password, Text),
        "The Sentinels' password, if it is not the master's",
    )
    .masked(|_| Vec::new()),
    Setting::new(
        "upstream-tls-ca-cert-file",
        field!(upstream.ca_cert_file, Text),
        "Authorities that sign the upstream's certificate; the system's if empty",
    ),
    Setting::new(
        "upstream-tls-cert-file",
        field!(upstream.cert_file, Text),
        "The certificate chain to show the upstream",
    ),
    Setting::new(
        "upstream-tls-key-file",
        field!(upstream.key_file, Text),
        "Its private key",
    ),
    Setting::new(
        "upstream-tls-key-file-pass",
        field!(upstream.key_file_pass, Text),
        "That key's passphrase, if it is encrypted",
    )
    .secret(),
    Setting::new(
        "upstream-tls-server-name",
        field!(upstream.server_name, Text),
        "The only name to accept in the upstream's certificates",
    ),
];

const PRESENT_AS: OneOf<PresentAs> = OneOf(&[
    ("standalone", PresentAs::Standalone),
    ("cluster", PresentAs::Cluster),
    ("sentinel", PresentAs::Sentinel),
]);

const ENDPOINT_TYPE: OneOf<EndpointType> = OneOf(&[
    ("ip", EndpointType::Ip),
    ("hostname", EndpointType::Hostname),
    ("unknown-endpoint", EndpointType::Unknown),
]);

const PRESENTATION: &[Setting] = &[
    Setting::new(
        "present-as",
        field!(present_as, PRESENT_AS),
        "What clients are told that this is: standalone, cluster or sentinel",
    )
    .immutable(),
    Setting::new(
        "present-as-master",
        field!(present_as_master, Text),
        "The name that Sentinel clients ask for",
    ),
    Setting::new(
        "cluster-announce-ip",
        field!(announce.ip, Host),
        "The address to give clients, if not the one that they reached",
    ),
    Setting::new(
        "cluster-announce-port",
        field!(announce.port, PORT),
        "The port to give plain clients, if not the one that they reached",
    ),
    Setting::new(
        "cluster-announce-tls-port",
        field!(announce.tls_port, PORT),
        "The same for TLS clients",
    ),
    Setting::new(
        "cluster-announce-hostname",
        field!(announce.hostname, Host),
        "A host name to give beside the address",
    ),
    Setting::new(
        "cluster-preferred-endpoint-type",
        field!(announce.endpoint_type, ENDPOINT_TYPE),
        "What clients should connect to: ip, hostname or unknown-endpoint",
    ),
    Setting::new(
        "replica-announce-ip",
        field!(announce.replica_ip, Host),
        "The address or host name to give Sentinel clients, before those above",
    )
    .alias("slave-announce-ip"),
    Setting::new(
        "replica-announce-port",
        field!(announce.replica_port, PORT),
        "The port to give Sentinel clients, before those above",
    )
    .alias("slave-announce-port"),
];

const STATISTICS: &[Setting] = &[
    Setting::new(
        "metrics-port",
        field!(metrics_port, PORT),
        "HTTP port for /metrics, /healthz and /readyz; 0 turns it off",
    ),
    Setting::new(
        "slowlog-log-slower-than",
        field!(slowlog_log_slower_than, Integer(-1, i64::MAX)),
        "Microseconds from which a command enters SLOWLOG; -1 is never",
    )
    .alias("commandlog-execution-slower-than"),
    Setting::new(
        "slowlog-max-len",
        field!(slowlog_max_len, LONG_COUNT),
        "Entries kept in SLOWLOG",
    )
    .alias("commandlog-slow-execution-max-len"),
    Setting::new(
        "latency-tracking",
        field!(latency_tracking, YesNo),
        "Keep a latency histogram for each command",
    ),
    Setting::new(
        "latency-tracking-info-percentiles",
        field!(latency_tracking_info_percentiles, Percentiles),
        "Percentiles shown by INFO latencystats",
    )
    .many_words(),
    Setting::new(
        "latency-monitor-threshold",
        field!(latency_monitor_threshold, LONG_COUNT),
        "Milliseconds from which LATENCY LATEST records an event; 0 is never",
    ),
];

const LOG_LEVEL: OneOf<LevelFilter> = OneOf(&[
    ("debug", LevelFilter::Trace),
    ("verbose", LevelFilter::Debug),
    ("notice", LevelFilter::Info),
    ("warning", LevelFilter::Warn),
    ("nothing", LevelFilter::Off),
]);

const FACILITY: OneOf<Facility> = OneOf(&[
    ("user", Facility::LOG_USER),
    ("local0", Facility::LOG_LOCAL0),
    ("local1", Facility::LOG_LOCAL1),
    ("local2", Facility::LOG_LOCAL2),
    ("local3", Facility::LOG_LOCAL3),
    ("local4", Facility::LOG_LOCAL4),
    ("local5", Facility::LOG_LOCAL5),
    ("local6", Facility::LOG_LOCAL6),
    ("local7", Facility::LOG_LOCAL7),
    ("daemon", Facility::LOG_DAEMON),
]);

const SUPERVISED: OneOf<Supervised> = OneOf(&[
    ("systemd", Supervised::Systemd),
    ("auto", Supervised::Auto),
    ("no", Supervised::No),
]);

const PROCESS: &[Setting] = &[
    Setting::new(
        "dir",
        Storage::Field {
            get: |config| config.dir.as_os_str().as_bytes().into(),
            set: |config, text| {
                config.dir.push(OsStr::from_bytes(text));
                Ok(())
            },
        },
        "The working directory, where relative paths begin",
    )
    .protected(),
    Setting::new(
        "loglevel",
        field!(loglevel, LOG_LEVEL),
        "debug, verbose, notice, warning or nothing",
    ),
    Setting::new(
        "logfile",
        field!(logfile, Text),
        "File to log to; standard output if empty",
    )
    .immutable(),
    Setting::new(
        "syslog-enabled",
        field!(syslog.enabled, YesNo),
        "Send the log to the system's logger as well",
    ),
    Setting::new(
        "syslog-ident",
        field!(syslog.ident, Ident),
        "The name that its lines bear there",
    ),
    Setting::new(
        "syslog-facility",
        field!(syslog.facility, FACILITY),
        "Their facility: user, daemon, or local0 to local7",
    ),
    Setting::new(
        "pidfile",
        field!(pidfile, Text),
        "File that holds the process id",
    )
    .immutable(),
    Setting::new(
        "daemonize",
        field!(daemonize, YesNo),
        "Move to the background",
    )
    .immutable(),
    Setting::new(
        "supervised",
        field!(supervised, SUPERVISED),
        "Tell systemd when ready: systemd, auto or no",
    )
    .immutable(),
    Setting::new(
        "shutdown-timeout",
        field!(shutdown_timeout, COUNT),
        "Seconds that a shutdown waits for output to be sent",
    ),
    Setting::new(
        "shutdown-stall-timeout",
        field!(shutdown_stall_timeout, COUNT),
        "Seconds after which a shutdown gives up on a reader that takes nothing",
    ),
    Setting::new(
        "shutdown-on-sigterm",
        spelled!(
            shutdown_on_sigterm,
            shutdown_on_sigterm_now,
            syntax::shutdown_options
        ),
        "With now, SIGTERM does not wait for output",
    )
    .many_words(),
    Setting::new(
        "shutdown-on-sigint",
        spelled!(
            shutdown_on_sigint,
            shutdown_on_sigint_now,
            syntax::shutdown_options
        ),
        "With now, SIGINT does not wait for output",
    )
    .many_words(),
];
