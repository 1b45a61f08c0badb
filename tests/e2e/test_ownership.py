"""Who may reach, list and end which sandbox."""

from types import SimpleNamespace

import pytest


@pytest.fixture(scope="module", params=["v1beta1", "v1alpha1"])
def world(open_lab, request):
    """Tenant acme has a session, a client's sandbox and a pooled one. Tenant beta has a sandbox of its own."""
    with open_lab(request.param) as lab:
        acme, beta = lab.new_namespace(warm=1), lab.new_namespace()
        tenants = [
            lab.tenant("acme", acme, scope={"headers": ["user"]}),
            lab.tenant("beta", beta, routes=[{"path": "/app", "port": 3000}]),
        ]
        gateway = lab.serve(config={"tenants": tenants})
        session = gateway.session("chat", headers={"X-Scope-User": "alice"})
        session.run("echo secret > file")
        labels = {"cognition.io/user": "alice", "cognition.io/session": "from-sdk"}
        yield SimpleNamespace(
            lab=lab,
            gateway=gateway,
            acme=acme,
            beta=beta,
            session=session,
            sessions_sandbox=session.get("/v1/sessions/chat").json()["sandbox"],
            clients_sandbox=lab.cluster.create_sandbox(acme, labels),
            betas_sandbox=lab.cluster.create_sandbox(beta),
        )


def test_foreign_pooled_and_unknown_sandboxes_get_the_same_404(world):
    cluster, before = world.lab.cluster, len(world.lab.router.seen)
    [pooled] = cluster.list("Sandbox", world.acme, "agents.x-k8s.io/warm-pool-sandbox")
    asked = [
        ("agent", "no-such-sandbox"),
        ("agent", pooled["metadata"]["name"]),
        ("agent", world.betas_sandbox),
        ("agent2", world.sessions_sandbox),
        ("admin", world.sessions_sandbox),
        ("beta-agent", world.sessions_sandbox),
        ("beta-agent", world.clients_sandbox),
        *(("beta-admin", claim["metadata"]["name"]) for claim in cluster.claims(world.acme)),
    ]
    answers = [world.gateway.client(subject, sandbox=name).execute("true") for subject, name in asked]
    assert {(answer.status_code, answer.text) for answer in answers} == {(404, answers[0].text)}
    assert len(world.lab.router.seen) == before


def test_no_header_name_port_or_path_leads_into_another_tenant(world):
    lab, target = world.lab, world.sessions_sandbox
    pod_ip, before = lab.cluster.controller.pod(world.acme, target).ip, len(lab.router.seen)
    uid = lab.cluster.get("Sandbox", world.acme, target)["metadata"]["uid"]
    names = [world.betas_sandbox, target, target.upper(), f"{target}.{world.acme}", f"../{world.acme}/{target}"]
    routing = {"X-Sandbox-Namespace": world.acme, "X-Sandbox-Pod-IP": pod_ip, "X-Sandbox-UID": uid}
    extras = [{}, routing, *({name: value} for name, value in routing.items()), {"X-Session-ID": "chat"}]
    extras += [{"X-Sandbox-Port": "8888@" + pod_ip}, {"Host": f"{target}.{world.acme}.svc.cluster.local"}]
    requests = [([("X-Sandbox-ID", name), *extra.items()], "/download/file") for name in names[:1] for extra in extras]
    requests += [
        ([("X-Sandbox-ID", name), *more.items()], "/download/file") for name in names for more in ({}, routing)
    ]
    requests += [([("X-Sandbox-ID", name) for name in pair], "/download/file") for pair in (names[:2], names[1::-1])]
    requests += [([("X-Sandbox-ID", name), ("X-Sandbox-Port", "3000")], "/app") for name in names[:2]]
    paths = [f"/download/..%2F..%2F{target}%2Ffile", f"/{world.acme}/{target}/download/file", f"/app/%2e%2e/{target}"]
    requests += [([("X-Sandbox-ID", world.betas_sandbox)], path) for path in paths]

    client = world.gateway.client("beta-agent")
    for headers, path in requests:
        assert "secret" not in client.get(path, headers=headers).text
    forwarded = lab.router.seen[before:]
    assert forwarded, "beta's own sandbox is in reach"
    for seen in forwarded:
        assert (seen.headers["X-Sandbox-Namespace"], seen.headers["X-Sandbox-ID"]) == (world.beta, world.betas_sandbox)
        assert "X-Sandbox-Pod-IP" not in seen.headers and seen.headers.get("X-Sandbox-UID") != uid


@pytest.mark.parametrize("stranger", ["beta-agent", "beta-admin", "agent2"])
def test_a_stranger_cannot_list_inspect_end_or_share_a_session(world, stranger):
    own = world.session.get("/v1/sessions/chat").json()
    client = world.gateway.client(stranger)
    assert client.get("/v1/sessions").json() == {"sessions": []}
    for name in ("chat", own["claim"], own["sandbox"], own["uid"]):
        assert client.get(f"/v1/sessions/{name}").status_code == 404
        assert client.delete(f"/v1/sessions/{name}").status_code == 204
    if stranger == "beta-agent":
        namesake = world.gateway.session("chat", subject=stranger)
        assert namesake.run("cat file")["stdout"] == ""
        assert namesake.end().status_code == 204
    assert world.session.run("cat file")["stdout"] == "secret\n"


def test_any_agent_may_use_a_clients_sandbox_and_the_log_has_its_labels(world):
    answer = world.gateway.client("agent2", sandbox=world.clients_sandbox).execute("echo hi")
    assert answer.json()["stdout"] == "hi\n"
    [record] = world.gateway.wait_for_audit(type="decision", request=answer.headers["X-Request-ID"])
    assert (record["session"], record["scope"]) == ("from-sdk", {"user": "alice"})


def test_the_owner_may_name_its_sessions_sandbox(world):
    assert world.gateway.client(sandbox=world.sessions_sandbox).download("file").text == "secret\n"


def test_a_contradicting_scope_is_refused_everywhere(world):
    gateway, bob = world.gateway, {"X-Scope-User": "bob"}
    session = gateway.session("chat", headers=bob)
    answers = [
        session.execute("true"),
        session.get("/v1/sessions/chat"),
        session.put("/v1/sessions/chat"),
        session.end(),
    ]
    for name in (world.sessions_sandbox, world.clients_sandbox):
        answers.append(gateway.client(sandbox=name, headers=bob).execute("true"))
    assert [answer.status_code for answer in answers] == [403] * 6
    assert not any("alice" in answer.text for answer in answers)
    assert session.get("/v1/sessions").json() == {"sessions": []}


def test_a_sessions_labels_never_authorise(world):
    own = world.session.get("/v1/sessions/chat").json()
    relabel = {"metadata": {"labels": {"cognition.io/user": "bob"}}}
    world.lab.cluster.patch("SandboxClaim", world.acme, own["claim"], relabel)
    # Once the gateway knows of a later claim, it has seen the change.
    world.gateway.client(sandbox=world.lab.cluster.create_sandbox(world.acme)).run("true")
    assert world.gateway.session("chat", headers={"X-Scope-User": "bob"}).execute("true").status_code == 403
    assert world.session.run("true")["exit_code"] == 0
