//! Spikes over `latency-monitor-threshold`, by the kind of event (Redis: `latency.c`).

use std::collections::{BTreeMap, VecDeque};

const SAMPLES_KEPT: usize = 160;

#[derive(Default)]
pub struct Series {
    /// Unix seconds and the worst milliseconds within that second, oldest first. Never empty.
    pub samples: VecDeque<(u64, u64)>,
    pub worst: u64,
}

#[derive(Default)]
pub struct LatencyMonitor {
    pub events: BTreeMap<&'static str, Series>,
}

impl LatencyMonitor {
    pub fn record(&mut self, event: &'static str, unix_seconds: u64, milliseconds: u64) {
        let series = self.events.entry(event).or_default();
        series.worst = series.worst.max(milliseconds);
        match series.samples.back_mut() {
            Some((second, worst)) if *second == unix_seconds => *worst = milliseconds.max(*worst),
            _ => series.samples.push_back((unix_seconds, milliseconds)),
        }
        if series.samples.len() > SAMPLES_KEPT {
            series.samples.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_keeps_its_worst_spike_and_old_seconds_go() {
        let mut monitor = LatencyMonitor::default();
        monitor.record("command", 0, 900);
        for second in 1..=200 {
            [5, 7, 6]
                .into_iter()
                .for_each(|spike| monitor.record("command", second, spike));
        }
        let series = &monitor.events["command"];
        assert_eq!(
            series.samples,
            (41..=200).map(|second| (second, 7)).collect::<Vec<_>>()
        );
        assert_eq!(series.worst, 900);
    }
}
