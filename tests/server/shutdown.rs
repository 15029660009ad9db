//! A shutdown delivers what it has accepted.

use std::time::{Duration, Instant};

use crate::common::{Connection, Server};
use crate::{expect_numbered, publish_numbered};

const QUEUED: usize = 400;

/// A server that waits for as long as it is told to, its slow reader, and an operator.
fn with_a_backlog(flags: &[&str]) -> (Server, Connection, Connection) {
    let patient = ["--shutdown-timeout", "600", "--shutdown-stall-timeout", "0"];
    let server = Server::start(&[&patient, flags].concat());
    let ((reader, _), mut admin) = (server.slow_subscriber("s", "c"), server.connect());
    publish_numbered(&mut admin, "c", 0..QUEUED);
    (server, reader, admin)
}

fn ask(server: &Server, how: &str) {
    if let Some(signal) = how.strip_prefix("SIG") {
        server.signal(signal);
    } else {
        server.connect().send(format!("{how}\r\n"));
    }
    server.await_log("shut");
}

#[test]
fn an_idle_server_exits_with_0_however_it_is_asked() {
    for how in ["SIGTERM", "SIGINT", "SHUTDOWN", "SHUTDOWN NOSAVE NOW"] {
        let mut server = Server::start(&[]);
        let mut subscriber = server.subscriber("SUBSCRIBE c");
        server.signal("HUP");
        subscriber.expect_quiet();
        ask(&server, how);
        subscriber.expect_closed();
        assert_eq!(server.exit_status().code(), Some(0), "{how}");
    }
}

#[test]
fn a_slow_reader_gets_its_whole_backlog_and_no_reset_though_it_pings() {
    for how in ["SIGTERM", "SHUTDOWN"] {
        let (mut server, mut reader, mut admin) = with_a_backlog(&["--unixsocket", "socket"]);
        let [mut publisher, mut committer, mut joiner] = [(); 3].map(|()| server.connect());
        publisher.expect_quiet();
        joiner.expect_quiet();
        committer
            .send("MULTI\r\nPUBLISH c late\r\n")
            .expect("+OK\r\n+QUEUED\r\n");
        ask(&server, how);
        publisher.send("PING\r\nPUBLISH c late\r\nPING\r\n");
        assert_eq!(publisher.read_to_end(), (b"+PONG\r\n".into(), true));
        committer.send("EXEC\r\n").expect_closed();
        joiner.send("SUBSCRIBE c\r\n").expect_closed();
        admin.refused("SHUTDOWN ABORT", "cannot be aborted");
        assert!(!server.path("socket").exists(), "it still listens");
        for number in 0..QUEUED {
            expect_numbered(reader.send("PING\r\n"), "c", number..number + 1);
        }
        assert_eq!(reader.read_to_end(), (Vec::new(), true));
        drop(reader);
        admin.expect_closed();
        assert_eq!(server.exit_status().code(), Some(0));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_reader_that_takes_nothing_is_not_waited_for() {
    let (mut server, _reader, mut admin) = with_a_backlog(&["--shutdown-stall-timeout", "1"]);
    // The backlog of this one is all in the kernel.
    let mut small = server.connect_narrow();
    small.join("SUBSCRIBE small");
    publish_numbered(&mut admin, "small", 0..1);
    ask(&server, "SIGTERM");
    assert_eq!(server.exit_status().code(), Some(0));
    server.await_log("it has stopped reading");
}

#[test]
fn a_reader_that_pauses_for_less_than_the_stall_timeout_gets_everything() {
    let (mut server, mut reader, _) = with_a_backlog(&[]);
    expect_numbered(&mut reader, "c", 0..10);
    server.connect().ok("CONFIG SET shutdown-stall-timeout 3");
    ask(&server, "SIGTERM");
    for first in 10..18 {
        std::thread::sleep(Duration::from_millis(500));
        expect_numbered(&mut reader, "c", first..first + 1);
    }
    expect_numbered(&mut reader, "c", 18..QUEUED);
    reader.expect_closed();
    drop(reader);
    assert_eq!(server.exit_status().code(), Some(0));
}

#[test]
fn the_timeout_ends_the_wait() {
    let (mut server, _reader, _) = with_a_backlog(&["--shutdown-timeout", "1"]);
    let asked = Instant::now();
    ask(&server, "SIGTERM");
    assert_eq!(server.exit_status().code(), Some(0));
    assert!(asked.elapsed() >= Duration::from_secs(1));
    server.await_log("Giving up on 1 clients");
}

#[test]
fn a_second_signal_or_shutdown_now_ends_the_wait() {
    let hurries: [fn(&Server, &mut Connection); 2] = [
        |server, _| server.signal("INT"),
        |_, admin| _ = admin.send("SHUTDOWN NOW\r\n"),
    ];
    for hurry in hurries {
        let (mut server, _reader, mut admin) = with_a_backlog(&[]);
        ask(&server, "SIGTERM");
        hurry(&server, admin.expect_quiet());
        assert_eq!(server.exit_status().code(), Some(0));
    }
    let (mut server, _reader, _) = with_a_backlog(&["--shutdown-on-sigterm", "now"]);
    server.signal("TERM");
    assert_eq!(server.exit_status().code(), Some(0));
}
