//! Every metric, and the field of INFO that it shows.
//!
//! To add one: give INFO the field, and add a row here. A test then asks for its line in
//! `docs/monitoring.md`. A help text is shown alone, so it must not lean on the row before it.
//! No row may show a name that a client chose: those are private and endless.

use Reading::{By, Is, Label, Microseconds, Number};

pub struct Row {
    /// Without `aecast_`.
    pub name: &'static str,
    pub reading: Reading,
    pub help: &'static str,
}

/// How a metric is read from INFO.
pub enum Reading {
    Number(&'static str),
    /// Shown in seconds.
    Microseconds(&'static str),
    /// 1 if the field has this value, and else 0.
    Is {
        field: &'static str,
        value: &'static str,
    },
    /// 1, with the field's text as a label.
    Label {
        label: &'static str,
        field: &'static str,
    },
    /// Several samples: each value of the label, and its field.
    By {
        label: &'static str,
        cases: &'static [(&'static str, &'static str)],
    },
}

impl Row {
    /// By Prometheus's convention, the name says so.
    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }
}

const fn row(name: &'static str, reading: Reading, help: &'static str) -> Row {
    Row {
        name,
        reading,
        help,
    }
}

#[rustfmt::skip]
pub const METRICS: &[Row] = &[
    row("messages_published_total", Number("pubsub_messages_published"),
        "Messages published. On a relay, those that came from the upstream."),
    row("messages_delivered_total", Number("pubsub_messages_delivered"),
        "Messages queued, once for each receiver."),
    row("messages_unheard_total", Number("pubsub_messages_unheard"),
        "Messages that had no receiver."),
    row("published_bytes_total", Number("pubsub_bytes_published"), "Payload bytes published."),
    row("delivered_bytes_total", Number("pubsub_bytes_delivered"),
        "Payload bytes queued, once for each receiver."),
    row("publishes_refused_total", Number("pubsub_publishes_refused"),
        "Publishes that were answered with an error."),
    row("channels", Number("pubsub_channels"), "Channels with a subscriber."),
    row("patterns", Number("pubsub_patterns"), "Distinct patterns with a subscriber."),
    row("shard_channels", Number("pubsubshard_channels"), "Shard channels with a subscriber."),
    row("subscriptions", Number("pubsub_subscriptions"), "Subscriptions of all kinds."),
    row("backlog_bytes", Number("pubsub_backlog_bytes"),
        "Output that subscribers have yet to take."),
    row("largest_backlog_bytes", Number("client_recent_max_output_buffer"),
        "The most output that one client has yet to take."),

    row("history_channels", Number("history_channels"), "Channels for which history keeps a message."),
    row("history_messages", Number("history_messages"), "Messages that history keeps."),
    row("history_memory_bytes", Number("history_memory"), "Memory of the messages that history keeps, bookkeeping included."),
    row("history_memory_limit_bytes", Number("history_memory_limit"),
        "The most memory that history may use (history-memory)."),
    row("history_subscriptions", Number("history_subscriptions"),
        "Subscriptions to __last__ and __since__ names."),
    row("history_subscriptions_catching_up", Number("history_subscriptions_catching_up"),
        "Subscriptions to history that are still owed kept messages."),
    row("history_messages_replayed_total", Number("history_messages_replayed"),
        "Messages from history queued, once for each reader."),
    row("history_messages_missed_total", Number("history_messages_missed"),
        "Messages that history dropped before a reader who was catching up reached them."),
    row("history_messages_unkept_total", Number("history_messages_unkept"),
        "Messages that reached the upstream past history-store upstream, and left a gap."),
    row("history_messages_evicted_total", Number("history_messages_evicted"),
        "Messages dropped or not kept because of history-memory."),
    row("queue_groups", Number("queue_groups"), "Queue groups, counted once for each channel."),
    row("queue_group_members", Number("queue_group_members"), "Subscriptions to queue groups."),

    row("clients", Number("connected_clients"), "Connected clients."),
    row("clients_limit", Number("maxclients"), "The most clients that may be connected (maxclients)."),
    row("subscribers", Number("pubsub_clients"), "Clients with a subscription."),
    row("clients_cut_total", By { label: "reason", cases: &[
        ("hard-limit", "client_output_hard_limit_disconnections"),
        ("soft-limit", "client_output_soft_limit_disconnections"),
        ("query-buffer-limit", "client_query_buffer_limit_disconnections"),
        ("maxmemory-clients", "evicted_clients"),
        ("subscription-memory", "subscription_memory_disconnections"),
    ] },
        "Clients closed for exceeding a buffer or memory limit."),
    row("connections_total", Number("total_connections_received"), "Connections accepted."),
    row("connections_refused_total", Number("rejected_connections"),
        "Connections refused, for maxclients or protected mode."),
    row("tls_handshakes_failed_total", Number("tls_handshakes_failed"),
        "Clients' TLS handshakes that failed."),
    row("logins_refused_total", Number("acl_access_denied_auth"), "Logins that failed."),
    row("acl_refusals_total", By { label: "reason", cases: &[
        ("command", "acl_access_denied_cmd"),
        ("key", "acl_access_denied_key"),
        ("channel", "acl_access_denied_channel"),
    ] },
        "Requests that a user's ACL rules forbade."),
    row("commands_total", Number("total_commands_processed"), "Commands run."),
    row("errors_total", Number("total_error_replies"), "Error replies sent to clients."),
    row("network_received_bytes_total", Number("total_net_input_bytes"),
        "Bytes read from clients."),
    row("network_sent_bytes_total", Number("total_net_output_bytes"), "Bytes written to clients."),

    row("build_info", Label { label: "version", field: "aecast_version" }, "The server's version, as a label. The value is always 1."),
    row("uptime_seconds", Number("uptime_in_seconds"), "Time since the server started."),
    row("turns_total", Number("eventloop_cycles"), "Turns of the event loop."),
    row("longest_turn_seconds", Microseconds("eventloop_longest_turn_usec"),
        "The event loop's longest turn in the last one to two minutes."),
    row("cpu_seconds_total", By { label: "mode", cases: &[
        ("user", "used_cpu_user"),
        ("system", "used_cpu_sys"),
    ] },
        "CPU time of the process."),
    row("memory_used_bytes", Number("used_memory"), "Memory that the server has allocated."),
    row("memory_resident_bytes", Number("used_memory_rss"), "Memory that the process holds."),
    row("memory_clients_bytes", Number("mem_clients_normal"),
        "Memory that counts against maxmemory-clients."),
    row("memory_subscriptions_bytes", Number("mem_subscriptions"),
        "Memory that subscriptions and their names take."),
    row("memory_bound_bytes", By { label: "bound", cases: &[
        ("total", "memory_limit"),
        ("clients", "memory_bound_clients"),
        ("subscriptions", "memory_bound_subscriptions"),
        ("argument", "memory_bound_argument"),
        ("input", "memory_bound_input"),
        ("replies", "memory_bound_replies"),
        ("history", "memory_bound_history"),
        ("tls", "memory_bound_tls"),
        ("upstream", "memory_bound_upstream"),
    ] },
        "The bounds on memory that are in force, set or derived from memory-limit. 0 is no bound."),
    row("memory_limit_bytes", Number("maxmemory"), "Memory use above which subscribing is refused (maxmemory), or 0 for no limit."),

    row("upstream_up", Is { field: "upstream_state", value: "up" },
        "1 while the relay's link to its upstream is up, and else 0."),
    row("upstream_shards", Number("upstream_shards"), "Masters in the upstream Cluster."),
    row("upstream_shards_up", Number("upstream_shards_up"), "Masters in the upstream Cluster to which the relay has a link."),
    row("upstream_other_masters", Number("upstream_other_masters"),
        "Listed upstreams that are masters beside the one that the relay uses."),
    row("upstream_subscriptions", Number("upstream_subscriptions"),
        "Subscriptions that the relay holds at its upstream."),
    row("upstream_subscriptions_pending", Number("upstream_subscriptions_pending"),
        "Subscriptions of the relay that its upstream has yet to confirm."),
    row("upstream_queue_bytes", Number("upstream_queue_bytes"),
        "Bytes of the relay's requests that its upstream has yet to answer."),
    row("upstream_queue_publishes", Number("upstream_queue_publishes"),
        "Publishes that the relay's upstream has yet to answer."),
    row("upstream_read_buffer_bytes", Number("upstream_read_buffer_bytes"),
        "Bytes read from the upstream that wait to be delivered to subscribers."),
    row("upstream_messages_forwarded_total", Number("upstream_messages_forwarded"),
        "Publishes that the relay has sent to its upstream."),
    row("upstream_messages_received_total", Number("upstream_messages_received"),
        "Messages that the relay has received from its upstream."),
    row("upstream_passthrough_connections", Number("upstream_passthrough_connections"),
        "Pass-through connections to the upstream, each serving one client."),
    row("upstream_clients_closed_total", Number("upstream_clients_closed"),
        "Clients that the relay has closed because its upstream did not answer their request."),
    row("upstream_losses_total", Number("upstream_losses"),
        "Links to the upstream, and shard subscriptions there, that the relay has lost."),
    row("upstream_reconnects_total", Number("upstream_reconnects"), "Links to the upstream that were made again after a loss."),
];

#[cfg(test)]
mod tests {
    use super::*;

    /// The socket tests hold a relay's page to the same list, which proves the fields' names.
    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../docs/monitoring.md");
        for row in METRICS {
            let is_listed = manual.contains(&format!("\n| `aecast_{}`", row.name));
            assert!(is_listed, "docs/monitoring.md lacks aecast_{}", row.name);
        }
    }
}
