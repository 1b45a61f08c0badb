"""What live sessions and tenants cost a replica: memory and time to become ready."""

import hashlib
import json
import re
import time
import uuid
from pathlib import Path

from aiohttp import web

from support.wait import until

SESSIONS = 10_000
TENANTS = 100


def resident_kib(gateway):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[1])


def timed_start(serve, **options):
    started = time.monotonic()
    gateway = serve(**options)
    seconds = time.monotonic() - started
    # The allocator gives back the listings' pages after a moment.
    time.sleep(5)
    return gateway, seconds


def claim_name(*parts):
    framed = b"".join(len(part).to_bytes(8, "big") + part.encode() for part in parts)
    return "sg-" + hashlib.sha256(framed).hexdigest()[:32]


def copies(claim, sandbox, issuer):
    """One real session's claim and Sandbox, repeated under other names."""
    originals = {"sandboxclaims": json.dumps(claim), "sandboxes": json.dumps(sandbox)}
    listings = {plural: [] for plural in originals}
    for n in range(SESSIONS):
        session = str(uuid.uuid4())
        changes = {
            claim["metadata"]["name"]: claim_name("acme", issuer, "agent", session),
            claim["metadata"]["uid"]: str(uuid.uuid4()),
            "the-session": session,
            "the-user": f"user-{n}",
        }
        for plural, text in originals.items():
            for old, new in changes.items():
                text = text.replace(old, new)
            listings[plural].append(json.loads(text))
    return listings


def test_memory_for_each_session(lab, serve, cluster, namespace):
    """Making 10,000 sessions on the test cluster would take minutes, so a proxy lists copies of one."""
    first = serve()
    first.session("the-session", token=first.token(user="the-user", org="acme", project="website")).run("true")
    [sandbox] = until(lambda: cluster.list("Sandbox", namespace, "cognition.io/user"), "the Sandbox's labels")
    listings = copies(cluster.claims(namespace)[0], sandbox, lab.issuer.url)
    version = cluster.request("GET", cluster.path("Sandbox", namespace))["metadata"]["resourceVersion"]
    proxy = lab.api_proxy()
    one, one_seconds = timed_start(serve, kubeconfig=proxy.kubeconfig)
    baseline, forward = resident_kib(one), proxy.handle
    one.stop()

    async def handle(request):
        items = listings.get(request.path.rpartition("/")[2])
        if items is None or "watch" in request.query:
            return await forward(request)
        start = int(request.query.get("continue", 0))
        end = start + int(request.query["limit"])
        metadata = {"resourceVersion": version, "continue": str(end) if end < SESSIONS else ""}
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    proxy.stop()
    proxy.handle = handle
    proxy.start()
    many, many_seconds = timed_start(serve, kubeconfig=proxy.kubeconfig)
    each = (resident_kib(many) - baseline) / SESSIONS
    assert len(many.client().get("/v1/sessions").json()["sessions"]) == SESSIONS
    print(f"\n{SESSIONS} sessions: {each:.2f} KiB each; ready in {many_seconds:.2f} s, with one in {one_seconds:.2f} s")


def test_start_with_many_tenants(lab, serve):
    tenants = [lab.tenant(f"tenant-{n}", lab.new_namespace(template=None)) for n in range(TENANTS)]
    serve().stop()
    one, one_seconds = timed_start(serve)
    many, many_seconds = timed_start(serve, config={"tenants": tenants})
    each = (resident_kib(many) - resident_kib(one)) / TENANTS
    print(f"\n{TENANTS} tenants: {each:.0f} KiB each; ready in {many_seconds:.2f} s, with one in {one_seconds:.2f} s")
