//! The relay's handlers on a bare server, with the test in the place of the upstream.

use crate::sim::rig::RelayRig;

#[test]
fn a_subscription_is_confirmed_only_once_the_upstream_has_it() {
    let mut rig = RelayRig::new("");
    let [first, second] = [rig.connect(), rig.connect()];
    rig.client_says(first, &["SUBSCRIBE news"]);
    // The PING is a fence: messages from before the request are not for this client.
    assert_eq!(rig.sent_up_link(), "*1 PING *2 SUBSCRIBE news");
    rig.link_says("+PONG");
    assert_eq!(rig.sent_to_client(first), "");
    rig.link_says(">3 $9 subscribe $4 news :1");
    assert_eq!(rig.sent_to_client(first), "*3 subscribe news :1");

    // The two share one subscription upstream, and one copy of each message.
    rig.client_says(second, &["SUBSCRIBE news"]);
    assert_eq!(rig.sent_up_link(), "*1 PING");
    rig.link_says(">3 $7 message $4 news $3 old +PONG");
    assert_eq!(rig.sent_to_client(first), "*3 message news old");
    assert_eq!(rig.sent_to_client(second), "*3 subscribe news :1");
    rig.link_says(">3 $7 message $4 news $2 hi");
    assert_eq!(rig.sent_to_client(first), "*3 message news hi");
    assert_eq!(rig.sent_to_client(second), "*3 message news hi");
}

#[test]
fn a_local_reply_waits_for_the_upstreams_answer_to_an_earlier_publish() {
    let mut rig = RelayRig::new("");
    let client = rig.connect();
    rig.client_says(client, &["PUBLISH news hi", "ECHO after"]);
    assert_eq!(rig.sent_up_link(), "*3 PUBLISH news hi");
    assert_eq!(rig.sent_to_client(client), "");
    rig.link_says(":7");
    assert_eq!(rig.sent_to_client(client), ":7 after");
}
