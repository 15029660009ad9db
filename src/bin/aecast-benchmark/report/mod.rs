//! Outcomes as text, JSON, CSV or a plot. Each form says what was measured.

pub mod data;
pub mod plot;
pub mod text;

use crate::plan::Plan;

struct Quantile {
    label: &'static str,
    field: &'static str,
    share: f64,
}

const QUANTILES: [Quantile; 4] = [
    Quantile {
        label: "p50",
        field: "latency_p50_us",
        share: 0.5,
    },
    Quantile {
        label: "p99",
        field: "latency_p99_us",
        share: 0.99,
    },
    Quantile {
        label: "p99.9",
        field: "latency_p999_us",
        share: 0.999,
    },
    Quantile {
        label: "max",
        field: "latency_max_us",
        share: 1.0,
    },
];

fn describe_rate(plan: &Plan) -> String {
    match plan.rates[..] {
        [Some(rate)] => format!("{rate} publishes a second"),
        [Some(first), _, ..] => format!("a sweep from {first} publishes a second"),
        _ => "as fast as the server answers".into(),
    }
}
