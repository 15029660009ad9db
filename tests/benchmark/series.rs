//! Sweeps over rates, and several servers in one run.

use serde_json::Value;

use crate::common::Server;
use crate::mock::{Fault, start};
use crate::{assert_refused, benchmark, command, report, report_of};

fn urls(ports: &[u16]) -> String {
    ports
        .iter()
        .map(|port| format!("-u redis://127.0.0.1:{port} "))
        .collect()
}

fn column(reports: &Value, name: &str) -> Vec<Value> {
    reports
        .as_array()
        .unwrap()
        .iter()
        .map(|report| report[name].clone())
        .collect()
}

#[test]
fn a_list_of_rates_is_run_from_the_lowest() {
    let reports = report(start(Fault::None), "-c 2 --rate 400,100 --duration 0.1", 0);
    assert_eq!(column(&reports, "rate"), [100, 400]);
    assert_eq!(column(&reports, "deliveries"), [10, 40]);
}

#[test]
fn a_sweep_doubles_until_the_server_breaks() {
    // The server takes at most 100 a second, and on a busy machine fewer.
    let reports = report(
        start(Fault::Crawl),
        "-c 1 --sweep --rate 40 --duration 0.4",
        0,
    );
    let rates = column(&reports, "rate");
    assert_eq!(rates, [40, 80, 160][..rates.len().min(3)]);
    let mut kept_up = column(&reports, "kept_up");
    assert_eq!(kept_up.pop().unwrap(), false);
    assert!(kept_up.iter().all(|kept_up| kept_up == true), "{reports}");
}

#[test]
fn a_sweep_under_a_p99_limit_searches_between_the_rates_that_held_and_broke() {
    // Each publish takes 10 ms, so no rate has a p99 of 5 ms, and the search only goes down.
    let flags = "-c 1 --sweep --rate 640 -n 2 --p99 5";
    let reports = report(start(Fault::Crawl), flags, 0);
    assert_eq!(column(&reports, "rate"), [10, 20, 40, 80, 160, 320, 640]);
    assert_eq!(column(&reports, "within_p99"), [false; 7]);

    // With a generous limit it finds the most that the server takes, which is under 100 a second.
    let flags = "-c 1 --sweep --rate 160 --duration 0.25 --p99 5000";
    let text = String::from_utf8(benchmark(start(Fault::Crawl), flags).stdout).unwrap();
    let (_, found) = text.split_once(" carried ").expect(&text);
    let (rate, rest) = found.split_once(' ').unwrap();
    assert!(rate.parse::<u32>().unwrap() <= 120, "{text}");
    assert_eq!(rest, "a second with p99 under 5s\n");
}

#[test]
fn servers_take_turns_and_a_different_one_begins_each_round() {
    // Two addresses of one server, so that its monitor sees whose turn it is.
    let server = Server::start(&["--unixsocket", "socket"]);
    let mut monitor = server.connect();
    monitor.ok("MONITOR");
    let socket = server.path("socket").display().to_string();
    let reports = report_of(
        &format!("{} -u unix://{socket} -c 1 -n 1", urls(&[server.port])),
        0,
    );
    assert_eq!(column(&reports, "rounds"), [3, 3]);
    assert_eq!(column(&reports, "deliveries"), [3, 3]);

    let lines = std::iter::repeat_with(|| monitor.read().text().to_owned());
    let publishes = lines.filter(|line| line.contains("\"PUBLISH\"")).take(6);
    let by_socket = Vec::from_iter(publishes.map(|line| line.contains("unix:")));
    assert_eq!(by_socket, [false, true, true, false, false, true]);
}

#[test]
fn a_server_that_fails_does_not_cost_the_others_their_results() {
    let servers = urls(&[start(Fault::Refuse(15)), start(Fault::None)]);
    let reports = report_of(&format!("{servers} -c 1 -n 10"), 1);
    assert_eq!(column(&reports, "ending"), ["failed", "finished"]);
    assert_eq!(column(&reports, "publishes"), [15, 30]);
}

#[test]
fn flags_that_go_with_each_server_must_be_as_many() {
    let servers = urls(&[start(Fault::None), start(Fault::None)]);
    let port = start(Fault::None);
    let cases = [
        (
            format!("--pid {}", std::process::id()),
            "one process for each",
        ),
        (
            format!("--subscriber-url redis://127.0.0.1:{port}"),
            "once for each",
        ),
        (format!("--subscriber-port {port}"), "once for each"),
    ];
    for (flags, reason) in cases {
        assert_refused(&format!("{servers} {flags}"), reason);
    }
}

#[test]
fn one_table_and_one_plot_show_every_server() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("latency.svg");
    let ports = [start(Fault::None), start(Fault::Crawl)];
    let stdout = |flags: &str| {
        let flags = format!(
            "{} -c 1 --rounds 1 -n 20 --plot {} {flags}",
            urls(&ports),
            plot.display()
        );
        String::from_utf8(command(&flags).output().unwrap().stdout).unwrap()
    };
    for (flags, axis, rows) in [
        ("", "percentile", 2),
        ("--rate 500,1000", "thick line p99", 4),
    ] {
        let text = stdout(flags);
        let svg = std::fs::read_to_string(&plot).unwrap();
        assert!(svg.contains(axis), "{svg}");
        for shown in [&text, &svg] {
            assert!(shown.contains("publishers 1 x 1"), "{shown}");
            assert!(
                ports
                    .iter()
                    .all(|port| shown.contains(&format!("127.0.0.1:{port}"))),
                "{shown}"
            );
        }
        let broke = format!(":{} broke at the first rate, 500 a second", ports[1]);
        assert_eq!(text.contains(&broke), rows == 4, "{text}");
        assert_eq!(stdout(&format!("{flags} --csv")).lines().count(), 1 + rows);
    }
}
