//! What the links are asked as time passes, and at the end.

use super::Topology;
use crate::relay::link::{Expect, Health, LinkId, Role};
use crate::time::Nanos;

impl Topology {
    /// Sends heartbeats, and gives up on links that owe an answer for too long.
    pub fn tick(&mut self, now: Nanos) {
        self.now = now;
        let timeout = self.timeout();
        self.is_starting &= now <= timeout;
        self.judge_pause_probes();
        for id in Vec::from_iter(self.links.keys().copied()) {
            let link = self.links.get_mut(&id).expect("it was listed");
            match link.check(now, timeout) {
                Health::Silent => self.fail(id, &format!("no answer in {} s", self.config.timeout)),
                Health::NeedsHeartbeat if !self.is_stopping => self.send_heartbeat(id),
                _ => {}
            }
        }
        self.settle_slots();
        self.look_for_a_split();
        self.use_main_link_if_best();
    }

    /// Asks again for whatever can change at the server.
    fn send_heartbeat(&mut self, id: LinkId) {
        let link = &self.links[&id];
        match link.role {
            Role::Discovery if link.is_idle() => self.ask_for_masters(),
            Role::Probe if link.is_idle() => self.probe(id),
            Role::Main => self.question_main_link(id),
            _ => {}
        }
        self.links.get_mut(&id).expect("it is up").send_heartbeat();
    }

    /// Starts a shutdown. The heartbeats come back behind all that was published so far.
    pub fn wind_down(&mut self) {
        self.is_stopping = true;
        for link in self.links.values_mut().filter(|link| link.is_up()) {
            link.send(&[b"PING"], Expect::Anything);
        }
    }
}
