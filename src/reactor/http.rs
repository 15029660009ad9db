//! The connections to `metrics-port`: one request each, and then the close.
//!
//! They share the loop with pub/sub, and must not take it away. So they are few and short-lived,
//! and after each visit to them HTTP rests for nine times as long as the visit took.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use ae::{EventLoop, Interest, TimerId};
use mio::net::TcpStream;

use super::listeners::Listeners;
use super::token::Source;
use crate::config::MAX_HTTP_CONNECTIONS;
use crate::metrics::{MAX_REQUEST_BYTES, Request, Responder};
use crate::server::Server;

const LIFETIME: Duration = Duration::from_secs(5);
/// A newcomer pushes the oldest connection out, so that silent ones cannot lock a probe out.
/// With so few at a time, each connection stays for four visits at least.
const ACCEPTS_PER_VISIT: usize = MAX_HTTP_CONNECTIONS / 4;
/// Enough to read, write and see the close. A peer that keeps sending gets no more.
const STEPS_PER_VISIT: usize = 4;
const REST_PER_WORK: u32 = 9;
/// A visit also seems long when the process was not running.
const LONGEST_REST: Duration = Duration::from_millis(100);
/// What a client may send past its request before it is closed with a reset.
const MAX_DISCARDED_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Http {
    /// Oldest first.
    connections: VecDeque<Connection>,
    /// Whether a visit may find something to do.
    has_work: bool,
    /// No event says when descriptors are free again, so the cron tries.
    accept_failed: bool,
    /// The timer that ends the rest.
    resting: Option<TimerId>,
}

struct Connection {
    socket: TcpStream,
    deadline: Instant,
    phase: Phase,
}

enum Phase {
    Reading {
        input: Vec<u8>,
    },
    Writing {
        unsent: Vec<u8>,
    },
    /// Closing over unread input would be a reset, which can overtake the response.
    AwaitingClose {
        discarded: usize,
    },
}

impl Http {
    /// Some listener or connection became ready. There are few, so all are tried.
    pub fn event(&mut self) {
        self.has_work = true;
    }

    pub fn cron(&mut self) {
        self.connections
            .retain(|connection| Instant::now() < connection.deadline);
        self.has_work |= self.accept_failed;
    }

    /// Ends the rest if `timer` is the one for that, and returns whether it is.
    pub fn wake(&mut self, timer: TimerId) -> bool {
        self.resting.take_if(|resting| *resting == timer).is_some()
    }

    #[inline]
    pub fn wants_visit(&self) -> bool {
        self.has_work && self.resting.is_none()
    }

    /// Moves every connection on as far as it goes, and then begins a rest.
    pub fn visit(
        &mut self,
        event_loop: &mut EventLoop,
        listeners: &mut Listeners,
        server: &Server,
    ) {
        let started = Instant::now();
        self.has_work = self.accept_some(event_loop, listeners);
        let responder = Responder::new(server);
        let mut answer = |request: Request| {
            if responder.hands_over(&request) {
                listeners.close_http();
            }
            responder.respond(&request)
        };
        self.connections.retain_mut(|connection| {
            for _ in 0..STEPS_PER_VISIT {
                if let Err(error) = connection.step(&mut answer) {
                    return error.kind() == ErrorKind::WouldBlock;
                }
            }
            self.has_work = true;
            true
        });
        let rest = (started.elapsed() * REST_PER_WORK).min(LONGEST_REST);
        self.resting = Some(event_loop.create_time_event(rest));
    }

    /// Returns whether more may be waiting.
    fn accept_some(&mut self, event_loop: &EventLoop, listeners: &mut Listeners) -> bool {
        self.accept_failed = false;
        for _ in 0..ACCEPTS_PER_VISIT {
            match listeners.accept_http() {
                Ok(Some(socket)) => self.admit(event_loop, socket),
                Ok(None) => return false,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(_) => {
                    self.accept_failed = true;
                    return false;
                }
            }
        }
        true
    }

    fn admit(&mut self, event_loop: &EventLoop, mut socket: TcpStream) {
        let both = Interest::READABLE | Interest::WRITABLE;
        let events = event_loop.file_events();
        if events
            .create(&mut socket, Source::Http.into(), both)
            .is_err()
        {
            return;
        }
        if self.connections.len() == MAX_HTTP_CONNECTIONS {
            self.connections.pop_front();
        }
        self.connections.push_back(Connection {
            socket,
            deadline: Instant::now() + LIFETIME,
            phase: Phase::Reading { input: Vec::new() },
        });
    }
}

impl Connection {
    /// One read or write. Any error but `WouldBlock` is the end of the connection.
    fn step(&mut self, answer: &mut impl FnMut(Request) -> Vec<u8>) -> io::Result<()> {
        let mut buffer = [0; MAX_REQUEST_BYTES];
        match &mut self.phase {
            Phase::Reading { input } => {
                let room = MAX_REQUEST_BYTES - input.len();
                input.extend_from_slice(read_some(&self.socket, &mut buffer[..room])?);
                if let Some(request) = Request::parse(input) {
                    let unsent = answer(request);
                    self.phase = Phase::Writing { unsent };
                }
            }
            Phase::Writing { unsent } => {
                let count = self.socket.write(unsent)?;
                unsent.drain(..count);
                if unsent.is_empty() {
                    self.socket.shutdown(Shutdown::Write)?;
                    self.phase = Phase::AwaitingClose { discarded: 0 };
                }
            }
            Phase::AwaitingClose { discarded } => {
                *discarded += read_some(&self.socket, &mut buffer)?.len();
                if *discarded > MAX_DISCARDED_BYTES {
                    return Err(ErrorKind::InvalidData.into());
                }
            }
        }
        Ok(())
    }
}

fn read_some<'a>(mut socket: &TcpStream, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    match socket.read(buffer)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        count => Ok(&buffer[..count]),
    }
}
