//! One run on one server: its loads, its verification and its report.

use serde_json::json;

use crate::common::Server;
use crate::mock::{Fault, Mock, PASSWORD, listen, start};
use crate::{assert_fails_with, benchmark, command, report};

#[test]
fn a_sound_server_passes_under_every_shape_of_load() {
    let cases = [
        ("-c 3 -P 7 -s 4", 400),
        ("-s 0", 0),
        ("-c 2 -s 3 --channels 12 -d 16", 300),
        ("-w channels --channels 30", 100),
        ("-w patterns-prefix --channels 11", 100),
        ("-c 1 -s 2 --channels 11 --pattern suffix", 200),
        ("-w patterns-inner --channels 101", 100),
        ("-c 1 -P 50 -d 300000", 100),
        ("-w round-trip", 100),
        ("-c 2 -s 9 --channels 4 --room-size 2", 200),
    ];
    for (flags, deliveries) in cases {
        let report = report(start(Fault::None), &format!("-n 100 {flags}"), 0);
        assert_eq!(
            [&report["publishes"], &report["deliveries"]],
            [100, deliveries],
            "{flags}"
        );
    }
}

#[test]
fn aecast_passes_and_counts_what_the_benchmark_counts() {
    let cases = [
        ("-n 20000 -c 8 -P 128", 20_000, 1),
        ("-n 1000 -c 4 -P 128 -s 100", 1000, 100),
        ("-n 500 -c 50 -s 2 --channels 7", 500, 2),
        ("-n 2000 -w channels --channels 1000", 2000, 1),
        ("-n 2000 -w patterns-prefix --channels 300", 2000, 1),
        ("-n 2000 -w patterns-inner --channels 300", 2000, 1),
        (
            "-n 2000 -c 2 -P 16 -s 3 --channels 300 --pattern suffix",
            2000,
            3,
        ),
        ("-n 20 -c 2 -P 2 -s 3 -d 1000000", 20, 3),
        ("-n 200 -w round-trip", 200, 1),
        ("-n 1000 -w multi", 1000, 1),
        ("-n 1000 -w multi --shard -3 -s 2", 1000, 2),
        ("-n 500 -P 16 --shard --channels 20 -s 2", 500, 2),
        ("-n 500 -P 16 -3 --channels 20 --pattern inner", 500, 1),
        ("-n 300 -w medium", 300, 4),
        ("-n 2000 -w rooms --channels 300 -s 20", 2000, 5),
    ];
    for (flags, publishes, audience) in cases {
        let server = Server::start(&["--user", "bench", "on", ">pw", "+@all", "&*"]);
        let report = report(server.port, &format!("{flags} --user bench -a pw"), 0);
        let expected = [publishes, publishes * audience];
        assert_eq!(
            [&report["publishes"], &report["deliveries"]],
            expected,
            "{flags}"
        );
        let totals = ["pubsub_messages_published", "pubsub_messages_delivered"];
        assert_eq!(
            totals.map(|name| server.connect().count(name)),
            expected,
            "{flags}"
        );
    }
}

#[test]
fn each_bad_delivery_is_counted_for_what_it_is() {
    let cases = [
        (Fault::Lose(5), [2, 0, 0, 0]),
        (Fault::Lose(20), [2, 0, 0, 0]),
        (Fault::Repeat(5), [0, 2, 0, 0]),
        (Fault::Repeat(20), [0, 2, 0, 0]),
        (Fault::SwapWithNext(5), [0, 0, 2, 0]),
        (Fault::SwapWithNext(19), [0, 0, 2, 0]),
        (Fault::Damage(5), [2, 0, 0, 2]),
    ];
    for (fault, expected) in cases {
        let report = report(start(fault), "-c 1 -P 4 -s 2 -n 20 --timeout 2", 3);
        assert_eq!(
            ["lost", "repeated", "reordered", "damaged"].map(|name| &report[name]),
            expected,
            "{fault:?}"
        );
    }
}

#[test]
fn publishing_stops_at_the_window_when_nothing_arrives() {
    let report = report(
        start(Fault::LoseAll),
        "-c 2 -P 4 --window 24 --timeout 2",
        3,
    );
    assert_eq!([&report["publishes"], &report["lost"]], [24, 24]);
}

#[test]
fn trouble_with_the_server_is_one_line() {
    let cases = [
        (Fault::WantPassword, "", "the server refused: NOAUTH"),
        (
            Fault::WantPassword,
            "-a wrong",
            "the server refused: WRONGPASS",
        ),
        (Fault::Silence, "--timeout 0.2", "the server stalled"),
        (
            Fault::None,
            "--pid 4194304",
            "cannot read the CPU time of process 4194304",
        ),
        (
            Fault::None,
            "--spread -s 2",
            "no more subscribers than channels",
        ),
        (Fault::None, "--room-size 2", "at least as many subscribers"),
        (
            Fault::None,
            "--shard --pattern inner",
            "patterns do not match shard",
        ),
        (
            Fault::None,
            "--protocol nats --multi",
            "NATS has no transactions",
        ),
        (Fault::None, "--insecure", "need --tls"),
        (Fault::None, "--sweep --rate 1,2", "takes one --rate"),
    ];
    for (fault, flags, expected) in cases {
        assert_fails_with(start(fault), &format!("-c 1 -n 10 {flags}"), expected);
    }
}

#[test]
fn the_manual_page_has_every_flag_of_the_help() {
    let print = |flag| {
        let output = command(flag).output().unwrap();
        assert!(output.status.success(), "{flag}");
        String::from_utf8(output.stdout).unwrap()
    };
    let help = print("--help");
    let page = print("--man-page").replace(r"\-", "-");
    let words = help.split(|letter: char| letter != '-' && !letter.is_alphanumeric());
    let flags = Vec::from_iter(words.filter(|word| word.starts_with("--")));
    assert!(flags.contains(&"--subscribers"), "{help}");
    for flag in flags {
        assert!(page.contains(flag), "the page lacks {flag}");
    }
}

#[test]
fn a_port_where_nothing_listens_is_named() {
    let unheard = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    unheard
        .bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let port = unheard.local_addr().unwrap().as_socket().unwrap().port();
    assert_fails_with(port, "", &format!("127.0.0.1:{port}: cannot connect"));
}

#[test]
fn the_right_password_gets_in() {
    assert_eq!(
        report(
            start(Fault::WantPassword),
            &format!("-n 10 -a {PASSWORD}"),
            0
        )["deliveries"],
        10
    );
}

#[test]
fn subscribers_can_use_another_port() {
    let (same, elsewhere) = (Mock::new(Fault::None), Mock::new(Fault::None));
    let flags = |mock| format!("-c 1 -n 10 --timeout 2 --subscriber-port {}", listen(mock));
    assert_eq!(report(listen(&same), &flags(&same), 0)["deliveries"], 10);
    assert_eq!(
        report(start(Fault::None), &flags(&elsewhere), 3)["lost"],
        10
    );
    assert_eq!(elsewhere.lock().unwrap().subscriptions.len(), 1);
}

#[test]
fn with_a_rate_a_pause_delays_every_message_that_fell_due_meanwhile() {
    // All 20 are due within 100 ms, and the server sleeps for 300 ms on the first.
    let report = report(start(Fault::Pause(1)), "-c 1 --rate 200 --duration 0.1", 0);
    assert_eq!(report["deliveries"], 20);
    assert!(
        report["latency_p50_us"].as_f64().unwrap() >= 200_000.0,
        "{report}"
    );
}

#[test]
fn cpu_time_is_reported_for_each_process() {
    let report = report(
        start(Fault::None),
        &format!("-n 500 --pid {}", std::process::id()),
        0,
    );
    assert!(
        report["cpu_us_per_publish"].as_f64().unwrap() > 0.0,
        "{report}"
    );
    assert_eq!(
        report["cpu_us_per_publish_by_pid"],
        json!([report["cpu_us_per_publish"]])
    );
}

#[test]
fn the_report_comes_as_text_csv_and_plot() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("latency.svg");
    let stdout =
        |flags: &str| String::from_utf8(benchmark(start(Fault::None), flags).stdout).unwrap();

    let text = stdout(&format!("-n 50 -s 2 --plot {}", plot.display()));
    assert!(
        text.starts_with("server      unnamed server at 127.0.0.1:")
            && text.contains("rate        as fast as")
            && text.contains("deliveries  100, ")
            && text.contains("0 lost"),
        "{text}"
    );
    let svg = std::fs::read_to_string(plot).unwrap();
    assert!(
        svg.starts_with("<svg") && svg.contains("99%") && svg.contains("<polyline"),
        "{svg}"
    );

    let csv = stdout("-n 50 -s 2 --csv");
    let (header, row) = csv.trim_end().split_once('\n').unwrap();
    let cell = |name| {
        header
            .split(',')
            .zip(row.split(','))
            .find(|&(column, _)| column == name)
            .map(|(_, cell)| cell)
    };
    assert_eq!(
        ["deliveries", "cpu_us_per_publish", "damaged"].map(cell),
        ["100", "", "0"].map(Some)
    );
}

#[test]
fn the_flags_choose_the_commands() {
    let server = Server::start(&[]);
    let report = report(server.port, "-c 1 -P 4 -n 10 --multi --shard -3", 0);
    assert_eq!(report["protocol"], "resp3");
    for (command, calls) in [
        ("spublish", 10),
        ("exec", 3),
        ("ssubscribe", 1),
        ("hello", 3),
    ] {
        let statistics = server.connect().call("INFO commandstats");
        let line = format!("cmdstat_{command}:calls={calls},");
        assert!(
            statistics.text().contains(&line),
            "{line} in {}",
            statistics.text()
        );
    }
}
