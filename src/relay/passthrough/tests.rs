//! Pass-through on a bare server, with the test in the place of the upstream.

use super::{Conduits, conduit_written, markers, take_from_conduit};
use crate::client::{ClientId, Kind};
use crate::relay::Relay;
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

#[test]
fn a_publish_counts_a_receiver_whose_subscribe_ends_before_the_message_comes() {
    let (mut rig, publisher) = client_with_get_in_flight();
    let subscriber = rig.connect();
    rig.client_says(subscriber, &["PSUBSCRIBE a* b*"]);
    rig.link_says("+PONG >3 +psubscribe +a* :1");
    rig.client_says(publisher, &["PUBLISH a x"]);
    conduit_says(&mut rig, publisher, "+value :1");
    rig.link_says(">3 +psubscribe +b* :2 >4 +pmessage +a* +a +x");
    assert!(rig.sent_to_client(subscriber).ends_with("pmessage a* a x"));
    assert_eq!(rig.sent_to_client(publisher), "+value :1");
}

/// A RESP3 subscriber whose `GET key` has gone up behind a marker, and that marker as it comes down.
fn subscriber_with_get_in_flight() -> (RelayRig, ClientId, String) {
    let mut rig = RelayRig::new("upstream-passthrough yes");
    let client = rig.connect();
    rig.client_says(client, &["HELLO 3", "SUBSCRIBE news"]);
    rig.link_says("+PONG >3 $9 subscribe $4 news :1");
    rig.client_says(client, &["GET key"]);
    Conduits::of(&mut rig.server).next_to_connect().unwrap();
    sent_up_conduit(&mut rig, client);
    conduit_says(&mut rig, client, "%1 $2 id :5");
    let channel = format!("__aecast__:marker:{}", rig.server.run_id);
    assert!(
        rig.sent_up_link()
            .ends_with(&format!("SSUBSCRIBE {channel}"))
    );
    rig.link_says(&format!(">3 +ssubscribe +{channel} :1"));
    assert_eq!(sent_up_conduit(&mut rig, client), "");
    let relay = Relay::of(&mut rig.server);
    let canary = relay.topology.canary_link().unwrap();
    assert!(text(relay.output(canary)).ends_with("SPUBLISH __aecast__:marker:canary "));
    for reply in ["%1 +mode +standalone", ":0"] {
        relay.receive(canary, &bytes(reply)).unwrap();
    }
    rig.settle();
    let request = format!("*3 SPUBLISH {channel} 0.1.1 *2 GET key");
    assert_eq!(sent_up_conduit(&mut rig, client), request);
    rig.sent_to_client(client);
    (rig, client, format!(">3 +smessage +{channel} +0.1.1"))
}

#[test]
fn a_reply_takes_the_place_of_its_marker_whichever_road_is_faster() {
    for is_link_first in [true, false] {
        let (mut rig, client, marker) = subscriber_with_get_in_flight();
        let link = format!(">3 +message +news +early {marker} >3 +message +news +late");
        if is_link_first {
            rig.link_says(&link);
        }
        conduit_says(&mut rig, client, ":1 +value");
        if !is_link_first {
            assert_eq!(rig.sent_to_client(client), "");
            rig.link_says(&link);
        }
        let expected = ">3 message news early +value >3 message news late";
        assert_eq!(rig.sent_to_client(client), expected);
    }
}

#[test]
fn a_reply_waits_for_no_marker_that_was_refused() {
    let (mut rig, client, _) = subscriber_with_get_in_flight();
    conduit_says(&mut rig, client, "-NOPERM +value");
    assert_eq!(rig.sent_to_client(client), "+value");
}

#[test]
fn a_marker_that_a_fence_overtakes_is_given_up() {
    let (mut rig, client, _) = subscriber_with_get_in_flight();
    conduit_says(&mut rig, client, ":0 +value");
    markers::cron(&mut rig.server);
    rig.settle();
    assert_eq!(rig.sent_up_link(), "*1 PING");
    assert_eq!(rig.sent_to_client(client), "");
    rig.link_says(">3 +message +news +late +PONG");
    markers::cron(&mut rig.server);
    rig.settle();
    assert_eq!(rig.sent_to_client(client), "+value >3 message news late");
}

#[test]
fn a_marker_is_awaited_until_the_link_is_lost() {
    let (mut rig, client, marker) = subscriber_with_get_in_flight();
    conduit_says(&mut rig, client, ":1 +value");
    for forged in ["0.1.2", "0.0.1", "4000000000.1.1", "0.1", ""] {
        rig.link_says(&marker.replace("0.1.1", forged));
    }
    rig.link_says(">3 +message +news +early");
    assert_eq!(rig.sent_to_client(client), "");
    let relay = Relay::of(&mut rig.server);
    let link = relay.link_for(Kind::Channel, b"").unwrap();
    relay.fail(link, "the test has cut it");
    rig.settle();
    assert_eq!(rig.sent_to_client(client), ">3 message news early +value");
}
