//! What pass-through does when the core calls on its extensions.

use super::conduit::Conduits;
use super::state::Passthrough;
use super::{closing, handlers, markers, order, traffic};
use crate::client::{ClientId, Kind};
use crate::command_table::CommandId;
use crate::relay::Relay;
use crate::relay::handlers::CONDUITS_FIELD;
use crate::resp::{Argv, Repeat};
use crate::server::{Hooks, InfoSection, Progress, Server};

pub struct PassthroughHooks;

impl Hooks for PassthroughHooks {
    fn unknown_command(&self, server: &mut Server, id: ClientId, argv: &Argv) -> Option<Progress> {
        handlers::take_unknown(server, id, argv)
    }

    fn unknown_batch(
        &self,
        server: &mut Server,
        id: ClientId,
        requests: &[u8],
        count: usize,
    ) -> bool {
        handlers::pass_batch(server, id, requests, count)
    }

    /// Behind a passed command, publishes go up the conduit one by one.
    fn publish_batch(
        &self,
        server: &mut Server,
        id: ClientId,
        _: Kind,
        _: &[Repeat],
    ) -> Option<usize> {
        handlers::owes(server, id).then_some(0)
    }

    fn keeps_waiting(
        &self,
        server: &mut Server,
        id: ClientId,
        row: Option<CommandId>,
        _: &Argv,
    ) -> bool {
        match row {
            Some(row) => handlers::note_request(server, id, row),
            None if server.clients[id].is_subscribed() => markers::send_canary_early(server, id),
            None => {}
        }
        false
    }

    fn owes_replies(&self, server: &Server, id: ClientId) -> bool {
        handlers::owes(server, id)
    }

    fn defer_error(&self, server: &mut Server, id: ClientId, text: &[u8]) {
        handlers::defer_error(server, id, text);
    }

    fn defer_status(&self, server: &mut Server, id: ClientId, text: &str) {
        handlers::defer_status(server, id, text);
    }

    fn client_stopped(&self, server: &mut Server, id: ClientId) {
        closing::client_stopped(server, id);
    }

    fn client_freed(&self, server: &mut Server, id: ClientId) {
        Passthrough::of(&mut server.extensions).forget(id);
    }

    fn has_work(&self, server: &Server) -> bool {
        let passthrough = server.extensions.get::<Passthrough>();
        passthrough.is_some_and(Passthrough::has_work)
    }

    fn before_sleep(&self, server: &mut Server) {
        closing::follow_master(server);
        handlers::wake_redirecting(server);
        traffic::resume_conduits(server);
        order::advance(server);
        let stray_loans = std::mem::take(&mut Conduits::of(server).stray_loans);
        if !stray_loans.is_empty() {
            let relay = Relay::of(server);
            stray_loans.into_iter().for_each(|loan| relay.repay(loan));
            // The relay's own hook has run, and others may be waiting for their fence.
            relay.advance();
        }
    }

    fn cron(&self, server: &mut Server) {
        markers::cron(server);
        closing::cron(server);
    }

    fn add_to_info(&self, server: &Server, sections: &mut Vec<InfoSection>) {
        let conduits = Conduits::find(server).map_or(0, Conduits::len);
        let relays = sections.first_mut().expect("the relay has a section");
        relays
            .fields
            .push((CONDUITS_FIELD.into(), conduits.to_string()));
    }

    fn begin_shutdown(&self, server: &mut Server) {
        closing::begin_shutdown(server);
    }

    fn is_settled(&self, server: &Server) -> bool {
        closing::is_settled(server)
    }
}
