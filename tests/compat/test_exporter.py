"""Debian's prometheus-redis-exporter, which reads CONFIG, INFO, LATENCY, SLOWLOG and CLIENT LIST."""

import json
import re

import servers
from support import CLIENTS, HOST, background, eventually, http_get, subscribed

EXPORTER = CLIENTS / "debian/usr/bin/prometheus-redis-exporter"


def scrape(port):
    """The samples by name and labels, of which there are none while the exporter is still starting."""
    lines = (http_get(port, "/metrics") or "").splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def test_a_scrape_has_the_metrics_and_logs_no_error(server, admin, tmp_path):
    port, log = servers.free_port(), tmp_path / "exporter.log"
    command = [EXPORTER, f"-redis.addr=redis://{HOST}:{server.port}", f"-web.listen-address={HOST}:{port}"]
    command += ["-log-format=json", "-export-client-list", "-include-config-metrics", "-ping-on-connect"]
    admin.config_set("slowlog-log-slower-than", 0)
    with log.open("w") as output, background(command, stderr=output, env={}), subscribed(admin, "news"):
        for n in range(3):
            admin.publish("news", n)
        admin.pipeline(transaction=False).execute_command("PUBLISH").execute(raise_on_error=False)
        metrics = eventually(lambda: scrape(port), "the exporter")

    exact = {
        "redis_up": 1,
        'redis_exporter_last_scrape_error{err=""}': 0,
        "redis_pubsub_channels": 1,
        "redis_pubsub_patterns": 0,
        "redis_connected_clients": 3,
        "redis_rejected_connections_total": 0,
        "redis_config_maxclients": int(admin.config_get("maxclients")["maxclients"]),
        'redis_commands_total{cmd="publish"}': 3,
        'redis_commands_failed_calls_total{cmd="publish"}': 0,
        'redis_db_keys{db="db0"}': 0,
    }
    assert {name: metrics.get(name) for name in exact} == exact
    positive = [
        "redis_memory_used_bytes",
        "redis_memory_used_rss_bytes",
        "redis_net_input_bytes_total",
        "redis_net_output_bytes_total",
        "redis_commands_processed_total",
        "redis_slowlog_length",
        "redis_start_time_seconds",
        'redis_latency_percentiles_usec_count{cmd="publish"}',
    ]
    assert [name for name in positive if not metrics.get(name)] == []
    alerts = set(re.findall(r"redis_\w+", (servers.ROOT / "docs/operating.md").read_text()))
    assert alerts and alerts - {name.partition("{")[0] for name in metrics} == set()
    assert sum(name.startswith("redis_connected_clients_details{") for name in metrics) == 3
    assert any(name.startswith("redis_instance_info{") and 'role="master"' in name for name in metrics)
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} == {"info"}, log.read_text()
