//! INFO (Redis: `genRedisInfoString`). Fields about keys and persistence are truly zero here, and
//! are kept where tools expect them.
//!
//! The text is made anew for each request. Most figures are counted as things happen, and a few
//! take a walk over the clients.

use std::fmt::{Display, Write};

use crate::acl::Categories;
use crate::client::{ClientId, Kind, Reason, Wait};
use crate::command_table::flag::{ANY_STATE, PUBLISHES};
use crate::config::PresentAs;
use crate::resp::Argv;
use crate::server::{Command, HZ, InfoSection, Outcome, REDIS_VERSION, Server};
use crate::time::{MICROSECOND, SECOND};

pub const COMMANDS: &[Command] = &[Command::new("info", -1, info_command)
    .flags(ANY_STATE)
    .category(Categories::DANGEROUS)
    .tips("nondeterministic_output request_policy:all_shards response_policy:special")
    .docs(
        "1.0.0",
        "[section...]",
        "Reports the server's state and counters.",
    )];

/// A title, whether the section is shown by default, and what writes it.
type Section = (&'static str, bool, fn(&Server, &mut Fields));

const SECTIONS: &[Section] = &[
    ("Server", true, server_section),
    ("Clients", true, clients_section),
    ("Memory", true, memory_section),
    ("Persistence", true, persistence_section),
    ("Stats", true, stats_section),
    ("Replication", true, replication_section),
    ("CPU", true, cpu_section),
    ("Modules", true, |_, _| {}),
    ("Commandstats", false, commandstats_section),
    ("Errorstats", true, errorstats_section),
    ("Latencystats", false, latencystats_section),
    ("Cluster", true, cluster_section),
    ("Keyspace", true, |_, _| {}),
];

/// The section of the server's extension follows this one.
const BEFORE_EXTENSION: &str = "Replication";

/// `INFO [section...]` (Redis: `infoCommand`).
///
/// Lines of `name:value` under headings. A section that is unknown is left out.
fn info_command(server: &mut Server, id: ClientId, argv: &Argv) -> Outcome {
    let asks = |word: &str| (1..argv.len()).any(|at| argv.is(at, word));
    let all = asks("all") || asks("everything");
    let defaults = argv.len() == 1 || asks("default");
    let is_shown = |title, by_default| all || (defaults && by_default) || asks(title);
    let text = info(server, is_shown);
    server.clients.reply(id).verbatim(text);
    Ok(())
}

/// The reply to a bare INFO.
pub fn default_info(server: &Server) -> String {
    info(server, |_, by_default| by_default)
}

/// `is_shown` is given a section's title, and whether it is shown by default.
fn info(server: &Server, is_shown: impl Fn(&'static str, bool) -> bool) -> String {
    let mut sections = Vec::new();
    for &(title, by_default, write) in SECTIONS {
        if is_shown(title, by_default) {
            let mut fields = Fields::under(title);
            write(server, &mut fields);
            sections.push(fields.0);
        }
        if title == BEFORE_EXTENSION {
            let added = extension_sections(server).into_iter();
            for section in added.filter(|section| is_shown(section.title, true)) {
                let mut fields = Fields::under(section.title);
                for (name, value) in section.fields {
                    fields.add(name, value);
                }
                sections.push(fields.0);
            }
        }
    }
    sections.join("\r\n")
}

/// What the server's extensions have to report.
fn extension_sections(server: &Server) -> Vec<InfoSection> {
    let mut sections = Vec::new();
    for hooks in server.extensions.hooks() {
        hooks.add_to_info(server, &mut sections);
    }
    sections
}

/// The text of one section.
struct Fields(String);

impl Fields {
    fn under(title: &str) -> Self {
        Self(format!("# {title}\r\n"))
    }

    /// A value may come from outside, and must not be able to begin a line of its own.
    fn add(&mut self, name: impl Display, value: impl Display) {
        _ = write!(
            self.0,
            "{name}:{}\r\n",
            value.to_string().replace(char::is_control, "?")
        );
    }

    /// For fields about what is not here, which tools fail without.
    fn add_zeros(&mut self, names: &str) {
        names.split_whitespace().for_each(|name| self.add(name, 0));
    }

    /// A size, and the same again for people.
    fn add_size(&mut self, name: &str, bytes: usize) {
        self.add(name, bytes);
        let human = match bytes.checked_ilog(1024).unwrap_or(0).min(5) {
            0 => format!("{bytes}B"),
            power => {
                let unit = char::from(b"KMGTP"[power as usize - 1]);
                format!("{:.2}{unit}", bytes as f64 / 1024_f64.powi(power as i32))
            }
        };
        self.add(format_args!("{name}_human"), human);
    }
}

/// What runs, and since when. Libraries choose their commands by `redis_version`, so that is the
/// release of Redis that we match, and our own has another field.
fn server_section(server: &Server, fields: &mut Fields) {
    let uptime = server.now() / SECOND;
    fields.add("redis_version", REDIS_VERSION);
    fields.add("server_name", "aecast");
    fields.add("aecast_version", env!("CARGO_PKG_VERSION"));
    fields.add("redis_mode", server.config.present_as.mode());
    fields.add(
        "os",
        format_args!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
    );
    fields.add("arch_bits", usize::BITS);
    fields.add("multiplexing_api", "mio");
    fields.add("process_id", std::process::id());
    fields.add("run_id", &server.run_id);
    fields.add("tcp_port", server.config.main_port());
    fields.add("server_time_usec", server.host.unix_time().as_micros());
    fields.add("uptime_in_seconds", uptime);
    fields.add("uptime_in_days", uptime / 86_400);
    fields.add("hz", HZ);
    fields.add("configured_hz", HZ);
    fields.add(
        "executable",
        std::env::current_exe().unwrap_or_default().display(),
    );
    fields.add(
        "config_file",
        server.config.file.clone().unwrap_or_default().display(),
    );
    fields.add("io_threads_active", 0);
}

/// Who is connected now. Redis gives the largest buffers of the last few seconds, and we those of
/// this moment.
fn clients_section(server: &Server, fields: &mut Fields) {
    let mut largest_input = 0;
    let mut largest_output = 0;
    let mut paused = 0;
    let mut subscribers = 0;
    let mut tracking = 0;
    let mut watching = 0;
    for (_, client) in server.clients.iter() {
        largest_input = largest_input.max(client.input_bytes());
        largest_output = largest_output.max(client.backlog());
        paused += usize::from(client.phase.waits_for() == Some(Wait::Unpause));
        subscribers += usize::from(client.is_subscribed());
        tracking += usize::from(client.tracking.is_some());
        watching += usize::from(client.watched_keys.is_some());
    }
    fields.add("connected_clients", server.clients.len());
    fields.add("maxclients", server.config.maxclients);
    fields.add("client_recent_max_input_buffer", largest_input);
    fields.add("client_recent_max_output_buffer", largest_output);
    fields.add("blocked_clients", paused);
    fields.add("pubsub_clients", subscribers);
    fields.add("tracking_clients", tracking);
    fields.add("watching_clients", watching);
    fields.add("cluster_connections", 0);
}

/// `used_memory` is what the allocator has handed out, and the RSS what the system has given to the
/// process. Their ratio shows memory that is freed and not yet returned.
fn memory_section(server: &Server, fields: &mut Fields) {
    let used = server.host.used_memory();
    let usage = server.host.usage();
    fields.add_size("used_memory", used);
    fields.add_size("used_memory_rss", usage.resident_bytes);
    fields.add_size("used_memory_peak", server.stats.peak_memory.max(used));
    fields.add_size("total_system_memory", usage.system_memory_bytes);
    fields.add_size("maxmemory", server.config.maxmemory);
    fields.add("maxmemory_policy", "noeviction");
    let ratio = usage.resident_bytes as f64 / used.max(1) as f64;
    fields.add("mem_fragmentation_ratio", format_args!("{ratio:.2}"));
    fields.add("mem_clients_normal", server.clients.memory());
    fields.add("mem_subscriptions", server.pubsub.memory());
    fields.add_size("memory_limit", server.config.memory_limit_bytes());
    for bound in server.config.bounds() {
        fields.add(format_args!("memory_bound_{}", bound.name), bound.bytes);
    }
    fields.add("mem_allocator", "libc");
    fields.add_zeros("used_memory_dataset used_memory_lua");
}

/// Nothing is ever saved or loaded. Some libraries wait for `loading:0` before their first command.
fn persistence_section(server: &Server, fields: &mut Fields) {
    fields.add_zeros("loading async_loading rdb_changes_since_last_save rdb_bgsave_in_progress");
    let started = server
        .host
        .unix_time()
        .as_secs()
        .saturating_sub(server.now() / SECOND);
    fields.add("rdb_last_save_time", started);
    fields.add("rdb_last_bgsave_status", "ok");
    fields.add_zeros("aof_enabled aof_rewrite_in_progress");
}

/// Our own fields, within the Stats section.
fn history_and_group_fields(server: &Server, fields: &mut Fields) {
    let history = &server.pubsub.history;
    let usage = history.usage();
    let counts = server.pubsub.view_counts();
    fields.add("history_channels", usage.channels);
    fields.add("history_messages", usage.messages);
    fields.add("history_memory", usage.memory);
    fields.add("history_memory_limit", server.config.history_memory);
    fields.add("history_subscriptions", counts.history_subscriptions);
    fields.add("history_subscriptions_catching_up", usage.catching_up);
    fields.add("history_messages_replayed", history.totals.replayed);
    fields.add("history_messages_missed", history.totals.missed);
    fields.add("history_messages_evicted", history.totals.evicted);
    fields.add("history_messages_unkept", history.totals.unkept);
    fields.add("queue_groups", counts.groups);
    fields.add("queue_group_members", counts.group_members);
}

/// Counts since the start or the last CONFIG RESETSTAT, and the sizes of the pub/sub tables.
fn stats_section(server: &Server, fields: &mut Fields) {
    let stats = &server.stats;
    let totals = &server.pubsub.totals;
    let [commands, input, output] = stats.rates();
    let cut = |reason| server.clients.evictions.count(reason);
    fields.add("total_connections_received", stats.connections_received);
    fields.add("total_commands_processed", stats.commands_processed);
    fields.add("instantaneous_ops_per_sec", commands.round());
    fields.add("total_net_input_bytes", stats.net_input_bytes);
    fields.add("total_net_output_bytes", stats.net_output_bytes);
    fields.add(
        "instantaneous_input_kbps",
        format_args!("{:.2}", input / 1024.0),
    );
    fields.add(
        "instantaneous_output_kbps",
        format_args!("{:.2}", output / 1024.0),
    );
    fields.add("rejected_connections", stats.rejected_connections);
    fields.add("tls_handshakes_failed", stats.tls_handshakes_failed);
    fields.add_zeros("expired_keys evicted_keys keyspace_hits keyspace_misses");
    fields.add("evicted_clients", cut(Reason::ClientsMemory));
    fields.add(
        "subscription_memory_disconnections",
        cut(Reason::Subscriptions),
    );
    fields.add("pubsub_channels", server.pubsub.channel_count());
    fields.add("pubsub_patterns", server.pubsub.topics(Kind::Pattern).len());
    fields.add(
        "pubsubshard_channels",
        server.pubsub.topics(Kind::Shard).len(),
    );
    fields.add("pubsub_messages_published", totals.published);
    fields.add("pubsub_messages_delivered", totals.delivered);
    fields.add("pubsub_messages_unheard", totals.unheard);
    fields.add("pubsub_bytes_published", totals.published_bytes);
    fields.add("pubsub_bytes_delivered", totals.delivered_bytes);
    fields.add("pubsub_publishes_refused", publishes_refused(server));
    fields.add("pubsub_subscriptions", server.pubsub.subscription_count());
    let subscribers = server
        .clients
        .iter()
        .filter(|(_, client)| client.is_subscribed());
    fields.add(
        "pubsub_backlog_bytes",
        subscribers.map(|(_, c)| c.backlog()).sum::<usize>(),
    );
    history_and_group_fields(server, fields);
    fields.add("total_error_replies", stats.error_replies);
    fields.add("total_reads_processed", stats.reads);
    fields.add("total_writes_processed", stats.writes);
    fields.add(
        "client_query_buffer_limit_disconnections",
        cut(Reason::QueryLimit),
    );
    let over_output_limit = cut(Reason::HardLimit) + cut(Reason::SoftLimit);
    fields.add(
        "client_output_buffer_limit_disconnections",
        over_output_limit,
    );
    fields.add(
        "client_output_hard_limit_disconnections",
        cut(Reason::HardLimit),
    );
    fields.add(
        "client_output_soft_limit_disconnections",
        cut(Reason::SoftLimit),
    );
    fields.add("eventloop_cycles", stats.turns);
    fields.add(
        "eventloop_longest_turn_usec",
        stats.longest_turn.get() / MICROSECOND,
    );
    fields.add("acl_access_denied_auth", stats.acl_denied_auth);
    fields.add("acl_access_denied_cmd", stats.acl_denied_command);
    fields.add("acl_access_denied_key", stats.acl_denied_key);
    fields.add("acl_access_denied_channel", stats.acl_denied_channel);
    fields.add("acl_access_denied_tls_cert", stats.acl_denied_tls_cert);
}

/// The publishes that got an error, whether from the dispatcher or from their handler.
fn publishes_refused(server: &Server) -> u64 {
    let mut refused = 0;
    for (number, stats) in server.stats.commands.iter().enumerate() {
        if server.commands[number].has(PUBLISHES) {
            refused += stats.rejected + stats.failed;
        }
    }
    refused
}

/// Always a master without replicas. Clients read `role` to learn whether they may write.
fn replication_section(server: &Server, fields: &mut Fields) {
    fields.add("role", "master");
    fields.add("connected_slaves", 0);
    fields.add("master_replid", &server.run_id);
    fields.add_zeros("master_repl_offset repl_backlog_active");
}

/// Seconds of processor time, in the kernel and outside it.
fn cpu_section(server: &Server, fields: &mut Fields) {
    let usage = server.host.usage();
    fields.add(
        "used_cpu_sys",
        format_args!("{:.6}", usage.system_cpu.as_secs_f64()),
    );
    fields.add(
        "used_cpu_user",
        format_args!("{:.6}", usage.user_cpu.as_secs_f64()),
    );
}

/// Libraries that work either way decide by this whether to ask for CLUSTER SLOTS.
fn cluster_section(server: &Server, fields: &mut Fields) {
    let is_cluster = server.config.present_as == PresentAs::Cluster;
    fields.add("cluster_enabled", u8::from(is_cluster));
}

/// A line for each command that has been sent. A call is rejected by the dispatcher, or fails in
/// its handler.
fn commandstats_section(server: &Server, fields: &mut Fields) {
    for (number, stats) in server.stats.commands.iter().enumerate() {
        let calls = stats.calls;
        let rejected = stats.rejected;
        let failed = stats.failed;
        if calls + rejected + failed > 0 {
            let usec = stats.time / MICROSECOND;
            let each = stats.time as f64 / (calls.max(1) * MICROSECOND) as f64;
            fields.add(
                format_args!("cmdstat_{}", server.commands[number].name),
                format_args!(
                    "calls={calls},usec={usec},usec_per_call={each:.2},\
                     rejected_calls={rejected},failed_calls={failed}"
                ),
            );
        }
    }
}

/// The error replies, by the code that each begins with.
fn errorstats_section(server: &Server, fields: &mut Fields) {
    for (code, count) in &server.stats.errors {
        fields.add(
            format_args!("errorstat_{code}"),
            format_args!("count={count}"),
        );
    }
}

/// Percentiles of each command's duration, in microseconds.
fn latencystats_section(server: &Server, fields: &mut Fields) {
    let percentiles = &server.config.latency_tracking_info_percentiles;
    for (number, stats) in server.stats.commands.iter().enumerate() {
        if let Some(histogram) = &stats.histogram
            && server.config.latency_tracking
            && !percentiles.is_empty()
        {
            let micros = |percentile| histogram.value_at_percentile(percentile) as f64 / 1000.0;
            let values = Vec::from_iter(
                percentiles
                    .iter()
                    .map(|&p| format!("p{p}={:.3}", micros(p))),
            );
            let name = server.commands[number].name;
            fields.add(
                format_args!("latency_percentiles_usec_{name}"),
                values.join(","),
            );
        }
    }
}
