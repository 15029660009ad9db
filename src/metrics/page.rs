//! The page for Prometheus. It is INFO in another format, so the two cannot disagree.

use std::collections::HashMap;

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::table::{METRICS, Reading, Row};
use crate::commands::default_info;
use crate::server::Server;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn render(server: &Server) -> String {
    let info = default_info(server);
    let fields = HashMap::from_iter(info.lines().filter_map(|line| line.split_once(':')));
    let families = Vec::from_iter(METRICS.iter().filter_map(|row| family(row, &fields)));
    let page = TextEncoder::new().encode_to_string(&families);
    page.expect("every family has a name and a sample")
}

/// `None` if INFO lacks the row's fields, as it lacks those of a relay on any other server.
fn family(row: &Row, fields: &HashMap<&str, &str>) -> Option<MetricFamily> {
    let number = |field: &str| fields.get(field)?.parse::<f64>().ok();
    let mut samples = Vec::new();
    match row.reading {
        Reading::Number(field) => samples.push(sample(number(field)?)),
        Reading::Microseconds(field) => samples.push(sample(number(field)? / 1e6)),
        Reading::Is { field, value } => {
            let is_so = *fields.get(field)? == value;
            samples.push(sample(is_so.into()));
        }
        Reading::Label { label, field } => samples.push(labelled(1.0, label, fields.get(field)?)),
        Reading::By { label, cases } => {
            for (case, field) in cases {
                samples.extend(number(field).map(|value| labelled(value, label, case)));
            }
            samples.first()?;
        }
    }
    let mut family = MetricFamily::default();
    family.set_name(format!("aecast_{}", row.name));
    family.set_help(row.help.into());
    family.set_field_type(if row.is_counter() {
        MetricType::COUNTER
    } else {
        MetricType::GAUGE
    });
    family.set_metric(samples);
    Some(family)
}

/// A sample that serves for either type. Its family says which is read.
fn sample(value: f64) -> Metric {
    let mut gauge = Gauge::default();
    gauge.set_value(value);
    let mut counter = Counter::default();
    counter.set_value(value);
    let mut sample = Metric::from_gauge(gauge);
    sample.set_counter(counter);
    sample
}

fn labelled(value: f64, label: &str, text: &str) -> Metric {
    let mut pair = LabelPair::default();
    pair.set_name(label.into());
    pair.set_value(text.into());
    let mut sample = sample(value);
    sample.set_label(vec![pair]);
    sample
}
