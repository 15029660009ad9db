//! Where the links lead, and how soon, with no other part of the relay.

mod network;

use super::News;
use crate::client::Kind;
use crate::time::SECOND;
use network::{Network, State, TICK};

const ONE_URL: &str = "upstream redis://redis";
const TWO_URLS: &str = "upstream redis://10.0.0.0 redis://10.0.0.1";

/// Linked to server 0, whose replicas the others are.
fn linked(settings: &str) -> Network {
    let mut network = Network::new(settings);
    network.servers[1].is_replica = true;
    network.servers[2].is_replica = true;
    network.time_until(|it| it.linked_to() == Some(0));
    network
}

fn fail_over(network: &mut Network) {
    network.servers[0].is_replica = true;
    network.servers[1].is_replica = false;
}

#[test]
fn one_url_is_looked_up_again_and_leads_to_the_new_master_within_five_seconds() {
    // The failover falls anywhere between two heartbeats, and the name follows at any time after.
    for before in 0..10 {
        for between in 0..50 {
            let mut network = linked(ONE_URL);
            network.wait(before * TICK);
            fail_over(&mut network);
            network.wait(between * TICK);
            assert_eq!(network.linked_to(), Some(0));
            network.name = [1].into();
            let time = network.time_until(|it| it.linked_to() == Some(1));
            assert!(time < 5 * SECOND, "{time} after {before} and {between}");
            assert_eq!(network.topology.counters.losses, 1);
            assert_eq!(
                network.topology.server_changes, 1,
                "conduits have to follow"
            );
        }
    }
}

#[test]
fn a_name_that_leads_to_both_servers_in_turn_costs_one_link() {
    for name in [[0, 1], [1, 0]] {
        let mut network = linked(ONE_URL);
        fail_over(&mut network);
        network.name = name.into();
        assert!(network.time_until(|it| it.linked_to() == Some(1)) < 5 * SECOND);
        network.wait(20 * SECOND);
        assert_eq!(network.topology.counters.losses, 1);
    }
}

#[test]
fn a_master_that_is_demoted_during_its_pause_is_left_within_five_seconds() {
    for settings in [ONE_URL, TWO_URLS] {
        let mut network = linked(settings);
        network.servers[0].state = State::WritesPaused;
        network.publish(Kind::Channel, "news");
        network.wait(3 * SECOND);
        fail_over(&mut network);
        network.name = [1].into();
        assert!(network.time_until(|it| it.linked_to() == Some(1)) < 5 * SECOND);
    }
}

#[test]
fn a_url_is_looked_up_only_while_it_leads_to_a_replica_and_that_goes_on_working() {
    for (is_replica, lookups) in [(false, 0..=0), (true, 25..=30)] {
        let mut network = linked(ONE_URL);
        network.servers[0].is_replica = is_replica;
        network.lookups = 0;
        network.wait(60 * SECOND);
        assert_eq!(
            (network.linked_to(), network.topology.counters.losses),
            (Some(0), 0)
        );
        assert!(lookups.contains(&network.lookups), "{}", network.lookups);
    }
}

#[test]
fn a_replica_that_is_listed_first_is_never_used_while_a_master_answers() {
    let mut network = Network::new(TWO_URLS);
    network.servers[0].is_replica = true;
    network.time_until(|it| it.linked_to().is_some());
    assert_eq!(
        (network.linked_to(), network.topology.counters.losses),
        (Some(1), 0)
    );
}

#[test]
fn a_lost_link_is_made_again_to_wherever_the_name_then_leads() {
    for outage in 0..100 {
        let mut network = linked(ONE_URL);
        network.servers[0].state = State::Down;
        network.time_until(|it| it.linked_to().is_none());
        assert!(matches!(
            network.topology.news.pop_front(),
            Some(News::Lost(_))
        ));
        network.wait(outage * TICK);
        fail_over(&mut network);
        network.name = [1].into();
        assert!(network.time_until(|it| it.linked_to() == Some(1)) < 4 * SECOND);
    }
}

#[test]
fn a_pause_costs_no_link_whatever_rights_the_user_lacks() {
    let cases: [(&[&str], &str, Kind); 7] = [
        (&[], "*", Kind::Channel),
        (&["PING"], "app:*", Kind::Channel),
        (&["PUBLISH"], "app:*", Kind::Shard),
        (&["MULTI", "SPUBLISH"], "*", Kind::Channel),
        (&["MULTI"], "app:*", Kind::Channel),
        (&["MULTI"], "app:news", Kind::Channel),
        (&["MULTI", "PUBLISH"], "app:*", Kind::Shard),
    ];
    for (forbidden, channels, kind) in cases {
        for pause in [State::WritesPaused, State::AllPaused] {
            for is_full in [false, true] {
                let mut network = linked(ONE_URL);
                network.wait(SECOND);
                network.servers[0].forbidden = forbidden;
                network.servers[0].channels = Some(channels);
                network.servers[0].is_full = is_full;
                // The second pause finds the standby as the first has left it.
                for _ in 0..2 {
                    let case = format!("{forbidden:?} {channels} {pause:?} {is_full}");
                    sit_out(&mut network, pause, kind, &case);
                }
            }
        }
    }
}

fn sit_out(network: &mut Network, pause: State, kind: Kind, case: &str) {
    network.servers[0].state = pause;
    network.publish(kind, "app:news");
    network.wait(60 * SECOND);
    assert!(network.topology.was_paused_lately(), "{case}");
    network.servers[0].state = State::Running;
    network.wait(10 * SECOND);
    assert_eq!(network.topology.counters.losses, 0, "{case}");

    let mut published = std::mem::take(&mut network.servers[0].published);
    published.retain(|it| !it.ends_with("__aecast__:pause"));
    let own = match kind {
        Kind::Shard => "SPUBLISH app:news",
        _ => "PUBLISH app:news",
    };
    if network.servers[0].channels == Some("app:news") {
        published.retain(|it| it != "SPUBLISH app:news");
    }
    assert_eq!(published, [own], "a probe reaches no subscriber: {case}");
}

#[test]
fn a_probe_leaves_a_shard_channel_with_subscribers_alone() {
    let mut network = linked(ONE_URL);
    network.servers[0].forbidden = &["MULTI"];
    network.servers[0].channels = Some("news");
    network.servers[0].shard_listeners = 1;
    network.dropped.insert(network.main_link());
    network.publish(Kind::Channel, "news");
    network.time_until(|it| it.linked_to().is_none());
    assert_eq!(network.servers[0].published, [""; 0]);
}

#[test]
fn a_link_that_dies_during_a_pause_is_given_up() {
    let cases = [
        (State::Running, false, "the pause ends"),
        (State::Stalled, true, "a full server falls silent"),
    ];
    for (state, is_full, what) in cases {
        let mut network = linked(ONE_URL);
        network.wait(SECOND);
        network.servers[0].is_full = is_full;
        network.servers[0].state = State::WritesPaused;
        network.publish(Kind::Channel, "news");
        network.wait(10 * SECOND);
        network.dropped.extend(network.topology.links.keys());
        network.servers[0].state = state;
        network.servers[0].is_full = false;
        let time = network.time_until(|it| it.linked_to().is_none());
        assert!(time <= 5 * SECOND + TICK, "{what}: {time}");
    }
}

#[test]
fn a_standby_that_the_network_has_dropped_hides_no_pause() {
    let mut network = linked(ONE_URL);
    network.wait(SECOND);
    let standby = network.topology.links[&network.main_link()].standby.link;
    network.dropped.insert(standby.unwrap());
    sit_out(&mut network, State::WritesPaused, Kind::Channel, "");
}

#[test]
fn a_pause_may_widen_at_any_step_of_a_probe() {
    for ticks in 0..20 {
        let mut network = linked(ONE_URL);
        network.servers[0].state = State::WritesPaused;
        network.publish(Kind::Channel, "news");
        network.wait(ticks * TICK);
        network.servers[0].state = State::AllPaused;
        network.wait(20 * SECOND);
        assert_eq!(network.topology.counters.losses, 0, "after {ticks}");
    }
}

#[test]
fn a_link_that_is_dead_is_never_taken_for_paused() {
    for state in [State::Running, State::Busy, State::Stalled] {
        for (forbidden, is_full) in [(&[][..], false), (&["MULTI"], false), (&[], true)] {
            let mut network = linked(ONE_URL);
            network.wait(SECOND);
            network.servers[0].is_full = is_full;
            network.servers[0].state = state;
            network.servers[0].forbidden = forbidden;
            // The name now leads to another server, and that one is paused.
            network.servers[1].state = State::AllPaused;
            network.name = [1].into();
            network.dropped.insert(network.main_link());
            network.publish(Kind::Channel, "news");
            let time = network.time_until(|it| {
                assert!(!it.topology.was_paused_lately(), "{state:?} {forbidden:?}");
                it.linked_to().is_none()
            });
            assert_eq!(
                time,
                5 * SECOND + TICK,
                "upstream-timeout, from the next tick"
            );
        }
    }
}

#[test]
fn a_sentinel_is_followed_and_one_that_fails_costs_no_link() {
    let mut network = Network::new("upstream redis://redis:26379\nupstream-sentinel-master main");
    network.name = [2].into();
    network.servers[2].watches = Some(0);
    network.time_until(|it| it.linked_to() == Some(0));

    network.servers[2].state = State::Down;
    network.wait(10 * SECOND);
    assert_eq!(
        (network.linked_to(), network.topology.counters.losses),
        (Some(0), 0)
    );
    network.servers[2].state = State::Running;
    network.wait(5 * SECOND);

    // The old master has not heard of it.
    network.servers[2].watches = Some(1);
    assert!(network.time_until(|it| it.linked_to() == Some(1)) < 2 * SECOND);
}

#[test]
fn a_cluster_is_found_from_any_node_and_its_slots_are_followed() {
    let mut network = Network::new("upstream redis://10.0.0.2");
    let assign = |network: &mut Network, shards| {
        network
            .servers
            .iter_mut()
            .for_each(|it| it.shards = Some(shards));
    };
    // The slot of `a` is 15495.
    let host_of_a = |network: &Network| {
        let id = network.topology.routes().find(Kind::Shard, b"a").link()?;
        Some(network.topology.links[&id].endpoint.host.clone())
    };
    assign(&mut network, [0, 1]);
    network.wait(SECOND);
    assert_eq!(
        network.linked_to(),
        Some(0),
        "the master of the lowest slot"
    );
    assert_eq!(host_of_a(&network).unwrap(), "10.0.0.1");

    network.topology.news.clear();
    assign(&mut network, [0, 2]);
    let time = network.time_until(|it| host_of_a(it).is_some_and(|host| host == "10.0.0.2"));
    assert!(time < 2 * SECOND);
    let news = network.topology.news.pop_front();
    assert!(matches!(
        news,
        Some(News::SlotsMoved {
            is_failover: true,
            ..
        })
    ));
    assert_eq!(
        (network.linked_to(), network.topology.counters.losses),
        (Some(0), 0)
    );
}

#[test]
fn a_shutdown_makes_no_link_again() {
    let mut network = linked(ONE_URL);
    network.topology.wind_down();
    network.topology.fail(network.main_link(), "reset");
    network.wait(10 * SECOND);
    assert!(network.topology.links.is_empty());
}
