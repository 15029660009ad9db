//! The histogram of publish-to-delivery times.

use hdrhistogram::Histogram;

const MAX_NS: u64 = 86_400 * 1_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

/// A batch is stamped at one moment and mostly read at one moment, so equal values come in runs, and a run is
/// recorded in one step.
pub struct Latencies {
    histogram: Histogram<u64>,
    run_ns: u64,
    run_length: u64,
}

impl Latencies {
    pub fn new() -> Self {
        let histogram =
            Histogram::new_with_max(MAX_NS, SIGNIFICANT_DIGITS).expect("the bounds are valid");
        Self {
            histogram,
            run_ns: 0,
            run_length: 0,
        }
    }

    pub fn record(&mut self, latency_ns: u64, deliveries: u64) {
        if latency_ns != self.run_ns {
            self.end_run();
            self.run_ns = latency_ns;
        }
        self.run_length += deliveries;
    }

    pub fn into_histogram(mut self) -> Histogram<u64> {
        self.end_run();
        self.histogram
    }

    fn end_run(&mut self) {
        if self.run_length > 0 {
            self.histogram
                .saturating_record_n(self.run_ns, std::mem::take(&mut self.run_length));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_count_in_full() {
        let mut latencies = Latencies::new();
        [(7, 2), (7, 1), (900, 1), (7, 1), (50, 2)]
            .into_iter()
            .for_each(|(ns, count)| latencies.record(ns, count));
        let histogram = latencies.into_histogram();
        let counts: Vec<_> = histogram
            .iter_recorded()
            .map(|v| (v.value_iterated_to(), v.count_at_value()))
            .collect();
        assert_eq!(counts, [(7, 4), (50, 2), (900, 1)]);
    }
}
