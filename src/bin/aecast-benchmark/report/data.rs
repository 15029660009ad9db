//! Reports for programs: JSON and CSV, with the same fields.

use serde_json::{Map, Value, json};

use super::QUANTILES;
use crate::outcome::Outcome;
use crate::plan::{Plan, Server};
use crate::workload::Sharing;

type Fields = Vec<(&'static str, Value)>;

/// An object for each outcome, in an array unless the plan has only one.
pub fn json(plan: &Plan, outcomes: &[Outcome]) -> String {
    let object = |outcome: &Outcome| {
        let fields = fields(plan, outcome).into_iter();
        let mut object = Map::from_iter(fields.map(|(name, value)| (name.into(), value)));
        let by_pid = outcome.cpu.iter().map(|&cpu| outcome.us_per_publish(cpu));
        object.insert("cpu_us_per_publish_by_pid".into(), by_pid.collect());
        Value::Object(object)
    };
    match outcomes {
        [outcome] if plan.is_single() => format!("{:#}", object(outcome)),
        _ => format!("{:#}", Value::from_iter(outcomes.iter().map(object))),
    }
}

/// A header, and a row for each outcome. A figure that was not measured is left empty.
pub fn csv(plan: &Plan, outcomes: &[Outcome]) -> String {
    let cell = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) => format!("\"{}\"", text.replace('"', "\"\"")),
        value => value.to_string(),
    };
    let mut lines = Vec::new();
    for outcome in outcomes {
        let fields = fields(plan, outcome).into_iter();
        let (names, cells): (Vec<_>, Vec<_>) =
            fields.map(|(name, value)| (name, cell(value))).unzip();
        if lines.is_empty() {
            lines.push(names.join(","));
        }
        lines.push(cells.join(","));
    }
    lines.join("\n")
}

/// Scripts find CSV columns by position, so a new field goes at the end.
fn fields(plan: &Plan, outcome: &Outcome) -> Fields {
    let workload = &plan.workload;
    let pattern = workload
        .pattern
        .map(|kind| format!("{kind:?}").to_lowercase());
    let room_size = match workload.sharing {
        Sharing::Rooms { size } => Some(size),
        Sharing::Everyone | Sharing::Spread => None,
    };
    let mut fields = vec![
        ("publishers", json!(workload.publishers)),
        ("pipeline", json!(workload.pipeline)),
        ("subscribers", json!(workload.subscribers)),
        ("channels", json!(workload.channels)),
        ("spread", json!(workload.sharing == Sharing::Spread)),
        ("pattern", json!(pattern)),
        ("payload_bytes", json!(workload.payload_bytes)),
        ("seconds", json!(outcome.elapsed.as_secs_f64())),
        ("publishes", json!(outcome.publishes)),
        ("deliveries", json!(outcome.deliveries())),
        (
            "publishes_per_second",
            json!(outcome.per_second(outcome.publishes)),
        ),
        (
            "deliveries_per_second",
            json!(outcome.per_second(outcome.deliveries())),
        ),
        ("cpu_us_per_publish", json!(outcome.cpu_us_per_publish())),
    ];
    fields.extend(
        QUANTILES.map(|quantile| (quantile.field, json!(outcome.latency_us(quantile.share)))),
    );
    fields.extend([
        ("lost", json!(outcome.faults.lost)),
        ("repeated", json!(outcome.faults.repeated)),
        ("reordered", json!(outcome.faults.reordered)),
        ("damaged", json!(outcome.faults.damaged)),
        ("room_size", json!(room_size)),
        ("multi", json!(workload.multi)),
        ("shard", json!(workload.shard)),
        ("rate", json!(outcome.rate)),
        ("rounds", json!(outcome.rounds)),
        ("kept_up", json!(outcome.rate.map(|_| outcome.kept_up()))),
        ("ending", json!(outcome.ending.name())),
        ("in_flight", json!(outcome.in_flight)),
    ]);
    fields.extend(
        PUBLISHERS_SERVER
            .into_iter()
            .zip(describe(&outcome.target.publishers)),
    );
    fields.extend(
        SUBSCRIBERS_SERVER
            .into_iter()
            .zip(describe(&outcome.target.subscribers)),
    );
    let within_p99 = plan.p99_limit.map(|_| outcome.holds(plan));
    fields.push(("within_p99", json!(within_p99)));
    fields
}

const PUBLISHERS_SERVER: [&str; 5] = ["address", "tls", "protocol", "server", "server_version"];
const SUBSCRIBERS_SERVER: [&str; 5] = [
    "subscriber_address",
    "subscriber_tls",
    "subscriber_protocol",
    "subscriber_server",
    "subscriber_server_version",
];

fn describe(server: &Server) -> [Value; 5] {
    let identity = server.identity.as_ref();
    [
        json!(server.endpoint.address.to_string()),
        json!(server.endpoint.tls),
        json!(server.endpoint.protocol.name()),
        json!(identity.map(|identity| &identity.name)),
        json!(identity.map(|identity| &identity.version)),
    ]
}
