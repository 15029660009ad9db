//! A server on a thread of another program.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use ae::{EventLoop, Waker};

use crate::config::{self, Config, Invocation};
use crate::reactor::{Reactor, Role, StartError};

/// Another program may take a free port before the server does.
const TRIES: usize = 5;

/// A running server on a free port of `127.0.0.1`. Dropping it stops it.
///
/// It leaves its process alone: it handles no signal, and ignores `dir`, `daemonize`, `pidfile`
/// and the log settings. It logs through the [`log`] crate, to whatever logger you install.
#[derive(Debug)]
pub struct Embedded {
    address: SocketAddr,
    stop: Waker,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Embedded {
    /// Starts a server with the default settings. It takes connections once this returns.
    pub fn start() -> io::Result<Self> {
        Self::start_with::<&str>([])
    }

    /// Starts a server with the arguments of `aecast-server`, except that it chooses `bind` and
    /// `port` itself.
    ///
    /// ```
    /// let server = aecast::Embedded::start_with(["--requirepass", "secret"])?;
    /// assert!(server.address().ip().is_loopback());
    /// assert!(aecast::Embedded::start_with(["--maxclients", "many"]).is_err());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn start_with<A: Into<OsString>>(
        arguments: impl IntoIterator<Item = A>,
    ) -> io::Result<Self> {
        let invalid = |reason: String| io::Error::new(io::ErrorKind::InvalidInput, reason);
        let arguments = arguments
            .into_iter()
            .map(A::into)
            .chain(["--bind".into(), "127.0.0.1".into()]);
        let config = match config::from_args(arguments) {
            Ok(Invocation::Serve(config)) => *config,
            Ok(_) => return Err(invalid("these arguments start no server".into())),
            Err(error) => return Err(invalid(error.to_string())),
        };
        let mut tries = 1;
        loop {
            match Self::spawn(config.clone()) {
                Err(StartError::Listen(_)) if tries < TRIES => tries += 1,
                Err(StartError::System(error)) => return Err(error),
                started => return started.map_err(|error| invalid(error.to_string())),
            }
        }
    }

    fn spawn(mut config: Config) -> Result<Self, StartError> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        config.port = address.port();
        let (report, started) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("aecast".into())
            .spawn(move || {
                let start = || {
                    let mut event_loop = EventLoop::new()?;
                    let reactor = Reactor::start(&mut event_loop, config, Role::Embedded)?;
                    Ok((Reactor::stopper(&event_loop)?, reactor, event_loop))
                };
                match start() {
                    Ok((stop, mut reactor, mut event_loop)) => {
                        _ = report.send(Ok(stop));
                        reactor.run(&mut event_loop)
                    }
                    Err(error) => report.send(Err::<_, StartError>(error)).or(Ok(())),
                }
            })?;
        let stop = started.recv().map_err(io::Error::other)??;
        Ok(Self {
            address,
            stop,
            thread: Some(thread),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Shuts it down as SIGTERM would, and waits: queued messages are delivered first, for up to
    /// `shutdown-timeout`.
    pub fn stop(mut self) -> io::Result<()> {
        self.stop_and_wait()
    }

    fn stop_and_wait(&mut self) -> io::Result<()> {
        let Some(thread) = self.thread.take() else {
            return Ok(());
        };
        self.stop.wake()?;
        thread
            .join()
            .map_err(|_| io::Error::other("the server's thread panicked"))?
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        _ = self.stop_and_wait();
    }
}
