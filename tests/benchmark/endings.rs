//! A run that is cut short still reports what it has measured.

use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::{Server, eventually};
use crate::mock::{Fault, Mock, listen, start};
use crate::{benchmark, command};

#[track_caller]
fn cut_short(port: u16, flags: &str, reason: &str) -> Value {
    let output = benchmark(port, &format!("-c 1 --json {flags}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains(reason), "{flags}: {errors}");
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert_eq!(output.status.code(), Some(1), "{errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn trouble_in_the_middle_of_a_run_keeps_the_results_so_far() {
    let cases = [
        (
            Fault::Refuse(3),
            "publisher 0: the server refused: NOPERM",
            "failed",
        ),
        (
            Fault::CutSubscribers(3),
            "subscriber 0: the server closed the connection",
            "failed",
        ),
        (Fault::Stall(3), "the server stalled", "overloaded"),
    ];
    for (fault, reason, ending) in cases {
        let report = cut_short(start(fault), "-n 10 --window 1 --timeout 2", reason);
        assert_eq!(report["ending"], ending, "{fault:?}");
        let counts = ["publishes", "deliveries", "in_flight", "lost"].map(|name| &report[name]);
        assert_eq!(counts, [3, 2, 1, 0], "{fault:?}");
    }
}

#[test]
fn a_rate_that_is_far_too_high_ends_with_its_latencies() {
    let flags = "--rate 100000 --duration 60 --timeout 2";
    let report = cut_short(start(Fault::Crawl), flags, "the rate is too high");
    assert_eq!(report["ending"], "overloaded");
    assert_eq!(report["kept_up"], false);
    assert!(report["latency_max_us"].as_f64().unwrap() > 1e6, "{report}");
}

#[test]
fn a_subscriber_that_aecast_cuts_fails_the_run() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 64kb 0 0"]);
    cut_short(server.port, "-n 10 -d 100000", "subscriber 0: ");
}

#[test]
fn a_signal_ends_with_the_results_so_far_and_loses_nothing() {
    let cases = [
        ("INT", 130, Fault::None, "", "cut short   interrupted"),
        (
            "TERM",
            143,
            Fault::Stall(5),
            "",
            "interrupted, with 1 deliveries on their way",
        ),
        ("INT", 130, Fault::None, "--sweep", "  interrupted"),
    ];
    for (signal, status, fault, flags, expected) in cases {
        let mock = Mock::new(fault);
        let port = listen(&mock);
        let mut command = command(&format!(
            "-p {port} -c 1 --rate 100 --duration 60 --timeout 60 {flags}"
        ));
        let running = command.stdout(Stdio::piped()).spawn().unwrap();
        eventually("it publishes", || mock.lock().unwrap().published >= 5);
        let kill = format!("kill -{signal} {}", running.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );

        let output = running.wait_with_output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(status), "{text}");
        assert!(text.contains(expected) && text.contains("p99"), "{text}");
    }
}
