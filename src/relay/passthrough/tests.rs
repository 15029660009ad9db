//! Pass-through on a bare server, with the test in the place of the upstream.

use super::{Conduits, conduit_written, take_from_conduit};
use crate::client::ClientId;
use crate::sim::rig::{RelayRig, bytes, text};

fn sent_up_conduit(rig: &mut RelayRig, id: ClientId) -> String {
    let conduit = Conduits::of(&mut rig.server).get(id).unwrap();
    let sent = conduit.output().to_vec();
    conduit_written(&mut rig.server, id, sent.len());
    text(&sent)
}

fn conduit_says(rig: &mut RelayRig, id: ClientId, text: &str) {
    take_from_conduit(&mut rig.server, id, &bytes(text));
    rig.settle();
}

/// A client whose `GET key` has gone up its new conduit.
fn client_with_get_in_flight() -> (RelayRig, ClientId) {
    let mut rig = RelayRig::new("upstream-passthrough yes");
    let client = rig.connect();
    rig.client_says(client, &["GET key"]);
    Conduits::of(&mut rig.server).next_to_connect().unwrap();
    // No command goes behind the login.
    assert_eq!(sent_up_conduit(&mut rig, client), "*2 HELLO 2");
    conduit_says(&mut rig, client, "*2 $2 id :5");
    assert_eq!(sent_up_conduit(&mut rig, client), "*2 GET key");
    (rig, client)
}

#[test]
fn a_reply_is_handed_on_as_it_comes_and_a_local_one_waits_behind_it() {
    let (mut rig, client) = client_with_get_in_flight();
    rig.client_says(client, &["ECHO after"]);
    assert_eq!(rig.sent_to_client(client), "");
    conduit_says(&mut rig, client, "*2 :1");
    assert_eq!(rig.sent_to_client(client), "*2 :1");
    conduit_says(&mut rig, client, ":2");
    assert_eq!(rig.sent_to_client(client), ":2 after");
    assert_eq!(rig.sent_up_link(), "");
}

#[test]
fn a_request_for_the_link_waits_until_the_conduit_owes_nothing() {
    let (mut rig, client) = client_with_get_in_flight();
    rig.client_says(client, &["SUBSCRIBE news"]);
    assert_eq!(rig.sent_to_client(client), "");
    conduit_says(&mut rig, client, "$5 value");
    assert_eq!(rig.sent_up_link(), "*1 PING *2 SUBSCRIBE news");
    rig.link_says("+PONG >3 $9 subscribe $4 news :1");
    assert_eq!(rig.sent_to_client(client), "value *3 subscribe news :1");
}
