//! The measured loop. Each turn reads what has arrived and then lets the idle publishers send.
//!
//! The measurement runs from the first publish to the last reply or delivery. Nothing waits longer than the timeout:
//! a reply that does not come means overload, and a delivery that does not come is a lost message. Once it has begun,
//! a run has an outcome however it ends.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use crate::audience::Audiences;
use crate::connection::Connection;
use crate::cpu;
use crate::error::{Context, Result, stalled};
use crate::frame::Template;
use crate::interrupt;
use crate::outcome::{Ending, Outcome};
use crate::plan::{Plan, Target};
use crate::publishers::Publishers;
use crate::schedule::Schedule;
use crate::setup::{self, Connections};
use crate::subscribers::Subscribers;
use crate::waiting::{Readiness, Waiting};
use crate::workload::Workload;

const INTERESTS: Interest = Interest::READABLE.add(Interest::WRITABLE);
const EVENTS_PER_TURN: usize = 256;
/// A turn reads at least this many subscribers for each message of a batch. The longer a batch keeps the server busy, the
/// less it matters how soon the next one leaves.
const READS_PER_MESSAGE: usize = 4;
const READ_BUFFER_BYTES: usize = 256 << 10;
/// The longest sleep, and how often the progress bar is drawn.
const TICK: Duration = Duration::from_millis(100);
/// The poller's timeouts are whole milliseconds, rounded up, so the last stretch before a due moment is spun.
const SPIN_AHEAD: Duration = Duration::from_millis(2);
/// How long an interrupted run waits for what is on its way.
const DRAIN: Duration = Duration::from_millis(500);
const PROGRESS_STEPS: u64 = 1000;

/// An error means that the run could not begin.
pub fn measure<'a>(
    plan: &Plan,
    target: &'a Target,
    rate: Option<usize>,
    audiences: &Audiences,
) -> Result<Outcome<'a>> {
    let mut events = Events::with_capacity(EVENTS_PER_TURN);
    let mut run = Run::new(plan, target, rate, audiences)?;
    let bar = progress_bar(plan, target, rate)?;
    let failed = |error| Ending::Failed(format!("{error}"));

    let cpu_before = cpu::times(&target.pids)?;
    run.start = Instant::now();
    let mut ending = run
        .publish_and_receive(&mut events, &bar)
        .unwrap_or_else(failed);
    // A server that has died has no clock any more, and then its CPU time is left out.
    let cpu_after = cpu::times(&target.pids).unwrap_or_default();
    let mut elapsed = run.start.elapsed();
    if ending == Ending::Finished {
        elapsed = run.last_progress;
        ending = run.collect_stragglers(&mut events).unwrap_or_else(failed);
    }

    let in_flight = if ending == Ending::Finished {
        0
    } else {
        run.deliveries_awaited()
    };
    let mut faults = run.subscribers.faults(&run.publishers.ledger);
    faults.lost -= in_flight;
    let cpu = cpu_after.into_iter().zip(cpu_before);
    Ok(Outcome {
        target,
        rate,
        rounds: 1,
        ending,
        publishes: run.schedule.published(),
        elapsed,
        latency_ns: run.subscribers.latencies.into_histogram(),
        cpu: cpu
            .map(|(after, before)| after.saturating_sub(before))
            .collect(),
        faults,
        in_flight,
    })
}

/// indicatif draws nothing unless stderr is a terminal.
fn progress_bar(plan: &Plan, target: &Target, rate: Option<usize>) -> Result<ProgressBar> {
    let address = &target.subscribers.endpoint.address;
    let prefix = match rate {
        _ if plan.is_single() => String::new(),
        Some(rate) => format!("{address} at {rate}/s "),
        None => format!("{address} "),
    };
    let style = ProgressStyle::with_template("{prefix}{wide_bar} {percent:>3}%  {msg} published")?;
    Ok(ProgressBar::new(PROGRESS_STEPS)
        .with_style(style)
        .with_prefix(prefix)
        .with_finish(ProgressFinish::AndClear))
}

struct Run<'a> {
    timeout: Duration,
    spin: bool,
    workload: &'a Workload,
    /// Tokens count the publishers first and then the subscribers.
    poll: Poll,
    buffer: Vec<u8>,
    publishers: Publishers<'a>,
    subscribers: Subscribers,
    waiting: Waiting,
    schedule: Schedule,
    window: usize,
    /// How many messages surely still fit the window. The subscribers are looked at only when it runs out.
    credit: usize,
    start: Instant,
    /// When something was last sent, or something awaited last came.
    last_progress: Duration,
}

impl<'a> Run<'a> {
    fn new(
        plan: &'a Plan,
        target: &Target,
        rate: Option<usize>,
        audiences: &'a Audiences,
    ) -> Result<Self> {
        let workload = &plan.workload;
        let publishing = target.publishers.endpoint.protocol;
        let subscribing = target.subscribers.endpoint.protocol;
        let delivery = Template::new(workload, |topic, payload| {
            subscribing.delivery(topic, payload)
        });
        let frame_bytes = delivery.bytes().len();
        let Connections {
            publishers,
            subscribers,
        } = setup::connect_all(plan, target, audiences, frame_bytes)?;
        let poll = Poll::new()?;
        for (token, connection) in publishers.iter().chain(&subscribers).enumerate() {
            let source = &mut SourceFd(&connection.descriptor());
            poll.registry().register(source, Token(token), INTERESTS)?;
        }
        Ok(Self {
            timeout: plan.dialler.timeout,
            spin: plan.spin,
            workload,
            poll,
            buffer: vec![0; READ_BUFFER_BYTES],
            publishers: Publishers::new(publishers, workload, audiences, publishing),
            subscribers: Subscribers::new(subscribers, workload, audiences, subscribing, delivery),
            waiting: Waiting::new(workload.subscribers),
            schedule: Schedule::new(plan.requests, plan.duration, rate),
            window: workload.window_messages(frame_bytes),
            credit: 0,
            start: Instant::now(),
            last_progress: Duration::ZERO,
        })
    }

    fn publish_and_receive(&mut self, events: &mut Events, bar: &ProgressBar) -> Result<Ending> {
        let timeout = self.timeout;
        let mut next_drawing = TICK;
        loop {
            let now = self.publish_what_is_due()?;
            let answered = self.publishers.all_idle();
            if answered && self.deliveries_awaited() == 0 {
                if self.schedule.is_over(now) {
                    return Ok(Ending::Finished);
                }
            } else if now - self.last_progress > timeout {
                return Ok(if answered {
                    Ending::Finished
                } else {
                    Ending::Overloaded(stalled(timeout))
                });
            }
            if interrupt::has_come() {
                return self.drain(events);
            }
            // A server that has stopped altogether is left to the test above, which tells loss from a stall.
            if self
                .schedule
                .next_moment()
                .is_some_and(|due| self.last_progress > due + timeout)
            {
                let reason = format!(
                    "the rate is too high: publishing fell {timeout:?} behind its schedule"
                );
                return Ok(Ending::Overloaded(reason));
            }
            if now >= next_drawing {
                bar.set_message(self.schedule.published().to_string());
                bar.set_position((self.schedule.fraction_done(now) * PROGRESS_STEPS as f64) as u64);
                next_drawing = now + TICK;
            }
            self.receive(events, self.time_to_sleep(now))?;
        }
    }

    fn drain(&mut self, events: &mut Events) -> Result<Ending> {
        let deadline = Instant::now() + DRAIN;
        while !(self.publishers.all_idle() && self.deliveries_awaited() == 0)
            && Instant::now() < deadline
        {
            self.receive(events, TICK)?;
        }
        Ok(Ending::Interrupted)
    }

    /// A repeat of the last message would come after it. The answer to a PING comes after that too.
    fn collect_stragglers(&mut self, events: &mut Events) -> Result<Ending> {
        if self.deliveries_awaited() > 0 {
            return Ok(Ending::Finished);
        }
        self.subscribers.ping_all()?;
        self.last_progress = self.start.elapsed();
        while self.subscribers.await_pongs() {
            if interrupt::has_come() {
                return Ok(Ending::Interrupted);
            }
            if self.start.elapsed() - self.last_progress > self.timeout {
                return Ok(Ending::Overloaded(stalled(self.timeout)));
            }
            self.receive(events, TICK)?;
        }
        Ok(Ending::Finished)
    }

    fn deliveries_awaited(&self) -> u64 {
        let owed = self.schedule.published() * self.workload.deliveries_per_publish() as u64;
        owed - self.subscribers.passed()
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
            _ if self.spin => Duration::ZERO,
            Some(due) if due > now => (due - now).saturating_sub(SPIN_AHEAD).min(TICK),
            // Whatever is due already waits for a reply or a delivery, and those end the sleep.
            _ => TICK,
        }
    }

    fn receive(&mut self, events: &mut Events, sleep: Duration) -> Result<()> {
        let sleep = if self.waiting.is_empty() {
            sleep
        } else {
            Duration::ZERO
        };
        while let Err(error) = self.poll.poll(events, Some(sleep)) {
            if error.kind() != ErrorKind::Interrupted {
                return Err(error.into());
            }
        }
        for event in events.iter() {
            let Token(token) = event.token();
            match token.checked_sub(self.workload.publishers) {
                None => self
                    .serve_publisher(token, Readiness::of(event))
                    .context(format_args!("publisher {token}"))?,
                Some(index) => self.waiting.push(index, Readiness::of(event)),
            }
        }
        // The more publishers a turn serves, the more it reads, or the subscribers would fall behind.
        let is_publisher = |event: &&Event| event.token().0 < self.workload.publishers;
        let served = events.iter().filter(is_publisher).count();
        for _ in 0..(READS_PER_MESSAGE + served) * self.workload.pipeline {
            let Some((index, readiness)) = self.waiting.pop() else {
                break;
            };
            self.serve_subscriber(index, readiness)
                .context(format_args!("subscriber {index}"))?;
        }
        Ok(())
    }

    fn serve_publisher(&mut self, index: usize, readiness: Readiness) -> Result<()> {
        let input = read_once(
            &mut self.publishers.connections[index],
            Token(index),
            readiness,
            &self.poll,
            &mut self.buffer,
        )?;
        if self.publishers.receive(index, input)? {
            self.last_progress = self.start.elapsed();
        }
        Ok(self.publishers.connections[index].flush()?)
    }

    fn serve_subscriber(&mut self, index: usize, readiness: Readiness) -> Result<()> {
        let input = read_once(
            &mut self.subscribers.connections[index],
            Token(self.workload.publishers + index),
            readiness,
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
    token: Token,
    readiness: Readiness,
    poll: &Poll,
    buffer: &'b mut [u8],
) -> Result<&'b [u8]> {
    if !(connection.has_more || readiness.has_input) {
        return Ok(&[]);
    }
    let input = connection.read(buffer)?;
    // Events come on edges only. Registering again brings a new one for the bytes, or the end, still unread.
    if connection.has_more || readiness.is_closed {
        poll.registry()
            .reregister(&mut SourceFd(&connection.descriptor()), token, INTERESTS)?;
    }
    Ok(input)
}
