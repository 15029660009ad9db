//! The network between a relay and the upstream. Bytes move only when the world says so.

use fastrand::Rng;

use super::author::VALUE_PADDING;
use super::tls::Session;
use crate::sim::machine::{Ending, Shared};
use crate::sim::redis::{Id, Redis};

/// Where a connection will break.
pub struct Doom {
    /// How many more values come down whole.
    pub values: usize,
    /// The part of the next one that still arrives, in hundredths.
    pub part: usize,
    pub ending: Ending,
}

impl Doom {
    /// Most break young, and between two values, since that is where a relay's state changes.
    pub fn new(random: &mut Rng) -> Self {
        let most = random.choice([4, 4, 40]).unwrap();
        let part = random.usize(..100);
        Self {
            values: random.usize(..most),
            part: random.choice([0, part]).unwrap(),
            ending: random.choice([Ending::Reset, Ending::HalfClose]).unwrap(),
        }
    }
}

/// One link or conduit.
pub struct Cable {
    pub relay: usize,
    pub is_link: bool,
    pub wire: Shared,
    pub connection: Id,
    pub session: Option<Session>,
    pub doom: Option<Doom>,
    /// It is passed over until the world next comes to rest, so that the others get ahead.
    pub lags: bool,
    /// It carries nothing until the network heals.
    pub is_frozen: bool,
    /// What has left the upstream and has not arrived.
    pub in_transit: Vec<u8>,
    /// How much padding of stored values has left the upstream.
    pub value_bytes: usize,
}

impl Cable {
    /// One without TLS, on which nothing goes wrong.
    pub fn sound(relay: usize, is_link: bool, wire: Shared, connection: Id) -> Self {
        Self {
            relay,
            is_link,
            wire,
            connection,
            session: None,
            doom: None,
            lags: false,
            is_frozen: false,
            in_transit: Vec::new(),
            value_bytes: 0,
        }
    }

    fn is_still(&self) -> bool {
        self.is_frozen || self.wire.borrow().ending == Some(Ending::Reset)
    }

    /// Whether both ends have closed it.
    pub fn is_gone(&self, redis: &Redis) -> bool {
        self.wire.borrow().closed && redis.connections[self.connection].is_closing
    }

    /// Moves up to `most` bytes to the upstream, and after the last of them the relay's closing.
    /// Returns whether anything happened.
    pub fn carry_up(&mut self, redis: &mut Redis, most: usize) -> bool {
        if self.is_still() {
            return false;
        }
        let wire = &mut *self.wire.borrow_mut();
        let length = most.min(wire.written.len());
        if length > 0 {
            wire.receive(length);
            let bytes = wire.written.drain(..length);
            match &mut self.session {
                Some(session) => redis.receive(self.connection, &session.decrypt(bytes.as_slice())),
                None => redis.receive(self.connection, bytes.as_slice()),
            }
        }
        let has_closed = (wire.closed || wire.finished) && wire.written.is_empty();
        let ends = has_closed && redis.hang_up(self.connection);
        length > 0 || ends
    }

    /// The same, the other way.
    pub fn carry_down(&mut self, redis: &mut Redis, most: usize) -> bool {
        if self.is_still() || self.wire.borrow().ending.is_some() {
            return false;
        }
        self.take_output(redis, most);
        let length = most.min(self.in_transit.len());
        let wire = &mut *self.wire.borrow_mut();
        wire.send(self.in_transit.drain(..length).as_slice());
        let connection = &redis.connections[self.connection];
        let ends = length == 0 && connection.is_closing && connection.output.is_empty();
        if ends {
            let doom = self.doom.as_ref();
            wire.end(doom.map_or(Ending::HalfClose, |doom| doom.ending));
        }
        length > 0 || ends
    }

    /// Takes whole values from the upstream until `wanted` bytes are in transit.
    fn take_output(&mut self, redis: &mut Redis, wanted: usize) {
        let mut bytes = Vec::new();
        while self.in_transit.len() + bytes.len() < wanted
            && let Some(mut value) = redis.connections[self.connection].output.pop_front()
        {
            match &mut self.doom {
                Some(doom) if doom.values == 0 => {
                    value.truncate(value.len() * doom.part / 100);
                    redis.connections[self.connection].output.clear();
                    redis.close(self.connection);
                }
                Some(doom) => doom.values -= 1,
                None => {}
            }
            bytes.append(&mut value);
        }
        if !self.is_link {
            self.value_bytes += VALUE_PADDING.count_in(&bytes);
        }
        match &mut self.session {
            Some(session) => self.in_transit.append(&mut session.encrypt(&bytes)),
            None => self.in_transit.append(&mut bytes),
        }
    }

    /// Resets it at whatever byte it has come to.
    pub fn cut(&self, redis: &mut Redis) {
        self.wire.borrow_mut().end(Ending::Reset);
        redis.close(self.connection);
    }
}
