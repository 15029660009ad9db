//! The other tests again, with the size settings at their smallest and their largest.

use crate::common::extremes::Suite;

const SUITE: Suite = Suite {
    need_the_defaults: &[
        "documents::the_operators_questions",
        "limits::a_stalled_monitor",
        "memory::",
        "protocol::a_protocol_error_follows",
        "released::a_rewritten_config",
    ],
    may_wait: &[
        "clients::client_reply_silences",
        "history",
        "limits::a_32_mib_pipeline",
        "memory::the_count_for_subscriptions",
    ],
    sample: &["multi::", "tls::a_shutdown", "tls::large"],
};

#[test]
fn a_sample_of_the_tests_survives_all_sizes_at_their_ends() {
    SUITE.run_sample();
}

#[test]
#[ignore = "it takes minutes: make extremes"]
fn every_test_survives_every_extreme() {
    SUITE.run_all();
}
