//! A connection before the measurement: it logs in, asks who is there and subscribes. It simply blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use crate::connection::{CLOSED, Connection, Tail};
use crate::endpoint::Endpoint;
use crate::error::{Result, stalled};
use crate::interrupt;
use crate::protocol::{Identity, PONG, Protocol, Reply, resp};
use crate::stream::{Dialler, Stream};
use crate::workload::Workload;

/// Few enough that requests and confirmations fit the socket buffers, since we do not read while we write.
const SUBSCRIPTIONS_PER_WRITE: usize = 500;

pub struct Session {
    stream: Stream,
    tail: Tail,
    protocol: Protocol,
    timeout: Duration,
    /// What the server said of itself unasked, as NATS does.
    greeting: Option<Identity>,
}

impl Session {
    /// Connects and logs in. `frame_bytes` is the length of the deliveries to come.
    pub fn open(endpoint: &Endpoint, dialler: &Dialler, frame_bytes: usize) -> Result<Self> {
        let protocol = endpoint.protocol;
        let mut session = Self {
            stream: dialler.dial(endpoint)?,
            tail: Tail::new(frame_bytes),
            protocol,
            timeout: dialler.timeout,
            greeting: None,
        };
        let login = protocol.login(endpoint.user.as_deref(), endpoint.password.as_deref());
        // The PING brings out a refusal even when there is no password to send.
        session.exchange(&[&login, protocol.ping()].concat(), Reply::Pong, 1)?;
        Ok(session)
    }

    /// A server that will not say who it is can still be measured, so nothing here is an error.
    pub fn identify(mut self) -> Option<Identity> {
        if self.protocol == Protocol::Nats {
            return self.greeting;
        }
        let info = self.ask(resp::INFO).ok()?;
        // An ACL may forbid INFO, but not HELLO.
        Identity::from_info(&info).or_else(|| Identity::from_hello(&self.ask(resp::HELLO).ok()?))
    }

    pub fn subscribe(&mut self, workload: &Workload, channels: &[usize]) -> Result<()> {
        let protocol = self.protocol;
        for batch in channels.chunks(SUBSCRIPTIONS_PER_WRITE) {
            let subscribe = |&channel: &usize| protocol.subscribe(&workload.topic(channel));
            let request = Vec::from_iter(batch.iter().flat_map(subscribe));
            if protocol == Protocol::Nats {
                self.exchange(&[&request, protocol.ping()].concat(), Reply::Pong, 1)?;
            } else {
                self.exchange(&request, Reply::Subscribed, batch.len())?;
            }
        }
        Ok(())
    }

    pub fn into_connection(self) -> Result<Connection> {
        Ok(Connection::new(self.stream, self.tail)?)
    }

    /// Sends a RESP command, and returns the strings in its reply.
    fn ask(&mut self, request: &[u8]) -> Result<Vec<String>> {
        let mut strings = Vec::new();
        self.converse(request, 1, |input| {
            let Some(value) = resp::split_value(input)? else {
                return Ok(None);
            };
            strings.extend(
                value
                    .items
                    .iter()
                    .map(|item| String::from_utf8_lossy(item).into()),
            );
            Ok(Some(Heard {
                bytes: value.bytes,
                is_awaited: true,
                wants_pong: false,
            }))
        })?;
        Ok(strings)
    }

    /// Sends a request and waits for `count` replies of the kind `wanted`.
    fn exchange(&mut self, request: &[u8], wanted: Reply, count: usize) -> Result<()> {
        let protocol = self.protocol;
        let mut greeting = self.greeting.take();
        self.converse(request, count, |input| {
            let Some((reply, bytes)) = protocol.parse(input)? else {
                return Ok(None);
            };
            if reply == Reply::Message {
                return Err("someone else is publishing on the benchmark's channels".into());
            }
            if reply == Reply::Notice && greeting.is_none() {
                greeting = Identity::from_greeting(&input[..bytes]);
            }
            Ok(Some(Heard {
                bytes,
                is_awaited: reply == wanted,
                wants_pong: reply == Reply::Ping,
            }))
        })?;
        self.greeting = greeting;
        Ok(())
    }

    /// Sends a request, and offers what comes back to `hear` until `count` awaited replies have come.
    fn converse(
        &mut self,
        request: &[u8],
        count: usize,
        mut hear: impl FnMut(&[u8]) -> Result<Option<Heard>>,
    ) -> Result<()> {
        let timeout = self.timeout;
        let explain = |error: io::Error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => stalled(timeout),
            _ => format!("{CLOSED}: {error}"),
        };
        self.stream.write_all(request).map_err(explain)?;
        let started = Instant::now();
        let mut received = 0;
        let mut buffer = [0; 16 << 10];
        while received < count {
            if interrupt::has_come() {
                return Err("interrupted while connecting".into());
            }
            if started.elapsed() > timeout {
                return Err(stalled(timeout).into());
            }
            let length = match self.stream.read(&mut buffer) {
                Ok(0) => return Err(CLOSED.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome.map_err(explain)?,
            };
            self.tail.feed(&buffer[..length], |input| {
                let Some(heard) = hear(input)? else {
                    return Ok(None);
                };
                if heard.wants_pong {
                    self.stream.write_all(PONG).map_err(explain)?;
                }
                received += usize::from(heard.is_awaited);
                Ok(Some(heard.bytes))
            })?;
        }
        Ok(())
    }
}

/// One whole reply.
struct Heard {
    bytes: usize,
    is_awaited: bool,
    wants_pong: bool,
}
