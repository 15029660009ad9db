//! The measured loop. Each turn reads what has arrived and then lets the idle publishers send.
//!
//! The measurement runs from the first publish to the last reply or delivery. Nothing waits longer than the timeout:
//! a reply that does not come is an error, and a delivery that does not come is a lost message.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mio::event::Event;
use mio::{Events, Interest, Poll, Token};

use crate::audience::Audiences;
use crate::connection::Connection;
use crate::error::{Context, Result};
use crate::frame::Template;
use crate::options::Options;
use crate::publishers::Publishers;
use crate::report::Report;
use crate::schedule::Schedule;
use crate::subscribers::Subscribers;
use crate::workload::Workload;
use crate::{cpu, setup};

const INTERESTS: Interest = Interest::READABLE.add(Interest::WRITABLE);
const EVENTS_PER_TURN: usize = 256;
const READ_BUFFER_BYTES: usize = 256 << 10;
/// The longest sleep, and how often the progress bar is drawn.
const TICK: Duration = Duration::from_millis(100);
/// The poller's timeouts are whole milliseconds, rounded up, so the last stretch before a due moment is spun.
const SPIN_AHEAD: Duration = Duration::from_millis(2);
const PROGRESS_STEPS: u64 = 1000;

pub fn measure(options: &Options) -> Result<Report> {
    let workload = options.workload()?;
    let mut events = Events::with_capacity(EVENTS_PER_TURN);
    let audiences = Audiences::new(&workload);
    let mut run = Run::new(options, &workload, &audiences)?;

    let cpu_before = cpu::times(&options.pid)?;
    run.start = Instant::now();
    run.publish_and_receive(&mut events)?;
    let cpu_after = cpu::times(&options.pid)?;
    let elapsed = run.last_progress;
    run.collect_stragglers(&mut events)?;

    Ok(Report {
        publishes: run.schedule.published(),
        elapsed,
        cpu: cpu_after
            .into_iter()
            .zip(cpu_before)
            .map(|(after, before)| after.saturating_sub(before))
            .collect(),
        faults: run.subscribers.faults(&run.publishers.ledger),
        latency_ns: run.subscribers.latencies.into_histogram(),
        workload,
    })
}

struct Run<'a> {
    options: &'a Options,
    workload: &'a Workload,
    /// Tokens count the publishers first and then the subscribers.
    poll: Poll,
    buffer: Vec<u8>,
    publishers: Publishers<'a>,
    subscribers: Subscribers,
    schedule: Schedule,
    window: usize,
    /// How many messages surely still fit the window. The subscribers are looked at only when it runs out.
    credit: usize,
    start: Instant,
    /// When something was last sent, or something awaited last came.
    last_progress: Duration,
}

impl<'a> Run<'a> {
    fn new(options: &'a Options, workload: &'a Workload, audiences: &'a Audiences) -> Result<Self> {
        let delivery = Template::new(workload, |topic, payload| {
            options.protocol.delivery(topic, payload)
        });
        let frame_bytes = delivery.bytes().len();
        let (mut publishers, mut subscribers) =
            setup::connect_all(options, workload, audiences, frame_bytes)?;
        let poll = Poll::new()?;
        for (token, connection) in publishers.iter_mut().chain(&mut subscribers).enumerate() {
            poll.registry()
                .register(&mut connection.stream, Token(token), INTERESTS)?;
        }
        Ok(Self {
            options,
            workload,
            poll,
            buffer: vec![0; READ_BUFFER_BYTES],
            publishers: Publishers::new(publishers, workload, audiences, options.protocol),
            subscribers: Subscribers::new(
                subscribers,
                workload,
                audiences,
                options.protocol,
                delivery,
            ),
            schedule: Schedule::new(options.requests, options.duration, options.rate),
            window: workload.window_messages(frame_bytes),
            credit: 0,
            start: Instant::now(),
            last_progress: Duration::ZERO,
        })
    }

    fn publish_and_receive(&mut self, events: &mut Events) -> Result<()> {
        let timeout = self.options.timeout;
        // indicatif draws nothing unless stderr is a terminal.
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {msg} published")?;
        let bar = ProgressBar::new(PROGRESS_STEPS)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let mut next_drawing = TICK;
        loop {
            let now = self.publish_what_is_due()?;
            let answered = self.publishers.all_idle();
            if answered && self.all_delivered() {
                if self.schedule.is_over(now) {
                    return Ok(());
                }
            } else if now - self.last_progress > timeout {
                return if answered {
                    Ok(())
                } else {
                    Err(setup::stalled(timeout).into())
                };
            }
            if now >= next_drawing {
                bar.set_message(self.schedule.published().to_string());
                bar.set_position((self.schedule.fraction_done(now) * PROGRESS_STEPS as f64) as u64);
                next_drawing = now + TICK;
            }
            self.receive(events, self.time_to_sleep(now))?;
        }
    }

    /// A repeat of the last message would come after it. The answer to a PING comes after that too.
    fn collect_stragglers(&mut self, events: &mut Events) -> Result<()> {
        if !self.all_delivered() {
            return Ok(());
        }
        self.subscribers.ping_all()?;
        self.last_progress = self.start.elapsed();
        while self.subscribers.await_pongs() {
            if self.start.elapsed() - self.last_progress > self.options.timeout {
                return Err(setup::stalled(self.options.timeout).into());
            }
            self.receive(events, TICK)?;
        }
        Ok(())
    }

    fn all_delivered(&self) -> bool {
        self.subscribers.passed()
            == self.schedule.published() * self.workload.deliveries_per_publish() as u64
    }

    /// Returns the time at which it found nothing more to send.
    fn publish_what_is_due(&mut self) -> Result<Duration> {
        loop {
            let now = self.start.elapsed();
            let count =
                self.schedule
                    .due(now)
                    .min(self.workload.pipeline.min(self.window) as u64) as usize;
            if count == 0 || !self.publishers.any_idle() || !self.take_credit(count) {
                return Ok(now);
            }
            if self
                .schedule
                .next_moment()
                .is_some_and(|due| now > due + self.options.timeout)
            {
                let timeout = self.options.timeout;
                return Err(format!(
                    "the rate is too high: publishing fell {timeout:?} behind its schedule"
                )
                .into());
            }
            self.publishers.publish(count, &mut self.schedule, now)?;
            self.last_progress = now;
        }
    }

    fn take_credit(&mut self, count: usize) -> bool {
        if self.credit < count {
            self.credit =
                self.window - self.subscribers.longest_backlog(&self.publishers.ledger) as usize;
        }
        self.credit
            .checked_sub(count)
            .map(|left| self.credit = left)
            .is_some()
    }

    fn time_to_sleep(&self, now: Duration) -> Duration {
        match self.schedule.next_moment() {
            _ if self.options.spin => Duration::ZERO,
            Some(due) if due > now => (due - now).saturating_sub(SPIN_AHEAD).min(TICK),
            // Whatever is due already waits for a reply or a delivery, and those end the sleep.
            _ => TICK,
        }
    }

    fn receive(&mut self, events: &mut Events, sleep: Duration) -> Result<()> {
        while let Err(error) = self.poll.poll(events, Some(sleep)) {
            if error.kind() != ErrorKind::Interrupted {
                return Err(error.into());
            }
        }
        for event in events.iter() {
            let Token(token) = event.token();
            match token.checked_sub(self.workload.publishers) {
                None => self
                    .serve_publisher(token, event)
                    .context(format_args!("publisher {token}"))?,
                Some(index) => self
                    .serve_subscriber(index, event)
                    .context(format_args!("subscriber {index}"))?,
            }
        }
        Ok(())
    }

    fn serve_publisher(&mut self, index: usize, event: &Event) -> Result<()> {
        let input = read_once(
            &mut self.publishers.connections[index],
            event,
            &self.poll,
            &mut self.buffer,
        )?;
        if self.publishers.receive(index, input)? {
            self.last_progress = self.start.elapsed();
        }
        Ok(self.publishers.connections[index].flush()?)
    }

    fn serve_subscriber(&mut self, index: usize, event: &Event) -> Result<()> {
        let input = read_once(
            &mut self.subscribers.connections[index],
            event,
            &self.poll,
            &mut self.buffer,
        )?;
        let now = self.start.elapsed();
        if self
            .subscribers
            .receive(index, input, now, &self.publishers.ledger)?
        {
            self.last_progress = now;
        }
        Ok(self.subscribers.connections[index].flush()?)
    }
}

/// Reads once for an event, so that a busy connection cannot keep the others waiting.
fn read_once<'b>(
    connection: &mut Connection,
    event: &Event,
    poll: &Poll,
    buffer: &'b mut [u8],
) -> Result<&'b [u8]> {
    if !(event.is_readable() || event.is_read_closed() || event.is_error()) {
        return Ok(&[]);
    }
    let input = connection.read(buffer)?;
    // Events come on edges only. Registering again brings a new one for the bytes, or the end, still unread.
    if input.len() == READ_BUFFER_BYTES || event.is_read_closed() {
        poll.registry()
            .reregister(&mut connection.stream, event.token(), INTERESTS)?;
    }
    Ok(input)
}
