//! The subscribing side: verifies and times each delivery.

use std::time::Duration;

use crate::audience::{Audiences, Ledger};
use crate::connection::Connection;
use crate::error::{Context, Result};
use crate::frame::Template;
use crate::latency::Latencies;
use crate::protocol::{PONG, Protocol, Reply};
use crate::verify::{Faults, Verifier};
use crate::workload::Workload;

struct Subscriber {
    verifier: Verifier,
    awaits_pong: bool,
}

pub struct Subscribers {
    pub connections: Vec<Connection>,
    pub latencies: Latencies,
    members: Vec<Subscriber>,
    publishers: usize,
    protocol: Protocol,
    template: Template,
    faults: Faults,
    /// The sum of [`Verifier::passed`].
    passed: u64,
    pongs_awaited: usize,
}

impl Subscribers {
    pub fn new(
        connections: Vec<Connection>,
        workload: &Workload,
        audiences: &Audiences,
        protocol: Protocol,
        template: Template,
    ) -> Self {
        let subscriber = |index| Subscriber {
            verifier: Verifier::new(audiences.seats_of(index) * workload.publishers),
            awaits_pong: false,
        };
        Self {
            members: (0..connections.len()).map(subscriber).collect(),
            connections,
            latencies: Latencies::new(),
            publishers: workload.publishers,
            protocol,
            template,
            faults: Faults::default(),
            passed: 0,
            pongs_awaited: 0,
        }
    }

    /// Takes what a subscriber read at `now`, and says whether any of it was waited for.
    pub fn receive(
        &mut self,
        index: usize,
        input: &[u8],
        now: Duration,
        ledger: &Ledger,
    ) -> Result<bool> {
        let connection = &mut self.connections[index];
        let subscriber = &mut self.members[index];
        let now_ns = now.as_nanos() as u64;
        let frame_bytes = self.template.bytes().len();
        let passed_before = subscriber.verifier.passed();
        let mut pinged = false;
        let mut ponged = false;
        connection.tail.feed(input, |input| {
            if let Some((stamp, count)) = self.template.recognize(input)
                && let Some(seat) = ledger.audiences.seat(index, stamp.channel)
                && stamp.sequence + count <= ledger.sent(stamp.channel, stamp.publisher)
                && stamp.sent_ns <= now_ns
            {
                subscriber.verifier.check(
                    seat * self.publishers + stamp.publisher,
                    stamp.sequence..stamp.sequence + count,
                    &mut self.faults,
                );
                self.latencies.record(now_ns - stamp.sent_ns, count);
                return Ok(Some(count as usize * frame_bytes));
            }
            let Some((reply, length)) = self.protocol.parse(input)? else {
                return Ok(None);
            };
            match reply {
                Reply::Message => self.faults.damaged += 1,
                Reply::Pong => ponged |= std::mem::take(&mut subscriber.awaits_pong),
                Reply::Ping => pinged = true,
                Reply::Notice => {}
                Reply::Published | Reply::Subscribed => {
                    return Err("the server sent a reply that nothing asked for".into());
                }
            }
            Ok(Some(length))
        })?;
        if pinged {
            connection.send(PONG)?;
        }
        let newly_passed = subscriber.verifier.passed() - passed_before;
        self.passed += newly_passed;
        self.pongs_awaited -= usize::from(ponged);
        Ok(ponged || newly_passed > 0)
    }

    /// How many deliveries are no longer waited for.
    pub fn passed(&self) -> u64 {
        self.passed
    }

    /// How many messages the slowest subscriber is behind.
    pub fn longest_backlog(&self, ledger: &Ledger) -> u64 {
        let backlog = |(index, subscriber): (usize, &Subscriber)| {
            ledger.owed_to(index) - subscriber.verifier.passed()
        };
        self.members
            .iter()
            .enumerate()
            .map(backlog)
            .max()
            .unwrap_or(0)
    }

    pub fn ping_all(&mut self) -> Result<()> {
        for (index, (connection, subscriber)) in self
            .connections
            .iter_mut()
            .zip(&mut self.members)
            .enumerate()
        {
            connection
                .send(self.protocol.ping())
                .context(format_args!("subscriber {index}"))?;
            subscriber.awaits_pong = true;
        }
        self.pongs_awaited = self.members.len();
        Ok(())
    }

    pub fn await_pongs(&self) -> bool {
        self.pongs_awaited > 0
    }

    /// The faults so far, with whatever has not come counted as lost.
    pub fn faults(&self, ledger: &Ledger) -> Faults {
        let missing = |(index, subscriber): (usize, &Subscriber)| {
            subscriber.verifier.missing(ledger.owed_to(index))
        };
        Faults {
            lost: self.members.iter().enumerate().map(missing).sum(),
            ..self.faults
        }
    }
}
