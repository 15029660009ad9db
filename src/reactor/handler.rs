//! The handler of the event loop, where sockets, signals and timers meet the server
//! (Redis: the second half of `main`).

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ae::{EventLoop, Handler, Interest, Ready, Sleep, TimerId, Token, Waker};
use log::{debug, info, warn};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use super::budget::start_slice;
use super::dialer::Dialer;
use super::exposure::warn_if_exposed;
use super::history_file::HistoryFile;
use super::http::Http;
use super::listeners::Listeners;
use super::machine::{Machine, Role};
use super::scheduler::Scheduler;
use super::stream::Stream;
use super::tls::{self, Connector};
use super::token::Source;
use super::transport::Transport;
use crate::client::Peer;
use crate::commands;
use crate::config::{Config, LoadError};
use crate::process::{self, HeapTrimmer};
use crate::relay::passthrough::{Conduits, lose_conduit};
use crate::relay::{self, LinkId, Relay};
use crate::server::Server;
use crate::sys;
use crate::time::{MICROSECOND, Nanos, SECOND};
use crate::work::Work;

const BETWEEN_ACCEPT_WARNINGS: Nanos = 10 * SECOND;
const NEWCOMERS_GRACE: Nanos = SECOND / 4;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] LoadError),
    #[error("{0}")]
    Listen(String),
    #[error("Can't set up the event loop: {0}")]
    System(#[from] io::Error),
}

#[derive(PartialEq)]
enum Accepting {
    /// An event will come with the next connection.
    Waiting,
    Ready,
    /// No event says when descriptors or memory are free again, so the cron tries.
    Failed,
}

pub struct Reactor {
    server: Server,
    scheduler: Scheduler<Stream>,
    /// Shared with the server's [`Machine`], through which CONFIG SET changes them.
    listeners: Rc<RefCell<Listeners>>,
    dialer: Dialer,
    http: Http,
    /// When the loop woke for the turn that is under way.
    turn_start: Option<Instant>,
    accepting: Accepting,
    accept_warned: Option<Nanos>,
    /// These two are for a server that has the process to itself.
    signals: Option<Signals>,
    trimmer: Option<HeapTrimmer>,
    /// Whether the last poll brought an event, and when the last turn with work ended.
    had_event: bool,
    last_activity: Nanos,
    /// Whether `busy-poll-us` kept the last poll from sleeping.
    is_polling: bool,
    /// In a shutdown, once the listeners are closed: when the clients may be closed too.
    closing_from: Option<Nanos>,
    history_file: Option<HistoryFile>,
    /// Why the history could not be saved.
    save_failure: Option<String>,
    write_timer: Option<WriteTimer>,
}

/// Wakes the loop for a write that `write-interval-ms` has delayed.
struct WriteTimer {
    id: TimerId,
    due: Nanos,
}

impl Reactor {
    /// Sets a server up on `event_loop`. From here on, connections wait for the loop to run.
    pub fn start(
        event_loop: &mut EventLoop,
        config: Config,
        role: Role,
    ) -> Result<Self, StartError> {
        let mut signals = None;
        let mut trimmer = None;
        if let Role::Standalone { heap_bytes } = role {
            // SIGHUP is caught only to be ignored, as in Redis.
            let signals = signals.insert(Signals::new([SIGINT, SIGTERM, SIGHUP])?);
            event_loop
                .file_events()
                .create(signals, Source::Signal.into(), Interest::READABLE)?;
            trimmer = Some(HeapTrimmer::new(heap_bytes));
            tls::enable_wiping();
        }
        let upstream_tls = Connector::new(&config.upstream).map_err(LoadError::general)?;
        let upstream_tls = Rc::new(RefCell::new(upstream_tls));
        let listeners = Listeners::new(event_loop.file_events().clone());
        let listeners = Rc::new(RefCell::new(listeners));
        let mut server = new_server(config, role, listeners.clone(), upstream_tls.clone())?;
        listeners
            .borrow_mut()
            .open(&server.config)
            .map_err(StartError::Listen)?;
        // A predecessor has saved its history by the time that its port is free.
        let history_file = HistoryFile::load(&mut server)?;
        if let Some(file) = &history_file {
            file.claim(&server)?;
        }
        event_loop.create_time_event(Duration::ZERO);
        Ok(Self {
            server,
            scheduler: Scheduler::default(),
            listeners,
            dialer: Dialer::new(event_loop.file_events().clone(), upstream_tls),
            http: Http::default(),
            turn_start: None,
            accepting: Accepting::Waiting,
            accept_warned: None,
            signals,
            trimmer,
            had_event: false,
            last_activity: 0,
            is_polling: false,
            closing_from: None,
            history_file,
            save_failure: None,
            write_timer: None,
        })
    }

    /// Fails where [`Self::start`] would, but opens no port.
    pub fn check(config: Config, role: Role) -> Result<(), StartError> {
        Connector::new(&config.upstream).map_err(LoadError::general)?;
        let listeners = Listeners::new(EventLoop::new()?.file_events().clone());
        let mut server = new_server(
            config,
            role,
            Rc::new(RefCell::new(listeners)),
            Rc::default(),
        )?;
        HistoryFile::load(&mut server)?;
        warn_if_exposed(&server);
        Listeners::check(&server.config).map_err(StartError::Listen)
    }

    pub fn config(&self) -> &Config {
        &self.server.config
    }

    /// A handle with which another thread starts a shutdown.
    pub fn stopper(event_loop: &EventLoop) -> io::Result<Waker> {
        event_loop.file_events().waker(Source::Stop.into())
    }

    /// Serves until a shutdown is complete (Redis: `aeMain`).
    pub fn run(&mut self, event_loop: &mut EventLoop) -> io::Result<()> {
        warn_if_exposed(&self.server);
        for kind in self.listeners.borrow().kinds() {
            info!("Ready to accept connections {kind}");
        }
        event_loop.run(self)?;
        let fatal = Relay::find(&self.server).and_then(|relay| relay.fatal.clone());
        let fatal = fatal.or(self.save_failure.take());
        fatal.map_or(Ok(()), |reason| Err(io::Error::other(reason)))
    }

    fn link_event(&mut self, id: LinkId, ready: Ready) {
        if let Some(stream) = self.dialer.event(Relay::of(&mut self.server), id) {
            self.scheduler.attach_link(id, stream);
        }
        self.scheduler.link_event(id, ready);
    }

    /// Starts the connections that clients' data commands wait for, as far as one slice goes.
    fn connect_conduits(&mut self) {
        let server = &mut self.server;
        if Conduits::find(server).is_none_or(|it| !it.may_connect()) {
            return;
        }
        start_slice(server);
        while let Some((id, endpoint)) = Conduits::of(server).next_to_connect() {
            match self
                .dialer
                .connect_conduit(id, endpoint, server.config.tcp_keepalive)
            {
                Ok(stream) => self.scheduler.attach_conduit(id, stream),
                Err(error) => lose_conduit(server, id.client, &error.to_string()),
            }
            if server.charge(Work::CONNECTION) {
                break;
            }
        }
    }

    fn accept_connections(&mut self, event_loop: &EventLoop) {
        start_slice(&mut self.server);
        while self.accepting == Accepting::Ready && !self.server.charge(Work::CONNECTION) {
            let accepted = self.listeners.borrow_mut().accept(&self.server.config);
            match accepted {
                Ok(Some((stream, peer))) => self.admit(event_loop, stream, peer),
                Ok(None) => self.accepting = Accepting::Waiting,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => self.accept_failed(&error),
            }
        }
    }

    fn admit(&mut self, event_loop: &EventLoop, mut stream: Stream, peer: Peer) {
        let id = match self.server.accept(peer) {
            Ok(id) => id,
            Err(refusal) => {
                debug!("Refused a connection: {refusal:.60}");
                _ = stream.write(&[IoSlice::new(format!("-{refusal}\r\n").as_bytes())]);
                // Closing over unread input would be a reset, which can overtake the error.
                return stream.discard_input();
            }
        };
        let token = Source::Client(id).into();
        let interest = Interest::READABLE | Interest::WRITABLE | sys::URGENT;
        let registered = event_loop
            .file_events()
            .create(stream.source(), token, interest);
        self.scheduler.attach(id, stream);
        if let Err(error) = registered {
            self.server.kill(id);
            self.accept_failed(&error);
        }
    }

    fn accept_failed(&mut self, error: &io::Error) {
        self.accepting = Accepting::Failed;
        let now = self.server.now();
        if self
            .accept_warned
            .is_none_or(|then| now - then >= BETWEEN_ACCEPT_WARNINGS)
        {
            self.accept_warned = Some(now);
            warn!("Can't accept connections for now: {error}");
        }
    }

    fn handle_signals(&mut self) {
        for signal in self.signals.iter_mut().flat_map(Signals::pending) {
            let config = &self.server.config;
            let (name, now) = match signal {
                SIGINT => ("SIGINT", config.shutdown_on_sigint_now),
                SIGTERM => ("SIGTERM", config.shutdown_on_sigterm_now),
                _ => continue,
            };
            warn!("Received {name}, shutting down...");
            self.server.read_clock();
            self.server.shut_down(now || self.server.is_shutting_down());
        }
    }

    /// Returns whether the shutdown is complete.
    fn continue_shutdown(&mut self, event_loop: &EventLoop) -> bool {
        let closing_from = match self.closing_from {
            Some(time) => time,
            None => self.stop_listening(event_loop),
        };
        self.server.now() >= closing_from && self.scheduler.is_finished(&mut self.server)
    }

    /// Returns when the clients may be closed.
    fn stop_listening(&mut self, event_loop: &EventLoop) -> Nanos {
        if let Some(file) = &self.history_file {
            self.save_failure = file.save(&self.server).err();
        }
        // A shared port stays open, so its clients expect no reset. But the kernel resets those in
        // the queue of a listener that closes. They are taken in, and get time for a request.
        let is_shared = self.server.config.reuse_port;
        if is_shared {
            self.accepting = Accepting::Ready;
            let deadline = self.server.now() + SECOND;
            while self.accepting == Accepting::Ready && self.server.now() < deadline {
                self.accept_connections(event_loop);
            }
        }
        self.listeners.borrow_mut().close();
        if self.signals.is_some() {
            process::notify_stopping(&self.server.config);
        }
        let grace = if is_shared { NEWCOMERS_GRACE } else { 0 };
        *self.closing_from.insert(self.server.now() + grace)
    }

    /// Whichever of the handler's methods is called first after the poll starts the clock.
    #[inline]
    fn begin_turn(&mut self) {
        self.turn_start.get_or_insert_with(Instant::now);
    }

    fn end_turn(&mut self) {
        if let Some(start) = self.turn_start.take() {
            let now = self.server.now();
            let duration = start.elapsed().as_nanos() as Nanos;
            self.server.stats.longest_turn.record(now, duration);
        }
    }

    fn set_write_timer(&mut self, event_loop: &mut EventLoop) {
        let Some(due) = self.scheduler.next_delayed_write() else {
            return;
        };
        if self.write_timer.as_ref().is_some_and(|set| set.due <= due) {
            return;
        }
        let delay = Duration::from_nanos(due.saturating_sub(self.server.now()));
        let id = event_loop.create_time_event(delay);
        if let Some(later) = self.write_timer.replace(WriteTimer { id, due }) {
            event_loop.delete_time_event(later.id);
        }
    }

    /// `busy-poll-us`: waking from sleep is most of a quiet server's latency.
    fn keeps_polling(&mut self, was_active: bool) -> bool {
        let window = Nanos::from(self.server.config.busy_poll_us) * MICROSECOND;
        if window == 0 {
            return false;
        }
        self.server.read_clock();
        if was_active {
            self.last_activity = self.server.now();
        }
        self.server.now() - self.last_activity < window
    }
}

/// A server on this machine, with fresh secrets.
fn new_server(
    config: Config,
    role: Role,
    listeners: Rc<RefCell<Listeners>>,
    upstream_tls: Rc<RefCell<Option<Connector>>>,
) -> Result<Server, StartError> {
    let mut seed = [0; 16];
    let mut run_id = [0; 20];
    getrandom::fill(&mut seed)
        .and(getrandom::fill(&mut run_id))
        .map_err(io::Error::other)?;
    let host = Box::new(Machine {
        started: Instant::now(),
        role,
        listeners,
        upstream_tls,
    });
    let families = commands::families(config.present_as);
    let mut server = Server::new(config, &families, host, &seed, hex::encode(run_id))?;
    relay::install(&mut server, &seed);
    Ok(server)
}

impl Handler for Reactor {
    fn file_event(&mut self, _: &mut EventLoop, token: Token, ready: Ready) {
        self.begin_turn();
        self.had_event = true;
        match token.into() {
            Source::Client(id) => self.scheduler.event(&mut self.server, id, ready),
            Source::Link(id) => self.link_event(id, ready),
            Source::Conduit(slot) => self.scheduler.conduit_event(&mut self.server, slot, ready),
            Source::Listener if self.accepting == Accepting::Failed => {}
            Source::Listener => self.accepting = Accepting::Ready,
            Source::Http => self.http.event(),
            Source::Signal => self.handle_signals(),
            Source::Stop => self.server.shut_down(false),
        }
    }

    fn urgent_data(&mut self, _: &mut EventLoop, token: Token) {
        if let Source::Client(id) = token.into() {
            self.scheduler.urgent_data(id);
        }
    }

    fn time_event(&mut self, _: &mut EventLoop, timer: TimerId) -> Option<Duration> {
        self.begin_turn();
        let ends_delay = self.write_timer.take_if(|it| it.id == timer).is_some();
        if ends_delay || self.http.wake(timer) {
            return None;
        }
        self.http.cron();
        self.scheduler.cron(&mut self.server);
        if self.accepting == Accepting::Failed {
            self.accepting = Accepting::Ready;
        }
        if let Some(trimmer) = &mut self.trimmer {
            trimmer.trim(tls::estimated_bytes());
        }
        Some(Server::CRON_PERIOD)
    }

    fn before_sleep(&mut self, event_loop: &mut EventLoop) -> Sleep {
        self.begin_turn();
        if self.accepting == Accepting::Ready {
            self.accept_connections(event_loop);
        }
        let read_ahead = self.is_polling && self.scheduler.read_ahead(&mut self.server);
        self.scheduler.turn(&mut self.server);
        self.set_write_timer(event_loop);
        if Relay::find(&self.server).is_some() {
            let relay = Relay::of(&mut self.server);
            self.dialer.follow(relay);
            if relay.fatal.is_some() {
                event_loop.stop();
            }
            self.connect_conduits();
        }
        if let Some(trimmer) = &mut self.trimmer {
            trimmer.observe(tls::estimated_bytes());
        }
        if self.server.is_shutting_down() && self.continue_shutdown(event_loop) {
            event_loop.stop();
        }
        if self.http.wants_visit() {
            let listeners = &mut self.listeners.borrow_mut();
            self.http.visit(event_loop, listeners, &self.server);
        }
        self.end_turn();
        let busy = self.scheduler.has_work(&self.server) || self.accepting == Accepting::Ready;
        let was_active = std::mem::take(&mut self.had_event) || read_ahead || busy;
        self.is_polling = self.keeps_polling(was_active);
        if self.is_polling || busy {
            Sleep::No
        } else {
            Sleep::UntilEvent
        }
    }
}
