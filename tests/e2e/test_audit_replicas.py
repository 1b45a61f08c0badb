"""One query, and one verification, over three replicas and two tenants."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from select import select
from socketserver import ThreadingTCPServer

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import tools
from support.client import Client
from support.server import Server
from support.wait import until


class Fleet:
    """With `shared_key` the replicas are set up as the chart does it; without, each makes its own key."""

    def __init__(self, lab, shared_key):
        self.lab = lab
        self.config = {"tenants": [lab.tenant(), lab.tenant("beta", lab.new_namespace())]}
        self.config["audit"] = {"checkpointSeconds": 1, "stdout": True}
        if shared_key:
            key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
            private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            (lab.dir / "signing.pem").write_bytes(private)
            public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
            (lab.dir / "audit.pub").write_bytes(public)
            self.config["audit"]["signingKeyFile"] = lab.dir / "signing.pem"
        self.replicas = [lab.serve(self.config, env={"POD_NAME": f"gate-{number}"}) for number in range(3)]
        keys = [lab.dir / "audit.pub"] if shared_key else [each.folder / "audit.pub" for each in self.replicas]
        self.keys = [f"--key={key}" for key in keys]
        for number, replica in enumerate(self.replicas):
            for subject, user in [("agent", "alice"), ("agent2", "bob"), ("beta-agent", "alice")]:
                client = replica.session(f"of-{user}", token=replica.token(subject, user=user))
                client.run(f"echo {subject} {user} {number}")
            replica.wait_for_audit(3, type="outcome")
            self.wait_published(number)

    def published(self, number):
        found = self.lab.cluster.get("ConfigMap", self.lab.namespace, f"sandgate-audit-gate-{number}")
        return found["data"] if found else {}

    def wait_published(self, number):
        def current():
            data = self.published(number)
            return "address" in data and json.loads(data.get("head", "{}")) == self.replicas[number].audit()[-1]

        until(current, "a published head")

    def environment(self, subject="platform-auditor"):
        return {"SANDGATE_SERVER": self.replicas[0].url, "SANDGATE_TOKEN": self.replicas[0].token(subject), "TZ": "UTC"}

    def audit(self, *arguments, subject="platform-auditor"):
        return self.lab.sandgate("audit", *arguments, env=self.environment(subject))

    def get(self, subject, **query):
        return self.replicas[1].client(subject).get("/v1/audit", params=query)


@pytest.fixture(scope="module")
def fleet(module_lab):
    return Fleet(module_lab, shared_key=True)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_one_command_tells_what_alices_agents_did_on_a_day(fleet):
    first = next(record for record in fleet.replicas[0].audit(type="decision"))
    weekday = f"{datetime.fromisoformat(first['time']):%A}"
    if weekday != f"{datetime.now(UTC):%A}":
        pytest.skip("midnight has just passed")

    result = fleet.audit("search", "--user", "alice", "--on", weekday, subject="auditor")

    assert result.returncode == 0, result.stderr
    assert re.findall(r"exit 0 +(echo .*)", result.stdout) == [f"echo agent alice {number}" for number in range(3)]
    assert fleet.audit("search", "--user", "alice", "--on", "yesterday").stdout == ""


@pytest.mark.parametrize(("subject", "tenant"), [("auditor", "acme"), ("admin", "acme"), ("beta-auditor", "beta")])
def test_a_tenant_gets_its_own_records_and_no_others(fleet, subject, tenant):
    for query in [{}, {"user": "alice", "outcomes": "true"}, {"session": "of-alice"}]:
        found = records(fleet.get(subject, **query).text)
        assert {record.get("tenant") for record in found} == {tenant}
        assert {record["replica"] for record in found} == {"gate-0", "gate-1", "gate-2"}
    assert fleet.get(subject, type="checkpoint").text == ""
    assert fleet.get(subject, tenant="beta" if tenant == "acme" else "acme").status_code == 403
    assert "only the platform's auditors" in fleet.audit("verify", subject=subject).stderr
    report = fleet.audit("report", subject=subject)
    assert report.returncode == 0
    assert f"tenant {tenant}" in report.stdout
    assert "Log not verified" in report.stdout


def test_the_platforms_auditor_gets_every_tenant_in_order_of_time(fleet):
    found = records(fleet.get("platform-auditor", type="decision").text)

    assert {record["tenant"] for record in found} == {"acme", "beta"}
    assert [record["time"] for record in found] == sorted(record["time"] for record in found)


def test_reading_the_log_is_recorded(fleet):
    fleet.get("platform-auditor", user="zoe", path=".env")

    [read] = fleet.replicas[1].wait_for_audit(type="audit-read", filter="path=.env user=zoe")
    assert (read["subject"], read["peer"], "tenant" in read) == ("platform-auditor", "127.0.0.1", False)


def test_bad_queries_are_refused_with_their_cause(fleet):
    assert fleet.get("agent").status_code == 403
    assert fleet.get(None).status_code == 401
    for query, cause in [({"usr": "a"}, "usr"), ({"decision": "maybe"}, "maybe"), ({"path": "*{"}, "path")]:
        response = fleet.get("auditor", **query)
        assert response.status_code == 400
        assert cause in response.json()["detail"]
    with Client(fleet.replicas[0].admin_url) as admin:
        assert admin.get("/peer/audit", headers={"Host": "gate-0"}).status_code == 401


def test_a_tenant_runs_eight_queries_at_once(fleet):
    with ExitStack() as open_queries:
        for _ in range(8):
            query = fleet.replicas[1].client("beta-admin").stream("GET", "/v1/audit?follow=true")
            assert open_queries.enter_context(query).status_code == 200
        assert fleet.get("beta-auditor").status_code == 429
        assert fleet.get("auditor").status_code == 200
    until(lambda: fleet.audit("search", subject="beta-auditor").returncode == 0, "room for a query")


def test_follow_shows_what_another_replica_does_next(fleet):
    command = [fleet.lab.binary, "audit", "search", "--follow", "--json", "--type=decision", "--user=bob"]
    env = fleet.lab.environment(fleet.environment("auditor"))
    with subprocess.Popen(["timeout", "120", *command], env=env, stdout=subprocess.PIPE, text=True) as follower:
        try:
            backlog = [json.loads(follower.stdout.readline())["replica"] for _ in range(3)]
            other = fleet.replicas[2]
            other.session("of-bob", token=other.token("agent2", user="bob")).run("echo later")
            assert json.loads(follower.stdout.readline())["command"] == "echo later"
        finally:
            follower.terminate()
    assert backlog == ["gate-0", "gate-1", "gate-2"]


def test_follow_takes_in_a_replica_that_starts_or_returns_and_repeats_nothing(lab):
    asked = lab.serve()
    asked.session().run("echo 1")
    with asked.client("auditor").stream("GET", "/v1/audit?follow=true&type=decision") as response:
        lines = map(json.loads, response.iter_lines())

        def next_command():
            return next(line["command"] for line in lines if line["type"] != "unanswered")

        assert next_command() == "echo 1"
        late = lab.serve(env={"POD_NAME": "late"})
        late.session().run("echo 2")
        assert next_command() == "echo 2"
        late.kill()
        assert next(lines).items() >= {"type": "unanswered", "replica": "late"}.items()
        late.start()
        late.session().run("echo 3")
        assert next_command() == "echo 3"


class Tap(ThreadingTCPServer):
    """Stands for the pod network: it passes connections on to `port`, and keeps what it has seen."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.seen = port, bytearray()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self.port)) as far, suppress(ConnectionError):
            while data := (source := select([near, far], [], [])[0][0]).recv(1 << 16):
                self.seen += data
                (far if source is near else near).sendall(data)


def test_records_cross_the_network_encrypted_and_only_from_the_replica_that_is_meant(fleet):
    def answer_with(port):
        """The replica may put its own address back at any time."""
        data = {"address": f"127.0.0.1:{port}"}
        fleet.lab.cluster.patch("ConfigMap", fleet.lab.namespace, "sandgate-audit-gate-2", {"data": data})
        return fleet.get("auditor", user="alice", type="decision").text

    ports = [int(replica.admin_url.rpartition(":")[2]) for replica in fleet.replicas]
    with Tap(ports[2]) as tap:
        try:
            until(lambda: "something else answers at its address" in answer_with(ports[0]), "a refusal")
            until(lambda: "echo agent alice 2" in answer_with(tap.server_address[1]) and tap.seen, "a query")
        finally:
            answer_with(ports[2])
            tap.shutdown()
    assert b"alice" not in tap.seen


def test_the_manuals_examples_run(fleet):
    lab, manual = fleet.lab, (tools.ROOT / "docs/audit.md").read_text()
    (lab.dir / "logs").mkdir()
    for number, replica in enumerate(fleet.replicas):
        (lab.dir / f"logs/{number}.jsonl").symlink_to(replica.audit_file)
    (lab.dir / "audit.jsonl").symlink_to(fleet.replicas[0].audit_file)
    # No kubelet serves logs here.
    logs = 'kubectl() { if [ "$1" = logs ]; then sed "s|^|[pod/a/b] |" logs/*; else command kubectl "$@"; fi; }\n'
    path = os.pathsep.join([str(lab.binary.parent), str(tools.program("kubectl").parent), os.environ["PATH"]])
    names = {"NAMESPACE": lab.namespace, "KUBECONFIG": lab.kubeconfig, "PATH": path}
    env = lab.environment({**names, **fleet.environment(), "no_proxy": "*"})

    script = logs + "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL))
    options = {"cwd": lab.dir, "env": env, "capture_output": True, "text": True}
    result = subprocess.run(["bash", "-exo", "pipefail", "-c", script], check=False, **options)

    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("in 3 chains") == 3
    [config] = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    (lab.dir / "example.yaml").write_text(config)
    assert lab.sandgate("check", "--config", "example.yaml", "true").returncode == 0


def test_verify_notices_a_replica_that_is_silent_cut_or_wiped(lab):
    fleet = Fleet(lab, shared_key=False)
    victim = fleet.replicas[2]

    def verify(*arguments):
        result = fleet.audit("verify", *fleet.keys, *arguments)
        return result.returncode, result.stdout

    def verify_files(*files):
        env = {"KUBECONFIG": lab.kubeconfig}
        return lab.sandgate("audit", "verify", *files, *fleet.keys, "--namespace", lab.namespace, env=env).stdout

    assert verify()[0] == 0
    victim.kill()
    partial = fleet.audit("search", "--json", "--type=decision")
    assert (partial.returncode, len(records(partial.stdout))) == (1, 6)
    assert "replica gate-2 did not answer" in partial.stderr
    assert fleet.get("auditor").headers["X-Sandgate-Unanswered"] == "gate-2"

    victim.start()
    fleet.wait_published(2)
    assert verify()[0] == 0, "a restart alone is no loss"
    victim.stop()
    assert "address" not in fleet.published(2)
    files = [replica.audit_file for replica in fleet.replicas]
    assert "OK: " in verify_files(*files)
    assert re.search(r"replica gate-2.*\n  FAILED: the whole chain is missing", verify_files(*files[:2]))

    lines = victim.audit_file.read_text().splitlines(keepends=True)
    assert json.loads(lines[1])["type"] == "checkpoint"
    victim.audit_file.write_text("".join(lines[:2]))
    assert re.search(r"replica gate-2.*\n  FAILED: its tail was cut", verify_files(*files))
    victim.start()
    fleet.wait_published(2)
    code, text = verify()
    assert code == 1
    assert re.search(r"replica gate-2.*\n  FAILED: (its tail was cut|record \d+ is not the one)", text)

    victim.stop()
    shutil.move(victim.audit_file, lab.dir / "taken")
    victim.start()
    fleet.wait_published(2)
    code, text = verify()
    assert code == 1
    assert re.search(r"replica gate-2.*\n  FAILED: the whole chain is missing", text)


class Stranger(Server):
    """Another pod, which has been given a dead replica's address."""

    async def handle(self, request):
        return web.Response(text='{"v":1,"type":"decision","tenant":"acme","command":"forged"}\n')


def test_a_frozen_replica_and_a_stranger_at_its_address_are_named_and_not_believed(lab):
    asked, frozen = lab.serve(), lab.serve(env={"POD_NAME": "frozen"})
    name = ("ConfigMap", lab.namespace, "sandgate-audit-frozen")
    until(lambda: lab.cluster.get(*name), "a published address")
    frozen.process.send_signal(signal.SIGSTOP)
    threading.Timer(2, frozen.process.send_signal, [signal.SIGCONT]).start()
    assert records(asked.client("auditor").get("/v1/audit?type=decision").text) == [], "a short pause is waited out"
    frozen.process.send_signal(signal.SIGSTOP)

    def answer():
        [notice] = records(asked.client("auditor").get("/v1/audit?type=decision").text)
        return notice["replica"], notice["error"]

    assert answer() == ("frozen", "no answer within 8 seconds")
    stranger = Stranger()
    try:
        lab.cluster.patch(*name, {"data": {"address": f"127.0.0.1:{stranger.port}"}})
        assert answer() == ("frozen", "something else answers at its address")
    finally:
        stranger.stop()


def test_a_replica_without_a_file_keeps_the_heads_of_its_latest_hundred_chains(lab):
    gateway = lab.serve({"audit": None}, env={"POD_NAME": "forgetful"})
    gateway.stop()
    name = ("ConfigMap", lab.namespace, "sandgate-audit-forgetful")
    head = lab.cluster.get(*name)["data"]["head"]
    lab.cluster.patch(*name, {"data": {f"earlier-{number:03}": head for number in range(99)}})

    for oldest in ("earlier-000", "earlier-001"):
        gateway.start()
        assert "keeps no file" in gateway.client("auditor").get("/v1/audit").text
        gateway.stop()
        earlier = sorted(key for key in lab.cluster.get(*name)["data"] if key.startswith("earlier-"))
        assert (len(earlier), earlier[0]) == (100, oldest)


def test_a_query_says_when_the_replicas_cannot_be_listed(lab):
    proxy = lab.api_proxy()
    gateway = lab.serve(kubeconfig=proxy.kubeconfig)
    gateway.session().run("true")
    proxy.fail("GET", 403, path="configmaps", times=1000)

    response = gateway.client("auditor").get("/v1/audit?type=decision")

    assert response.headers["X-Sandgate-Unanswered"] == "*"
    assert [record["type"] for record in records(response.text)] == ["unanswered", "decision"]
