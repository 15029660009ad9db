//! The settings of Redis 8.8 and Valkey 9.1 for features that aecast lacks.
//!
//! Most concern stored data or internals. They are inert: checked, remembered and shown, so that
//! files and tools written for Redis work unchanged. One whose silent loss would widen access or
//! mislead is unsupported instead, and accepts only the value that turns its feature off.

use std::sync::LazyLock;

use super::setting::{Setting, Shape, Storage};

/// Every inert or unsupported setting.
pub fn settings() -> impl Iterator<Item = &'static Setting> {
    static LISTED: LazyLock<Vec<Setting>> = LazyLock::new(|| {
        let hidden = rows(HIDDEN, Shape::Text).map(|row| Setting {
            hidden: true,
            ..row
        });
        (rows(SWITCHES, Shape::Switch))
            .chain(rows(NUMBERS, Shape::Number))
            .chain(rows(TEXTS, Shape::Text))
            .chain(hidden)
            .collect()
    });
    UNSUPPORTED.iter().chain(IRREGULAR).chain(LISTED.iter())
}

fn rows(list: &'static str, shape: Shape) -> impl Iterator<Item = Setting> {
    list.split_whitespace().map(move |entry| {
        let (names, default) = entry.split_once('=').expect("an entry has a default");
        match names.split_once('|') {
            Some((name, alias)) => inert(name, default, shape).alias(alias),
            None => inert(names, default, shape),
        }
    })
}

const fn inert(name: &'static str, default: &'static str, shape: Shape) -> Setting {
    Setting::new(name, Storage::Inert { default, shape }, "")
}

const fn unsupported(name: &'static str, off: &'static str, reason: &'static str) -> Setting {
    Setting::new(name, Storage::Unsupported { off, reason }, "")
}

const UNSUPPORTED: &[Setting] = &[
    unsupported(
        "replicaof",
        "",
        "aecast cannot be a replica, and would miss the master's messages",
    )
    .alias("slaveof")
    .many_words()
    .immutable(),
    unsupported(
        "cluster-enabled",
        "no",
        "aecast cannot join a cluster; present-as cluster serves cluster clients",
    )
    .immutable(),
    unsupported(
        "notify-keyspace-events",
        "",
        "aecast has no keys, so no event would ever come",
    ),
    unsupported("rdma-port", "0", "aecast cannot listen on RDMA"),
    unsupported(
        "socket-mark-id",
        "0",
        "aecast cannot mark sockets for firewall or routing rules",
    )
    .immutable(),
    unsupported(
        "unixsocketgroup",
        "",
        "aecast cannot change the socket's group; put it in a setgid directory of that group",
    )
    .immutable(),
    unsupported(
        "tls-auto-reload-interval",
        "0",
        "aecast does not watch certificates; reload them with CONFIG SET tls-cert-file",
    ),
    Setting {
        hidden: true,
        ..unsupported("gopher-enabled", "no", "aecast cannot serve Gopher")
    },
];

/// Inert settings that need more than a name and a one-word default.
const IRREGULAR: &[Setting] = &[
    inert("save", "3600 1 300 100 60 10000", Shape::SavePoints).many_words(),
    inert("dbfilename", "dump.rdb", Shape::Text).protected(),
    inert("oom-score-adj-values", "0 200 800", Shape::Text).many_words(),
    inert("cluster-slot-stats-enabled", "no", Shape::Text).many_words(),
    inert("rdma-bind", "", Shape::Text).many_words(),
    inert(
        "proc-title-template",
        "{title} {listen-addr} {server-mode}",
        Shape::Text,
    ),
    inert("masterauth", "", Shape::Text)
        .alias("primaryauth")
        .secret(),
    inert("masteruser", "", Shape::Text)
        .alias("primaryuser")
        .secret(),
    inert("tls-client-key-file-pass", "", Shape::Text).secret(),
    inert("hash-seed", "", Shape::Text).secret(),
];

/// Settings without effect that are `yes` or `no`, as `name=default` or `name|alias=default`.
const SWITCHES: &str = "
    activedefrag=no activerehashing=yes always-show-logo=no aof-load-truncated=yes
    aof-rewrite-incremental-fsync=yes aof-timestamp-enabled=no aof-use-rdb-preamble=yes
    appendonly=no cluster-allow-pubsubshard-when-down=yes cluster-allow-reads-when-down=no
    cluster-allow-replica-migration=yes cluster-replica-no-failover|cluster-slave-no-failover=no
    cluster-require-full-coverage=yes crash-log-enabled=yes crash-memcheck-enabled=yes
    disable-thp=yes dual-channel-replication-enabled=no dynamic-hz=yes
    extended-redis-compatibility=no hide-user-data-from-log=no import-mode=no
    jemalloc-bg-thread=yes key-memory-histograms=no lazyfree-lazy-eviction=no
    lazyfree-lazy-expire=no lazyfree-lazy-server-del=no lazyfree-lazy-user-del=no
    lazyfree-lazy-user-flush=no mptcp=no no-appendfsync-on-rewrite=no rdb-del-sync-files=no
    rdb-save-incremental-fsync=yes rdbchecksum=yes rdbcompression=yes repl-disable-tcp-nodelay=no
    repl-diskless-sync=yes repl-mptcp=no replica-announced=yes replica-ignore-disk-write-errors=no
    replica-ignore-maxmemory|slave-ignore-maxmemory=yes replica-lazy-flush|slave-lazy-flush=no
    replica-read-only|slave-read-only=yes replica-serve-stale-data|slave-serve-stale-data=yes
    set-proc-title=yes stop-writes-on-bgsave-error=yes tls-cluster=no
    tls-replication=no vset-force-single-threaded-execution=no";

/// Those that are integers or sizes.
const NUMBERS: &str = "
    active-defrag-cycle-max=25 active-defrag-cycle-min=1 active-defrag-cycle-us=500
    active-defrag-ignore-bytes=104857600 active-defrag-max-scan-fields=1000
    active-defrag-threshold-lower=10 active-defrag-threshold-upper=100 active-expire-effort=1
    aof-load-corrupt-tail-max-size=0 array-slice-size=4096 array-sparse-kmax=10
    array-sparse-kmin=5 auto-aof-rewrite-min-size=67108864 auto-aof-rewrite-percentage=100
    busy-reply-threshold|lua-time-limit=5000 cluster-announce-bus-port=0
    cluster-announce-client-port=0 cluster-announce-client-tls-port=0
    cluster-blacklist-ttl=60 cluster-compatibility-sample-ratio=0
    cluster-databases=1 cluster-link-sendbuf-limit=0 cluster-manual-failover-timeout=5000
    cluster-migration-barrier=1 cluster-node-timeout=15000 cluster-port=0
    cluster-replica-validity-factor|cluster-slave-validity-factor=10
    cluster-slot-migration-handoff-max-lag-bytes=1048576 cluster-slot-migration-log-max-len=1000
    cluster-slot-migration-write-pause-timeout=10000 commandlog-large-reply-max-len=128
    commandlog-large-request-max-len=128 commandlog-reply-larger-than=1048576
    commandlog-request-larger-than=1048576 hash-max-listpack-entries|hash-max-ziplist-entries=512
    hash-max-listpack-value|hash-max-ziplist-value=64 hll-sparse-max-bytes=3000 hz=10 io-threads=1
    lfu-decay-time=1 lfu-log-factor=10 list-compress-depth=0
    list-max-listpack-size|list-max-ziplist-size=-2 lookahead=16 max-new-connections-per-cycle=10
    max-new-tls-connections-per-cycle=1 maxmemory-eviction-tenacity=10 maxmemory-samples=5
    min-replicas-max-lag|min-slaves-max-lag=10 min-replicas-to-write|min-slaves-to-write=0
    prefetch-batch-max-size=16 rdma-completion-vector=-1 rdma-rx-size=1048576
    repl-backlog-size=1048576 repl-backlog-ttl=3600 repl-diskless-sync-delay=5
    repl-diskless-sync-max-replicas=0 repl-ping-replica-period|repl-ping-slave-period=10
    repl-timeout=60 replica-full-sync-buffer-limit=0
    replica-priority|slave-priority=100 set-max-intset-entries=512 set-max-listpack-entries=128
    set-max-listpack-value=64 slot-migration-max-failover-repl-bytes=0 slowlog-entry-max-argc=32
    slowlog-entry-max-string-len=128 stream-idmp-duration=100 stream-idmp-maxsize=100
    stream-node-max-bytes=4096 stream-node-max-entries=100 tracking-table-max-keys=1000000
    zset-max-listpack-entries|zset-max-ziplist-entries=128
    zset-max-listpack-value|zset-max-ziplist-value=64";

/// Those that are any one word.
const TEXTS: &str = "
    aof-rewrite-cpulist|aof_rewrite_cpulist= appenddirname=appendonlydir
    appendfilename=appendonly.aof appendfsync=everysec availability-zone=
    bgsave-cpulist|bgsave_cpulist= bind-source-addr= bio-cpulist|bio_cpulist=
    cluster-announce-client-ipv4= cluster-announce-client-ipv6=
    cluster-announce-human-nodename= cluster-config-file=nodes.conf
    cluster-config-save-behavior=sync enable-module-command=no
    ignore-warnings= locale-collate= log-format=legacy log-timestamp-format=legacy
    maxmemory-policy=noeviction oom-score-adj=no propagation-error-behavior=ignore
    rdb-version-check=strict repl-diskless-load=disabled
    sanitize-dump-payload=no server-cpulist|server_cpulist=
    tls-client-cert-file= tls-client-key-file=";

/// Those that Redis or Valkey accepts but does not list: internal or retired ones.
const HIDDEN: &str = "
    aof-disable-auto-gc=no aof-load-broken-max-size= aof-load-broken=
    cluster-message-gossip-perc=10 cluster-ping-interval=0
    cluster-slot-migration-max-archived-tasks=32
    cluster-slot-migration-sync-buffer-drain-timeout=60000 debug-context= enable-debug-assert=no
    events-per-io-thread= io-threads-always-active=no io-threads-do-reads= key-load-delay=0
    lazyexpire-nested-arbitrary-keys=yes list-max-ziplist-entries= list-max-ziplist-value=
    loading-process-events-interval-bytes=524288
    lua-enable-insecure-api|lua-enable-deprecated-api=no lua-replicate-commands=
    min-io-threads-avoid-copy-reply=7 min-string-size-avoid-copy-reply-threaded=65536
    min-string-size-avoid-copy-reply=16384 rdb-key-save-delay=0 repl-rdb-channel=yes
    use-exit-on-panic=no watchdog-period=0";
