"""The Kubernetes manifests, as they are shipped: valid by the API's schema, and right for the server."""

import json
import re
import subprocess

import pytest
import redis
import servers
from support import CLIENTS, SERVER, assert_delivers, connect, eventually, http_get, run

pytestmark = pytest.mark.skipif(SERVER != "aecast", reason="the manifests are aecast's")

MANIFESTS = servers.ROOT / "docs/examples/kubernetes.yaml"
TOOLS = CLIENTS / "kubernetes/bin"


def is_valid(path, version):
    command = [TOOLS / "kubernetes-validate", "--strict", "--kubernetes-version", version, path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # A kind that it has no schema for is only a warning.
    return done.returncode == 0 and done.stdout.count("passed for resource") == MANIFESTS.read_text().count("\nkind: ")


@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_the_manifests_follow_the_schema(version, tmp_path):
    assert is_valid(MANIFESTS, version)
    misspelt = tmp_path / "misspelt.yaml"
    misspelt.write_text(MANIFESTS.read_text().replace("readinessProbe", "readynessProbe"))
    assert not is_valid(misspelt, version)


def test_a_relay_runs_as_the_pod_would(start, tmp_path):
    to_json = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(open(sys.argv[1])))))"
    kinds = {each["kind"]: each for each in json.loads(run([TOOLS / "python", "-c", to_json, MANIFESTS]))}
    (container,) = kinds["Deployment"]["spec"]["template"]["spec"]["containers"]
    mounts = {mount["name"]: tmp_path / mount["mountPath"][1:] for mount in container["volumeMounts"]}
    for folder in mounts.values():
        folder.mkdir(parents=True)
    config = kinds["ConfigMap"]["data"]["aecast.conf"]
    (mounts["config"] / "aecast.conf").write_text(config.replace(" /etc/", f" {tmp_path}/etc/"))

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = [container[probe]["httpGet"] for probe in ("livenessProbe", "readinessProbe")]
    assert all(f"metrics-port {ports[probe['port']]}\n" in config for probe in probes)

    manual = (servers.ROOT / "docs/deploying.md").read_text()
    secret = re.search(r"cat > secret.conf <<'EOF'\n(.*?)EOF", manual, re.DOTALL)[1]
    metrics_port = servers.free_port()
    with servers.running("redis", "--requirepass", "REDIS-PASSWORD") as upstream:
        (mounts["secret"] / "secret.conf").write_text(secret.replace("redis:6379", f"127.0.0.1:{upstream.port}"))
        relay = start(tmp_path / container["command"][1][1:], "--metrics-port", metrics_port)
        eventually(lambda: all(http_get(metrics_port, probe["path"]) for probe in probes), "both probes to pass")
        with connect(relay.port, password="CLIENT-PASSWORD") as client:
            assert_delivers(client, client)
        with pytest.raises(redis.AuthenticationError), connect(relay.port) as stranger:
            stranger.ping()
