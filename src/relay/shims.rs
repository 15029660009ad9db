//! The former names of the relay's entry points, until their callers have moved to the new ones.
#![allow(dead_code)]

use super::passthrough::Conduits;
use super::{LinkId, Relay, handlers, passthrough};
use crate::client::ClientId;
use crate::server::Server;

impl Server {
    pub fn as_relay(&self) -> Option<&Relay> {
        Relay::find(self)
    }
    pub fn relay(&mut self) -> &mut Relay {
        Relay::of(self)
    }
    pub fn as_passthrough(&self) -> Option<&Conduits> {
        Conduits::find(self)
    }
    pub fn passthrough(&mut self) -> &mut Conduits {
        Conduits::of(self)
    }
    pub fn take_from_upstream(
        &mut self,
        link: LinkId,
        bytes: &[u8],
        most: usize,
        after_exec: bool,
    ) -> handlers::Intake {
        handlers::take_from_link(self, link, bytes, most, after_exec)
    }
    pub fn subscribes_in_vain(&mut self, id: ClientId) -> bool {
        handlers::subscribes_in_vain(self, id)
    }
    pub fn lose_conduit(&mut self, id: ClientId, reason: &str) {
        passthrough::lose_conduit(self, id, reason)
    }
}
