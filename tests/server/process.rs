//! The server as a Unix process: its start, its files and its supervisor.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::common::{PROGRAM, Server, eventually, free_port, refused_start};

#[test]
fn help_and_version_start_nothing() {
    for (flag, part) in [
        ("--help", "--maxclients"),
        ("--man-page", r"\fB\-\-maxclients\fR \fI10000\fR"),
        ("--version", env!("CARGO_PKG_VERSION")),
    ] {
        let output = Command::new(PROGRAM).arg(flag).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && text.contains(part), "{text}");
    }
}

#[test]
fn a_failed_start_is_one_line_that_names_the_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let cases: [(&[&str], &str); 9] = [
        (
            &["--port", &port],
            &format!("127.0.0.1:{port}: Address already in use"),
        ),
        (&["--port", "65536"], "'--port'"),
        (&["--nope", "1"], "'--nope'"),
        (&["--loglevel", "loud"], "'--loglevel'"),
        (&["absent.conf"], "absent.conf"),
        (&["--port", "0"], "not listen anywhere"),
        (&["--logfile", "absent/log"], "absent/log"),
        (&["--unixsocket", "output"], "Unix socket \"output\""),
        (&["--tls-port", &port], "tls-cert-file"),
    ];
    for (arguments, cause) in cases {
        let log = refused_start(&[], arguments);
        assert!(
            log.contains(cause) && log.lines().count() == 1,
            "{arguments:?}: {log}"
        );
    }
}

#[test]
fn the_log_level_can_change_while_it_runs() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.ok("CONFIG SET loglevel verbose");
    server.connect().expect_quiet();
    assert_eq!(server.log().matches(" - Accepted 127.0.0.1:").count(), 1);
}

/// A process that is no child of the test. It is killed if the test fails.
#[cfg(target_os = "linux")]
struct Daemon(String);

#[cfg(target_os = "linux")]
impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = Command::new("sh")
                .args(["-c", &format!("kill -KILL {}", self.0)])
                .status();
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_has_a_pid_file_and_a_log_that_can_be_rotated() {
    let flags = "--daemonize yes --pidfile pid --logfile log --port 0 --unixsocket socket";
    let mut parent = Server::spawn(&[], &Vec::from_iter(flags.split(' ')), 0);
    assert_eq!(
        (parent.exit_status().code(), parent.log().as_str()),
        (Some(0), "")
    );
    let read = |name| fs::read_to_string(parent.path(name)).unwrap_or_default();
    eventually("it is ready", || {
        read("log").contains("Ready to accept connections unix")
    });
    let daemon = Daemon(read("pid").trim_end().into());
    let mut client = parent.connect_unix("socket");
    assert_eq!(client.info("process_id"), daemon.0);

    fs::rename(parent.path("log"), parent.path("log.1")).unwrap();
    client.send("SHUTDOWN\r\n").expect_closed();
    eventually("the pid file is removed", || !parent.path("pid").exists());
    assert!(read("log").contains("bye bye") && !read("log.1").contains("bye bye"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_that_cannot_listen_says_so_in_its_log() {
    let flags = "--daemonize yes --pidfile pid --logfile log --port 0";
    let parent = Server::spawn(&[], &Vec::from_iter(flags.split(' ')), 0);
    let log = || fs::read_to_string(parent.path("log")).unwrap_or_default();
    eventually("the log has the cause", || {
        log().contains("not listen anywhere")
    });
    assert!(!parent.path("pid").exists());
}

#[test]
fn a_draining_server_leaves_the_files_of_its_successor() {
    let folder = tempfile::tempdir().unwrap();
    let pid_file = folder.path().join("pid");
    let socket = folder.path().join("socket");
    let flags = [
        "--pidfile",
        pid_file.to_str().unwrap(),
        "--unixsocket",
        socket.to_str().unwrap(),
    ];
    let mut old = Server::start(&flags);
    let mut successor = Server::start(&flags);
    old.signal("TERM");
    assert!(old.exit_status().success());
    let expected = format!("{}\n", successor.process.id());
    assert_eq!(fs::read_to_string(&pid_file).unwrap(), expected);
    successor.connect_unix(&socket).check("PING", "+PONG\r\n");

    successor.signal("TERM");
    assert!(successor.exit_status().success());
    assert!(!pid_file.exists() && !socket.exists());
}

#[test]
fn a_supervisor_is_told_of_the_start_and_the_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    check_supervision(UnixDatagram::bind(&path).unwrap(), path.to_str().unwrap());
}

#[cfg(target_os = "linux")]
#[test]
fn a_supervisor_may_listen_on_an_abstract_socket() {
    use std::os::linux::net::SocketAddrExt;

    let name = format!("aecast-test-{}", std::process::id());
    let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    check_supervision(
        UnixDatagram::bind_addr(&address).unwrap(),
        &format!("@{name}"),
    );
}

fn check_supervision(supervisor: UnixDatagram, name: &str) {
    supervisor.set_nonblocking(true).unwrap();
    let await_notice = |state: &str| {
        let mut bytes = [0; 256];
        eventually("a notice comes", || supervisor.recv(&mut bytes).is_ok());
        assert!(
            String::from_utf8_lossy(&bytes).contains(state),
            "{}",
            bytes.escape_ascii()
        );
    };
    let server = Server::start_by(|port| {
        let mut command = Command::new(PROGRAM);
        command.env("NOTIFY_SOCKET", name);
        let flags = [
            "--supervised",
            "systemd",
            "--daemonize",
            "yes",
            "--pidfile",
            "pid",
        ];
        Server::spawn_through(command, &[], &flags, port)
    });
    await_notice("READY=1");
    assert_eq!(
        fs::read_to_string(server.path("pid")).unwrap(),
        format!("{}\n", server.process.id())
    );
    server.signal("TERM");
    await_notice("STOPPING=1");
}

#[test]
fn the_limit_on_open_files_is_raised_or_else_maxclients_is_lowered() {
    let spawn = |ulimit: &str, port| {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!("ulimit {ulimit} && exec \"$0\" \"$@\""),
            PROGRAM,
        ]);
        Server::spawn_through(shell, &[], &["--maxclients", "200"], port)
    };
    for (ulimit, maxclients) in [("-S -n 100", 200), ("-n 100", 68)] {
        let server = Server::start_by(|port| spawn(ulimit, port));
        assert_eq!(server.connect().count("maxclients"), maxclients);
        assert_eq!(
            server.log().contains("lowered from 200 to 68"),
            maxclients < 200
        );
    }
    let mut hopeless = spawn("-n 20", free_port());
    assert_eq!(hopeless.exit_status().code(), Some(1));
    hopeless.await_log("ulimit -n");
}
