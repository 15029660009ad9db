"""Every query of the Grafana dashboard, as it is shipped, finds data in a Prometheus that scrapes a relay."""

import json
import re
import subprocess
from urllib.parse import urlencode

import pytest
import servers
from support import CLIENTS, HOST, SERVER, background, eventually, http_get
from upstreams import linked, url

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="only aecast has metrics-port")

DASHBOARD = (servers.ROOT / "docs/examples/grafana.json").read_text()


def test_every_query_finds_data_with_the_labels_of_its_legend(start, tmp_path):
    metrics_port, port = servers.free_port(), servers.free_port()
    linked(start("--upstream", url(start().port), "--metrics-port", metrics_port))
    page = http_get(metrics_port, "/metrics")
    assert set(re.findall(r"aecast_\w+", DASHBOARD)) <= set(re.findall(r"^aecast_\w+", page, re.MULTILINE))

    job = {"job_name": "aecast", "static_configs": [{"targets": [f"{HOST}:{metrics_port}"]}]}
    (tmp_path / "config.yml").write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}))
    command = [CLIENTS / "operations/usr/bin/prometheus", "--config.file=config.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={HOST}:{port}"]

    def ask(query):
        query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
        answer = http_get(port, f"/api/v1/query?{urlencode({'query': query})}")
        return json.loads(answer)["data"]["result"] if answer else []

    targets = [target for panel in json.loads(DASHBOARD)["panels"] for target in panel.get("targets", [])]
    assert len(targets) > 20
    with background(command, cwd=tmp_path, stderr=subprocess.DEVNULL):
        for target in targets:
            samples = eventually(lambda query=target["expr"]: ask(query), target["expr"])
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(samples[0]["metric"])
