"""Debian's Prometheus and promtool, with the alert rules as they are shipped."""

import json
import re
import subprocess
from contextlib import ExitStack

import pytest
import redis
import servers
from support import CLIENTS, HOST, SERVER, background, connect, eventually, http_get, run, subscribed
from upstreams import linked, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast has metrics-port")

PROGRAMS = CLIENTS / "operations/usr/bin"
RULES = servers.ROOT / "docs/examples/alerts.yml"

# For each alert: a series, its values while all is well, and values that must fire the alert.
STEADY, RISING = "7x20", "0+20x20"
CASES = {
    "AecastDown": ('up{job="aecast"}', "1x20", "0x20"),
    "AecastUpstreamDown": ("aecast_upstream_up", "1x20", "0x20"),
    "AecastUpstreamShardDown": ("aecast_upstream_shards_up", "100x20", "99x20"),
    "AecastUpstreamSplit": ("aecast_upstream_other_masters", "0x20", "1x20"),
    "AecastUpstreamLost": ("aecast_upstream_losses_total", STEADY, RISING),
    "AecastClientsUnanswered": ("aecast_upstream_clients_closed_total", STEADY, RISING),
    "AecastClientsCut": ("aecast_clients_cut_total", STEADY, RISING),
    "AecastPublishesRefused": ("aecast_publishes_refused_total", STEADY, RISING),
    "AecastRestarted": ("aecast_uptime_seconds", "0+60x20", "0+60x15 0+60x5"),
    "AecastSubscriberBehind": ("aecast_largest_backlog_bytes", "1e6x20", "9e6x20"),
    "AecastMemoryNearlyFull": ("aecast_memory_used_bytes", "80x20", "95x20"),
    "AecastConnectionsNearlyFull": ("aecast_clients", "80x20", "95x20"),
    "AecastConnectionsRefused": ("aecast_connections_refused_total", STEADY, RISING),
    "AecastAccessRefused": ("aecast_logins_refused_total", STEADY, RISING),
    "AecastHandshakesFailing": ("aecast_tls_handshakes_failed_total", "0+1x20", RISING),
    "AecastLoopStalled": ("aecast_longest_turn_seconds", "0.02x20", "0.5x20"),
}
LIMITS = ["aecast_upstream_shards", "aecast_memory_limit_bytes", "aecast_clients_limit"]


def test_each_rule_fires_for_its_own_fault_alone(tmp_path):
    run([PROGRAMS / "promtool", "check", "rules", RULES])
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(CASES)

    def scenario(fault):
        values = dict.fromkeys(LIMITS, "100x20")
        values |= {series: bad if alert == fault else good for alert, (series, good, bad) in CASES.items()}
        expected = [{"labels": f'{{alertname="{fault}"}}', "value": 1}] if fault else []
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": text} for name, text in values.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "20m", "exp_samples": expected}],
        }

    tests = tmp_path / "tests.yml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [scenario(name) for name in [None, *CASES]]}))
    run([PROGRAMS / "promtool", "test", "rules", tests])


def test_the_page_passes_the_lint_and_has_all_that_the_rules_read(start):
    port = servers.free_port()
    start("--upstream", url(start().port), "--metrics-port", port)
    page = http_get(port, "/metrics")
    run([PROGRAMS / "promtool", "check", "metrics"], input=page.encode())
    assert set(re.findall(r"aecast_\w+", RULES.read_text())) <= set(re.findall(r"^aecast_\w+", page, re.MULTILINE))


def test_a_cut_subscriber_and_a_lost_upstream_fire_their_alerts(start, tmp_path):
    metrics_port, port = servers.free_port(), servers.free_port()
    job = {"job_name": "aecast", "static_configs": [{"targets": [f"{HOST}:{metrics_port}"]}]}
    pace = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config = {"global": pace, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    command = [PROGRAMS / "prometheus", "--config.file=config.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={HOST}:{port}"]

    def ask(query):
        answer = http_get(port, f"/api/v1/query?query={query}")
        return json.loads(answer)["data"]["result"] if answer else []

    def firing():
        names = {sample["metric"]["alertname"] for sample in ask("ALERTS{alertstate='firing'}")}
        # A busy machine can bring this one about.
        return names - {"AecastLoopStalled"}

    with background(command, cwd=tmp_path, stderr=subprocess.DEVNULL), ExitStack() as upstream_is_up:
        upstream = upstream_is_up.enter_context(servers.running("redis"))
        limit = ("--client-output-buffer-limit", "pubsub 64kb 0 0")
        relay = linked(start("--upstream", url(upstream.port), "--metrics-port", metrics_port, *limit))
        eventually(lambda: ask("aecast_upstream_up==1"), "a scrape")
        assert firing() == set()

        with connect(relay.port) as client:
            with subscribed(client, "video"):
                client.publish("video", b"x" * 100_000)
                eventually(lambda: firing() == {"AecastClientsCut"}, "the alert for the cut")

            upstream_is_up.close()
            eventually(lambda: "AecastUpstreamLost" in firing(), "the alert for the loss")
            with pytest.raises(redis.ConnectionError):
                client.publish("video", b"x")
        expected = {"AecastClientsCut", "AecastUpstreamLost", "AecastUpstreamDown", "AecastClientsUnanswered"}
        eventually(lambda: firing() == expected, "the alerts for the outage")
