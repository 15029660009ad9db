//! An upstream that says only what a test tells it to, and when.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::common::extremes::patience;
use crate::common::{Connection, PATIENCE, Server};
use crate::{relay_to, wait_for, words};

pub struct Mock {
    pub port: u16,
    /// All connections but the side links and the standbys.
    accepted: mpsc::Receiver<TcpStream>,
    /// The thread that listens, and what stops it when dropped.
    listening: Option<(JoinHandle<()>, mpsc::Sender<()>)>,
}

/// The port is closed once this returns.
impl Drop for Mock {
    fn drop(&mut self) {
        let (thread, stopper) = self.listening.take().unwrap();
        drop(stopper);
        thread.join().unwrap();
    }
}

fn listen(listener: TcpListener, accepted: mpsc::Sender<TcpStream>, stop: mpsc::Receiver<()>) {
    while stop.recv_timeout(Duration::from_millis(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
        let Ok((socket, _)) = listener.accept() else {
            continue;
        };
        socket.set_nonblocking(false).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut start = [0; 512];
        let length = socket.peek(&mut start).unwrap_or(0);
        let start = String::from_utf8_lossy(&start[..length]);
        if start.contains("aecast-counts-") || start.contains("aecast-standby-") {
            thread::spawn(|| refuse_all(socket));
        } else {
            _ = accepted.send(socket);
        }
    }
}

/// Lets a side link or a standby log in, and refuses all that it asks.
fn refuse_all(socket: TcpStream) {
    let lines = BufReader::new(&socket).lines().map_while(Result::ok);
    for (number, _) in lines.filter(|line| line.starts_with('*')).enumerate() {
        let reply = match number {
            0 => "%1\r\n+mode\r\n+standalone\r\n",
            _ => "-NOPERM not for you\r\n",
        };
        _ = (&socket).write_all(reply.as_bytes());
    }
}

/// The upstream's end of a link.
pub struct Link(pub Connection);

impl Mock {
    pub fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (sender, accepted) = mpsc::channel();
        let (stopper, stop) = mpsc::channel();
        let thread = thread::spawn(|| listen(listener, sender, stop));
        Self {
            port,
            accepted,
            listening: Some((thread, stopper)),
        }
    }

    /// A mock, a relay in front of it, and their link.
    pub fn linked(flags: &[&str]) -> (Self, Server, Link) {
        let mock = Self::new();
        let relay = relay_to(mock.port, flags);
        let link = mock.greet("standalone");
        wait_for(&relay, "upstream_state", "up");
        (mock, relay, link)
    }

    #[track_caller]
    pub fn accept(&self) -> Link {
        let socket = self.accepted.recv_timeout(patience());
        Link(Connection::tcp(socket.expect("the relay connects")))
    }

    /// Accepts a link, and answers its HELLO.
    #[track_caller]
    pub fn greet(&self, mode: &str) -> Link {
        let mut link = self.accept();
        assert!(link.next().starts_with("HELLO 3"));
        let mut answer = format!("%2; +mode; +{mode}; +role; +master");
        if mode != "sentinel" {
            link.gets("CONFIG GET proto-max-bulk-len");
            answer += "; -NOPERM not for you";
        }
        link.reply(&answer);
        link
    }
}

impl Link {
    #[track_caller]
    pub fn read(&mut self) -> String {
        assert!(!self.0.stays_silent(), "the relay sends nothing");
        words(&self.0.read())
    }

    /// The next request that is no heartbeat.
    #[track_caller]
    pub fn next(&mut self) -> String {
        let deadline = Instant::now() + patience();
        loop {
            assert!(Instant::now() < deadline, "only heartbeats come");
            match self.read() {
                ping if ping == "PING" => self.reply("+PONG"),
                hello if hello == "HELLO 3" => self.reply("%1; +role; +master"),
                request => return request,
            };
        }
    }

    /// The next requests are these, with semicolons between.
    #[track_caller]
    pub fn gets(&mut self, requests: &str) -> &mut Self {
        for request in requests.split("; ") {
            assert_eq!(self.next(), request);
        }
        self
    }

    /// Answers the next PING, which must come before any request but a heartbeat.
    #[track_caller]
    pub fn passes_fence(&mut self) -> &mut Self {
        let deadline = Instant::now() + patience();
        loop {
            assert!(Instant::now() < deadline, "only heartbeats come");
            match self.read().as_str() {
                "PING" => return self.reply("+PONG"),
                "HELLO 3" => self.reply("%1; +role; +master"),
                other => panic!("{other} came before the fence"),
            };
        }
    }

    /// The next requests are these, and none is answered: not even a PING.
    #[track_caller]
    pub fn holds(&mut self, requests: &str) -> &mut Self {
        for request in requests.split("; ") {
            assert_eq!(self.read(), request);
        }
        self
    }

    /// Answers whatever comes with a PONG, on a thread that ends with the connection.
    pub fn pongs_for_ever(mut self) {
        let socket = self.0.stream().try_clone().unwrap();
        std::thread::spawn(move || {
            for line in BufReader::new(&socket).lines().map_while(Result::ok) {
                if line.starts_with('*') {
                    _ = (&socket).write_all(b"+PONG\r\n");
                }
            }
        });
    }

    /// Sends lines of RESP, with semicolons between. `>a b` is a push of those words.
    pub fn reply(&mut self, lines: &str) -> &mut Self {
        let encode = |line: &str| match line.strip_prefix('>') {
            None => format!("{line}\r\n"),
            Some(push) => {
                let items = Vec::from_iter(push.split(' ').map(|word| format!("+{word}\r\n")));
                format!(">{}\r\n{}", items.len(), items.concat())
            }
        };
        self.0
            .send(String::from_iter(lines.split("; ").map(encode)));
        self
    }
}
