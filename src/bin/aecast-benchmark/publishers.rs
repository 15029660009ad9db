//! The publishing side: sends batches, counts their replies and keeps the record of what was published.

use std::collections::VecDeque;
use std::time::Duration;

use crate::audience::{Audiences, Ledger};
use crate::connection::Connection;
use crate::error::{Context, Result};
use crate::frame::{Stamp, Template};
use crate::protocol::{Envelope, PONG, Protocol, Reply};
use crate::schedule::Schedule;
use crate::workload::Workload;

/// Fixed, so that every server is given the same series of channels.
const CHANNEL_SEED: u64 = 1;

pub struct Publishers<'a> {
    pub connections: Vec<Connection>,
    pub ledger: Ledger<'a>,
    workload: &'a Workload,
    protocol: Protocol,
    replies_awaited: Vec<usize>,
    /// Those whose last batch has been answered in full, longest idle first.
    idle: VecDeque<usize>,
    template: Template,
    envelope: Envelope,
    /// A full batch in its envelope, patched anew for each send.
    batch: Vec<u8>,
    random: fastrand::Rng,
}

impl<'a> Publishers<'a> {
    pub fn new(
        connections: Vec<Connection>,
        workload: &'a Workload,
        audiences: &'a Audiences,
        protocol: Protocol,
    ) -> Self {
        let template = Template::new(workload, |topic, payload| protocol.publish(topic, payload));
        let envelope = protocol.envelope(workload.multi);
        let frames = template.bytes().repeat(workload.pipeline);
        let batch = [envelope.header, &frames, envelope.trailer].concat();
        let publishers = connections.len();
        Self {
            connections,
            ledger: Ledger::new(audiences, publishers),
            workload,
            protocol,
            replies_awaited: vec![0; publishers],
            idle: (0..publishers).collect(),
            template,
            envelope,
            batch,
            random: fastrand::Rng::with_seed(CHANNEL_SEED),
        }
    }

    pub fn any_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    pub fn all_idle(&self) -> bool {
        self.idle.len() == self.connections.len()
    }

    /// Has an idle publisher send the next `count` messages of the schedule, at most a pipeline's worth.
    pub fn publish(&mut self, count: usize, schedule: &mut Schedule, now: Duration) -> Result<()> {
        let publisher = self
            .idle
            .pop_front()
            .expect("the caller saw an idle publisher");
        let frame_bytes = self.template.bytes().len();
        let first = self.envelope.header.len();
        let end = first + count * frame_bytes;
        for frame in self.batch[first..end].chunks_exact_mut(frame_bytes) {
            let channel = self.random.usize(..self.workload.channels);
            let sequence = self.ledger.record(channel, publisher);
            let sent_ns = schedule.take(now).as_nanos() as u64;
            self.template.fill(
                frame,
                Stamp {
                    sent_ns,
                    publisher,
                    sequence,
                    channel,
                },
            );
        }
        self.replies_awaited[publisher] = self.protocol.replies_to_batch(count);
        let connection = &mut self.connections[publisher];
        let sent = if count == self.workload.pipeline {
            connection.send(&self.batch)
        } else {
            connection.send(&[&self.batch[..end], self.envelope.trailer].concat())
        };
        sent.context(format_args!("publisher {publisher}"))
    }

    /// Takes what a publisher has read, and says whether any of it was waited for.
    pub fn receive(&mut self, publisher: usize, input: &[u8]) -> Result<bool> {
        let connection = &mut self.connections[publisher];
        let awaited = &mut self.replies_awaited[publisher];
        let awaited_before = *awaited;
        let mut pinged = false;
        connection.tail.feed(input, |input| {
            let Some((reply, length)) = self.protocol.parse(input)? else {
                return Ok(None);
            };
            match reply {
                Reply::Published | Reply::Pong if *awaited > 0 => *awaited -= 1,
                Reply::Ping => pinged = true,
                Reply::Notice => {}
                _ => return Err("the server sent a reply that nothing asked for".into()),
            }
            Ok(Some(length))
        })?;
        if pinged {
            connection.send(PONG)?;
        }
        if awaited_before > 0 && *awaited == 0 {
            self.idle.push_back(publisher);
        }
        Ok(*awaited < awaited_before)
    }
}
