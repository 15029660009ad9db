//! The outcome of a run, as text, JSON or CSV.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};

use crate::verify::Faults;
use crate::workload::{Sharing, Workload};

const QUANTILES: [(&str, &str, f64); 4] = [
    ("p50", "latency_p50_us", 0.5),
    ("p99", "latency_p99_us", 0.99),
    ("p99.9", "latency_p999_us", 0.999),
    ("max", "latency_max_us", 1.0),
];

pub struct Report {
    pub workload: Workload,
    pub publishes: u64,
    pub elapsed: Duration,
    /// One value for each delivery.
    pub latency_ns: Histogram<u64>,
    /// What each process named with `--pid` used during the run.
    pub cpu: Vec<Duration>,
    pub faults: Faults,
}

impl Report {
    pub fn text(&self) -> String {
        let (publishes, deliveries) = (self.publishes, self.latency_ns.len());
        let mut lines = vec![
            format!("workload    {}", self.workload),
            format!("time        {:.2?}", self.elapsed),
            format!(
                "publishes   {publishes}, {:.0} a second",
                self.per_second(publishes)
            ),
            format!(
                "deliveries  {deliveries}, {:.0} a second",
                self.per_second(deliveries)
            ),
        ];
        if deliveries > 0 {
            let latency =
                |quantile| Duration::from_nanos(self.latency_ns.value_at_quantile(quantile));
            let latencies =
                QUANTILES.map(|(name, _, quantile)| format!("{name} {:.1?}", latency(quantile)));
            lines.push(format!("latency     {}", latencies.join(", ")));
        }
        for &cpu in &self.cpu {
            let (each, percent) = (
                self.us_per_publish(cpu),
                100.0 * cpu.div_duration_f64(self.elapsed),
            );
            lines.push(format!(
                "server CPU  {each:.3}µs per publish, {percent:.0}% of a core"
            ));
        }
        lines.push(format!("verified    {}", self.faults));
        lines.join("\n")
    }

    pub fn json(&self) -> String {
        let mut object: Map<_, _> = self
            .fields()
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        let by_pid = self
            .cpu
            .iter()
            .map(|&cpu| self.us_per_publish(cpu))
            .collect();
        object.insert("cpu_us_per_publish_by_pid".into(), by_pid);
        format!("{:#}", Value::Object(object))
    }

    /// A header and one row. A figure that was not measured is left empty.
    pub fn csv(&self) -> String {
        let cell = |value: Value| {
            if value.is_null() {
                String::new()
            } else {
                value.to_string()
            }
        };
        let (names, cells): (Vec<_>, Vec<_>) = self
            .fields()
            .into_iter()
            .map(|(name, v)| (name, cell(v)))
            .unzip();
        format!("{}\n{}", names.join(","), cells.join(","))
    }

    /// The latency that this share of deliveries stayed within, if there were any.
    pub fn latency_us(&self, quantile: f64) -> Option<f64> {
        (!self.latency_ns.is_empty())
            .then(|| self.latency_ns.value_at_quantile(quantile) as f64 / 1e3)
    }

    fn fields(&self) -> Vec<(&'static str, Value)> {
        let Self {
            workload, faults, ..
        } = self;
        let cpu = self
            .cpu
            .iter()
            .map(|&cpu| self.us_per_publish(cpu))
            .reduce(|sum, each| sum + each);
        let mut fields = vec![
            ("publishers", json!(workload.publishers)),
            ("pipeline", json!(workload.pipeline)),
            ("subscribers", json!(workload.subscribers)),
            ("channels", json!(workload.channels)),
            ("spread", json!(workload.sharing == Sharing::Spread)),
            (
                "pattern",
                json!(
                    workload
                        .pattern
                        .map(|kind| format!("{kind:?}").to_lowercase())
                ),
            ),
            ("payload_bytes", json!(workload.payload_bytes)),
            ("seconds", json!(self.elapsed.as_secs_f64())),
            ("publishes", json!(self.publishes)),
            ("deliveries", json!(self.latency_ns.len())),
            (
                "publishes_per_second",
                json!(self.per_second(self.publishes)),
            ),
            (
                "deliveries_per_second",
                json!(self.per_second(self.latency_ns.len())),
            ),
            ("cpu_us_per_publish", json!(cpu)),
        ];
        fields
            .extend(QUANTILES.map(|(_, name, quantile)| (name, json!(self.latency_us(quantile)))));
        fields.extend([
            ("lost", json!(faults.lost)),
            ("repeated", json!(faults.repeated)),
            ("reordered", json!(faults.reordered)),
            ("damaged", json!(faults.damaged)),
        ]);
        fields
    }

    fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    fn us_per_publish(&self, cpu: Duration) -> f64 {
        cpu.as_secs_f64() * 1e6 / self.publishes as f64
    }
}
