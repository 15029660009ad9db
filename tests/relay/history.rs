//! History and queue groups in a relay.

use crate::common::{Kept, Server, eventually, refused_start};
use crate::mock::Mock;
use crate::{Script, pair, wait_for, words};

const RULE: [&str; 2] = ["--history", "p.* 100 600"];

fn await_patterns(upstream: &Server, count: i64) {
    let mut admin = upstream.connect();
    eventually("the upstream has the patterns", || {
        admin.call("PUBSUB NUMPAT").integer() == count
    });
}

#[test]
fn it_keeps_what_its_rules_name_while_nobody_listens() {
    let (upstream, relay) = pair(&RULE);
    await_patterns(&upstream, 1);
    let mut publisher = upstream.connect();
    publisher.say("PUBLISH p.a 1; PUBLISH other 1").hear("1; 0");
    let mut client = relay.connect();
    client.say("PUBLISH p.a 2").hear("0");
    wait_for(&relay, "history_messages", "2");

    // The upstream now sends each message twice: for the channel, and for the rule.
    let mut reader = relay.subscriber("SUBSCRIBE __since__:0:p.a");
    client.say("PUBLISH p.a 3").hear("1");
    for number in 1..=3 {
        let kept = Kept::from(reader.read());
        assert_eq!((kept.number, kept.payload), (number, number.to_string()));
    }
    reader.expect_quiet();
    client
        .say("MULTI; SUBSCRIBE __last__:p.a; EXEC")
        .hear("OK; QUEUED; subscribe __last__:p.a 1; message __last__:p.a 3");
    assert_eq!(words(&publisher.call("PUBSUB CHANNELS")), "p.a");

    drop((reader, client));
    relay.connect().ok("CONFIG SET history ''");
    await_patterns(&upstream, 0);
}

#[test]
fn a_lost_link_begins_a_new_epoch() {
    let (upstream, relay) = pair(&[&RULE[..], &["--upstream-loss", "keep"]].concat());
    let mut reader = relay.subscriber("SUBSCRIBE __since__:0:p.a");
    let mut admin = upstream.connect();
    admin.call("PUBLISH p.a before");
    let before = Kept::from(reader.read());

    admin.call("CLIENT KILL TYPE pubsub");
    wait_for(&relay, "upstream_reconnects", "1");
    wait_for(&relay, "upstream_subscriptions", "2");
    admin.call("PUBLISH p.a after");
    let returned = relay.subscriber(&format!("SUBSCRIBE __since__:{}:p.a", before.id()));
    for mut reader in [reader, returned] {
        let after = Kept::from(reader.read());
        assert_ne!(after.epoch, before.epoch);
        assert_eq!((after.number, after.payload.as_str()), (1, "after"));
    }
}

#[test]
fn it_refuses_groups_and_publishing_to_a_name() {
    let (upstream, relay) = pair(&[&RULE[..], &["--queue-groups", "yes"]].concat());
    let mut spy = upstream.subscriber("PSUBSCRIBE __*");
    relay
        .connect()
        .refused("SUBSCRIBE a __group__:g:c", "each relay")
        .refused("SUBSCRIBE __last__:other", "no history rule")
        .say("PUBLISH p.a 1; PUBLISH __last__:p.a 2; PUBLISH p.a 3")
        .hear("0; -ERR __last__:...; 0")
        .say("MULTI; PUBLISH __group__:g:c 1; SUBSCRIBE __group__:g:c; EXEC")
        .hear("OK; QUEUED; QUEUED; -ERR __last__:...");
    spy.expect_quiet();
}

#[test]
fn an_old_rule_is_held_until_the_new_one_is_confirmed() {
    let (_mock, relay, mut link) = Mock::linked(&RULE);
    link.gets("PSUBSCRIBE p.*").reply(">psubscribe p.* 1");
    let mut admin = relay.connect();
    admin.ok("CONFIG SET history 'p* 100 600'");
    link.gets("PSUBSCRIBE p*")
        .reply(">psubscribe p* 2")
        .gets("PUNSUBSCRIBE p.*");
}

#[test]
fn what_was_heard_in_patches_is_not_offered_as_a_history() {
    let (upstream, relay) = pair(&[]);
    let mut admin = upstream.connect();
    admin.ok("ACL SETUSER default resetchannels &p.a");
    let mut client = relay.connect();
    client.ok("CONFIG SET history 'p.* 100 600'");
    relay.await_log("refuses the pattern of a history rule");
    client.refused("SUBSCRIBE __since__:0:p.a", "NOPERM");

    let mut passer_by = relay.subscriber("SUBSCRIBE p.a");
    admin.call("PUBLISH p.a heard");
    passer_by.hear("message p.a heard");
    drop(passer_by);
    eventually("the relay has left", || {
        admin.call("PUBSUB CHANNELS").list().is_empty()
    });
    admin.check("PUBLISH p.a unheard", ":0\r\n");
    admin.ok("ACL SETUSER default allchannels");
    client.join("SUBSCRIBE __since__:0:p.a");
    admin.call("PUBLISH p.a first");
    let kept = Kept::from(client.read());
    assert_eq!((kept.number, kept.payload.as_str()), (1, "first"));
}

#[test]
fn a_relay_that_knows_nothing_of_views_cannot_have_them_for_its_clients() {
    let upstream = Server::start(&[&RULE[..], &["--queue-groups", "yes"]].concat());
    let relay = crate::relay_to(upstream.port, &[]);
    let mut client = relay.connect();
    for name in ["__group__:g:p.a", "__last__:p.a", "__since__:0:p.a"] {
        client.refused(&format!("SUBSCRIBE {name}"), "a relay cannot share");
    }
    client.refused("PSUBSCRIBE __last__:p.*", "a relay cannot share");
}

#[test]
fn a_glob_of_last_messages_holds_its_pattern_upstream_and_ends_with_the_link() {
    let (upstream, relay) = pair(&RULE);
    await_patterns(&upstream, 1);
    let mut publisher = upstream.connect();
    publisher.call("PUBLISH p.a kept");
    wait_for(&relay, "history_messages", "1");
    let mut reader = relay.subscriber("PSUBSCRIBE __last__:*.a");
    reader.hear("pmessage __last__:*.a p.a kept");
    relay.subscriber("PSUBSCRIBE *.a").join("PUNSUBSCRIBE *.a");
    relay.connect().call("PUBLISH other x");
    publisher.call("PUBLISH q.a live");
    reader.hear("pmessage __last__:*.a q.a live");
    publisher.call("CLIENT KILL TYPE pubsub");
    reader.expect_closed();
    await_patterns(&upstream, 1);
}

#[test]
fn a_store_needs_an_upstream_that_has_streams() {
    let store = ["--history-store", "upstream"];
    assert!(refused_start(&[], &store).contains("needs 'upstream'"));
    let (_upstream, relay) = pair(&[&RULE[..], &store].concat());
    relay
        .connect()
        .refused("PUBLISH p.a 1", "needs Redis 7")
        .refused("SUBSCRIBE __last__:p.a", "needs Redis 7")
        .refused("PUBSUB HISTORY p.a", "needs Redis 7")
        .check("PUBLISH other 1", ":0\r\n");
    wait_for(&relay, "upstream_history_store", "refused");
    wait_for(&relay, "upstream_history_channels", "0");
}
