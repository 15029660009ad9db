//! The server under test, as a child process in a folder of its own.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::extremes::{SERVER_FAULT, imposed_flags};
use super::{Connection, PATIENCE, eventually};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_aecast-server");

/// A loopback port that refuses connections until a server is started on it.
///
/// A socket stays bound to it, so the kernel gives it to no other test. That socket does not listen,
/// so on Linux it is not in the way of a server, which sets `SO_REUSEADDR`.
pub fn free_port() -> u16 {
    /// More than all tests take while one of them runs.
    const RESERVED_PORTS: usize = if cfg!(target_os = "linux") { 128 } else { 0 };
    static RESERVATIONS: Mutex<VecDeque<Socket>> = Mutex::new(VecDeque::new());

    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    socket.bind(&any_port.into()).unwrap();
    let port = socket.local_addr().unwrap().as_socket().unwrap().port();
    let mut reservations = RESERVATIONS.lock().unwrap();
    reservations.push_front(socket);
    reservations.truncate(RESERVED_PORTS);
    port
}

/// It is killed when dropped.
pub struct Server {
    pub port: u16,
    pub process: Child,
    folder: TempDir,
}

impl Server {
    /// `arguments` may begin with a configuration file. The port and the address are added.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_with_files(&[], arguments)
    }

    /// Writes `files` into the server's working directory first.
    pub fn start_with_files(files: &[(&str, &[u8])], arguments: &[&str]) -> Self {
        Self::start_by(|port| Self::spawn(files, arguments, port))
    }

    /// Calls `spawn` with a free port, and again if another test took a port in the meantime.
    pub fn start_by(mut spawn: impl FnMut(u16) -> Self) -> Self {
        let mut tries = 1;
        loop {
            let mut server = spawn(free_port());
            if server.becomes_ready() {
                return server;
            }
            let log = server.log();
            assert!(
                log.contains("already in use") && tries < 5,
                "it did not start: {log}"
            );
            tries += 1;
        }
    }

    /// Starts it on `port` and waits for nothing.
    pub fn spawn(files: &[(&str, &[u8])], arguments: &[&str], port: u16) -> Self {
        Self::spawn_through(Command::new(PROGRAM), files, arguments, port)
    }

    /// `command` is the program, or something that sets its process up and then becomes it.
    pub fn spawn_through(
        mut command: Command,
        files: &[(&str, &[u8])],
        arguments: &[&str],
        port: u16,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            fs::write(folder.path().join(name), contents).unwrap();
        }
        let log = File::create(folder.path().join("output")).unwrap();
        let file = arguments
            .iter()
            .take_while(|argument| !argument.starts_with("--"))
            .count();
        // In the relay's tests, the servers behind the relays stay as they are.
        let is_under_test =
            env!("CARGO_CRATE_NAME") != "relay" || arguments.contains(&"--upstream");
        let process = command
            .args(&arguments[..file])
            .args(["--port", &port.to_string(), "--bind", "127.0.0.1"])
            .args(imposed_flags().iter().filter(|_| is_under_test))
            .args(&arguments[file..])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        Self {
            port,
            process,
            folder,
        }
    }

    /// Waits until it says that it is ready, or exits.
    pub fn becomes_ready(&mut self) -> bool {
        let ready = |server: &Self| server.log().contains("Ready to accept connections");
        eventually("the server starts", || {
            ready(self) || self.process.try_wait().unwrap().is_some()
        });
        ready(self)
    }

    pub fn connect(&self) -> Connection {
        Connection::tcp(std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap())
    }

    /// `path` may be relative to its working directory.
    pub fn connect_unix(&self, path: impl AsRef<Path>) -> Connection<UnixStream> {
        let socket = UnixStream::connect(self.path(path)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection::over(socket)
    }

    /// A connection that has sent `line`, one of the subscribing commands.
    #[track_caller]
    pub fn subscriber(&self, line: &str) -> Connection {
        let mut subscriber = self.connect();
        subscriber.join(line);
        subscriber
    }

    /// A narrow connection called `name` that has subscribed to `channel`, and its id.
    pub fn slow_subscriber(&self, name: &str, channel: &str) -> (Connection, i64) {
        let mut subscriber = self.connect_narrow();
        let id = subscriber.ok(&format!("CLIENT SETNAME {name}")).id();
        subscriber.join(&format!("SUBSCRIBE {channel}"));
        (subscriber, id)
    }

    /// A connection whose kernel buffers are tiny, so that what it does not read stays in the
    /// server.
    pub fn connect_narrow(&self) -> Connection {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket.set_tcp_mss(536).unwrap();
        socket
            .connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, self.port)).into())
            .unwrap();
        Connection::tcp(socket.into())
    }

    /// A file in its working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// How many files it has open.
    #[cfg(target_os = "linux")]
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.id()))
            .unwrap()
            .count()
    }

    /// Its standard output and standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("output")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        eventually(&format!("the log says {part}"), || {
            self.log().contains(part)
        });
    }

    /// `name` is `TERM`, `STOP` or the like.
    pub fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.process.id());
        assert!(
            Command::new("sh")
                .args(["-c", &command])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the server exits", || {
            self.process.try_wait().unwrap().is_some()
        });
        self.process.wait().unwrap()
    }

    /// Stops it by signals that only a running event loop acts on. Returns what was wrong with it.
    fn stop_and_examine(&mut self) -> Option<String> {
        let deadline = Instant::now() + PATIENCE;
        let status = loop {
            match self.process.try_wait().unwrap() {
                Some(status) => break status,
                None if Instant::now() > deadline => return Some("it hangs".into()),
                // A test may have stopped it. The second TERM ends the shutdown's wait.
                None => ["CONT", "TERM"].iter().for_each(|it| self.signal(it)),
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        let is_sent_by_tests = |signal| [libc::SIGKILL, libc::SIGTERM].contains(&signal);
        let has_crashed = status.signal().is_some_and(|it| !is_sent_by_tests(it));
        let log = self.log();
        let panic = log
            .find("panicked at")
            .map(|at| format!("{:.500}", &log[at..]));
        panic.or(has_crashed.then(|| status.to_string()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !imposed_flags().is_empty()
            && let Some(fault) = self.stop_and_examine()
        {
            // Past the test harness, which shows nothing of a test that passes.
            _ = writeln!(io::stderr(), "{SERVER_FAULT}: {fault}");
        }
        _ = self.process.kill();
        _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!(
                "The log of the server on port {}:\n{:.4000}",
                self.port,
                self.log()
            );
        }
    }
}

/// What a server prints that must exit with status 1 instead of starting.
#[track_caller]
pub fn refused_start(files: &[(&str, &[u8])], arguments: &[&str]) -> String {
    let mut server = Server::spawn(files, arguments, free_port());
    assert!(!server.becomes_ready(), "it started with {arguments:?}");
    assert_eq!(server.exit_status().code(), Some(1), "{}", server.log());
    server.log()
}
