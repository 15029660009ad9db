//! Runs `aecast-benchmark` against aecast, and against small servers that misbehave in one known
//! way each.

mod common;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use common::Server;
use serde_json::{Value, json};

const PASSWORD: &str = "sesame";
const PAUSE: Duration = Duration::from_millis(300);

/// What a mock does wrong. A number says to which publish, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Lose(u32),
    LoseAll,
    Repeat(u32),
    SwapWithNext(u32),
    Damage(u32),
    Pause(u32),
    Stall(u32),
    Refuse(u32),
    CutSubscribers(u32),
    WantPassword,
    Silence,
}

/// A broker that knows channels, and patterns as far as the benchmark uses them.
struct Mock {
    fault: Fault,
    subscriptions: Vec<(Vec<u8>, Arc<TcpStream>)>,
    published: u32,
    held_back: Vec<u8>,
}

impl Mock {
    fn new(fault: Fault) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            fault,
            subscriptions: Vec::new(),
            published: 0,
            held_back: Vec::new(),
        }))
    }

    fn execute(
        &mut self,
        argv: &[Vec<u8>],
        client: &Arc<TcpStream>,
        logged_in: &mut bool,
    ) -> io::Result<Vec<u8>> {
        Ok(match &argv[0][..] {
            _ if self.fault == Fault::Silence => Vec::new(),
            b"AUTH" if argv[1] == PASSWORD.as_bytes() => {
                *logged_in = true;
                b"+OK\r\n".into()
            }
            b"AUTH" => b"-WRONGPASS invalid password\r\n".into(),
            _ if self.fault == Fault::WantPassword && !*logged_in => {
                b"-NOAUTH Authentication required.\r\n".into()
            }
            b"PING" => b"+PONG\r\n".into(),
            b"PUBLISH" => self.publish(&argv[1], argv[2].clone())?.into(),
            subscribe => {
                self.subscriptions.push((argv[1].clone(), client.clone()));
                [
                    b"*3\r\n",
                    &bulks(&[&subscribe.to_ascii_lowercase(), &argv[1]])[..],
                    b":1\r\n",
                ]
                .concat()
            }
        })
    }

    fn publish(&mut self, channel: &[u8], mut payload: Vec<u8>) -> io::Result<&'static str> {
        self.published += 1;
        let mut payloads = vec![payload.clone()];
        match self.fault {
            Fault::LoseAll => payloads.clear(),
            Fault::Lose(n) if n == self.published => payloads.clear(),
            Fault::Repeat(n) if n == self.published => payloads.push(payload),
            Fault::SwapWithNext(n) if n == self.published => self.held_back = payloads.remove(0),
            Fault::SwapWithNext(n) if n + 1 == self.published => {
                payloads.push(self.held_back.clone())
            }
            Fault::Damage(n) if n == self.published => {
                payload.pop();
                payloads = vec![payload];
            }
            Fault::Pause(n) if n == self.published => thread::sleep(PAUSE),
            Fault::Stall(n) if n <= self.published => return Ok(""),
            Fault::Refuse(n) if n == self.published => {
                return Ok("-NOPERM No permissions to access a channel\r\n");
            }
            Fault::CutSubscribers(n) if n == self.published => {
                self.subscriptions
                    .drain(..)
                    .try_for_each(|(_, socket)| socket.shutdown(Shutdown::Both))?;
            }
            _ => {}
        }
        for payload in &payloads {
            for (name, socket) in &self.subscriptions {
                let mut socket = &**socket;
                let mut parts = name
                    .split(|&byte| byte == b'.')
                    .zip(channel.split(|&byte| byte == b'.'));
                if name == channel {
                    socket.write_all(
                        &[b"*3\r\n", &bulks(&[b"message", channel, payload])[..]].concat(),
                    )?;
                } else if parts.all(|(wanted, part)| wanted == b"*" || wanted == part) {
                    socket.write_all(
                        &[
                            b"*4\r\n",
                            &bulks(&[b"pmessage", name, channel, payload])[..],
                        ]
                        .concat(),
                    )?;
                }
            }
        }
        Ok(":1\r\n")
    }
}

fn bulks(strings: &[&[u8]]) -> Vec<u8> {
    strings
        .iter()
        .flat_map(|string| [format!("${}\r\n", string.len()).as_bytes(), string, b"\r\n"].concat())
        .collect()
}

fn read_length(reader: &mut impl BufRead) -> io::Result<usize> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    line.trim_start_matches(['*', '$'])
        .trim_end()
        .parse()
        .map_err(io::Error::other)
}

fn serve(mock: &Mutex<Mock>, client: &Arc<TcpStream>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut reader, mut writer, mut logged_in) = (BufReader::new(&**client), &**client, false);
    loop {
        let mut argv = vec![Vec::new(); read_length(&mut reader)?];
        for argument in &mut argv {
            argument.resize(read_length(&mut reader)?, 0);
            reader.read_exact(argument)?;
            reader.read_exact(&mut [0; 2])?;
        }
        let mut mock = mock.lock().unwrap();
        writer.write_all(&mock.execute(&argv, client, &mut logged_in)?)?;
    }
}

/// Serves a mock on a new port until the tests end.
fn listen(mock: &Arc<Mutex<Mock>>) -> u16 {
    let (listener, mock) = (TcpListener::bind("127.0.0.1:0").unwrap(), mock.clone());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mock = mock.clone();
            thread::spawn(move || serve(&mock, &Arc::new(client)));
        }
    });
    port
}

fn start(fault: Fault) -> u16 {
    listen(&Mock::new(fault))
}

fn benchmark(port: u16, flags: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_aecast-benchmark"));
    command
        .args(["-p", &port.to_string()])
        .args(flags.split_whitespace())
        .output()
        .unwrap()
}

#[track_caller]
fn report(port: u16, flags: &str, status: i32) -> Value {
    let output = benchmark(port, &format!("{flags} --json"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{flags}: {errors}");
    assert_eq!(errors.is_empty(), status == 0, "{flags}: {errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails_with(port: u16, flags: &str, expected: &str) {
    let output = benchmark(port, flags);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains(expected), "{flags}: {errors}");
    assert_eq!(
        (
            output.status.code(),
            errors.lines().count(),
            output.stdout.len()
        ),
        (Some(1), 1, 0),
        "{errors}"
    );
}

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
fn a_subscriber_that_aecast_cuts_fails_the_run() {
    let server = Server::start(&["--client-output-buffer-limit", "pubsub 64kb 0 0"]);
    assert_fails_with(server.port, "-c 1 -n 10 -d 100000", "subscriber 0: ");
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
        (
            Fault::Refuse(3),
            "",
            "publisher 0: the server refused: NOPERM",
        ),
        (
            Fault::CutSubscribers(3),
            "",
            "subscriber 0: the server closed the connection",
        ),
        (Fault::Silence, "--timeout 0.2", "the server stalled"),
        (Fault::Stall(3), "--timeout 0.5", "the server stalled"),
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
    ];
    for (fault, flags, expected) in cases {
        assert_fails_with(start(fault), &format!("-c 1 -n 10 {flags}"), expected);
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
        text.contains("deliveries  100, ") && text.contains("0 lost"),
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
