//! Connecting, logging in and subscribing. This comes before the measurement, so it simply blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::audience::Audiences;
use crate::connection::{CLOSED, Connection, Tail};
use crate::error::{Context, Result};
use crate::options::Options;
use crate::protocol::{PONG, Protocol, Reply};
use crate::workload::Workload;

/// Few enough that requests and confirmations fit the socket buffers, since we do not read while we write.
const SUBSCRIPTIONS_PER_WRITE: usize = 500;
/// Standard streams, the poller and the resolver.
const SPARE_DESCRIPTORS: usize = 16;

/// Returns the publishers' connections and the subscribers', with every subscription confirmed.
pub fn connect_all(
    options: &Options,
    workload: &Workload,
    audiences: &Audiences,
    frame_bytes: usize,
) -> Result<(Vec<Connection>, Vec<Connection>)> {
    reserve_descriptors(workload.publishers + workload.subscribers + SPARE_DESCRIPTORS)?;
    let connect =
        |(host, port): (&str, u16), count: usize, channels: &dyn Fn(usize) -> Vec<usize>| {
            let addresses: Vec<_> = (host, port)
                .to_socket_addrs()
                .context(format_args!("cannot find {host}"))?
                .collect();
            let connect_one = |index| -> Result<Connection> {
                let stream = dial(&addresses, options.timeout).context("cannot connect")?;
                let mut handshake = Handshake {
                    options,
                    stream,
                    tail: Tail::new(frame_bytes),
                };
                handshake.log_in()?;
                handshake.subscribe(workload, &channels(index))?;
                Ok(Connection::new(handshake.stream, handshake.tail)?)
            };
            (0..count)
                .map(connect_one)
                .collect::<Result<Vec<_>>>()
                .context(format_args!("{host}:{port}"))
        };
    let publishers = connect(options.publisher_address(), workload.publishers, &|_| {
        Vec::new()
    })?;
    let channels = |subscriber| audiences.channels_of(subscriber);
    Ok((
        publishers,
        connect(
            options.subscriber_address(),
            workload.subscribers,
            &channels,
        )?,
    ))
}

pub fn stalled(timeout: Duration) -> String {
    format!("the server stalled: no answer for {timeout:?} (see --timeout)")
}

fn reserve_descriptors(needed: usize) -> Result<()> {
    let allowed = rlimit::increase_nofile_limit(needed as u64)
        .context("cannot raise the limit on open files")?;
    if allowed < needed as u64 {
        return Err(format!(
            "this load needs {needed} open files, but the hard limit is {allowed} (ulimit -Hn)"
        )
        .into());
    }
    Ok(())
}

fn dial(addresses: &[SocketAddr], timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(stream)
}

struct Handshake<'a> {
    options: &'a Options,
    stream: TcpStream,
    tail: Tail,
}

impl Handshake<'_> {
    /// The PING brings out a refusal even when there is no password to send.
    fn log_in(&mut self) -> Result<()> {
        let Options {
            protocol,
            user,
            password,
            ..
        } = self.options;
        let login = protocol.login(user.as_deref(), password.as_deref());
        self.exchange(&[&login, protocol.ping()].concat(), Reply::Pong, 1)
    }

    fn subscribe(&mut self, workload: &Workload, channels: &[usize]) -> Result<()> {
        let protocol = self.options.protocol;
        for batch in channels.chunks(SUBSCRIPTIONS_PER_WRITE) {
            let request: Vec<u8> = batch
                .iter()
                .flat_map(|&n| protocol.subscribe(&workload.topic(n)))
                .collect();
            match protocol {
                Protocol::Resp => self.exchange(&request, Reply::Subscribed, batch.len())?,
                Protocol::Nats => {
                    self.exchange(&[&request, protocol.ping()].concat(), Reply::Pong, 1)?
                }
            }
        }
        Ok(())
    }

    /// Sends a request and waits for `count` replies of the kind `wanted`.
    fn exchange(&mut self, request: &[u8], wanted: Reply, count: usize) -> Result<()> {
        let Options {
            protocol, timeout, ..
        } = *self.options;
        let explain = |error: io::Error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => stalled(timeout),
            _ => format!("{CLOSED}: {error}"),
        };
        self.stream.write_all(request).map_err(explain)?;
        let (started, mut received, mut buffer) = (Instant::now(), 0, [0; 16 << 10]);
        while received < count {
            if started.elapsed() > timeout {
                return Err(stalled(timeout).into());
            }
            let length = match self.stream.read(&mut buffer) {
                Ok(0) => return Err(CLOSED.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome.map_err(explain)?,
            };
            self.tail.feed(&buffer[..length], |input| {
                let Some((reply, length)) = protocol.parse(input)? else {
                    return Ok(None);
                };
                match reply {
                    Reply::Ping => self.stream.write_all(PONG).map_err(explain)?,
                    Reply::Message => {
                        return Err("someone else is publishing on the benchmark's channels".into());
                    }
                    _ => received += usize::from(reply == wanted),
                }
                Ok(Some(length))
            })?;
        }
        Ok(())
    }
}
