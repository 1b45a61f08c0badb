"""Two replicas of the chart under load, while they restart and while their certificate changes."""

import json
import random
import secrets
import socket
import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from threading import Event
from urllib.parse import urlsplit

import pytest

from support.client import Client
from support.kubelet import Replica
from support.release import Release
from support.wait import until

CALLERS = 6


class Installation:
    def __init__(self, lab, cleanup):
        self.authority = lab.authority()
        self.release = Release(lab)
        self.renew_certificate()
        self.release.apply("install", {"tls": {"secret": "tls"}, "shutdown": {"delaySeconds": 3}})
        self.key = self.release.key("agent")
        self.replicas = [cleanup.enter_context(closing(Replica(self.release, ordinal))) for ordinal in range(2)]
        for replica in self.replicas:
            replica.start()
        self.endpoints = list(self.replicas)

    def renew_certificate(self):
        issued = self.authority.issue("sandgate")
        self.release.write_secret("tls", **{"tls.crt": issued.cert_file, "tls.key": issued.key_file})
        return ssl.PEM_cert_to_DER_cert(issued.cert_file.read_text())

    def connect(self, replica):
        plain = socket.create_connection(("127.0.0.1", urlsplit(replica.url).port), timeout=120)
        return self.authority.context().wrap_socket(plain, server_hostname="localhost")


class ThroughService(HTTPConnection):
    """Like a caller of a Service, it stays with one replica until that closes the connection. It never retries."""

    def __init__(self, installation, session):
        super().__init__("localhost")
        self.installation = installation
        self.headers = {"Authorization": f"Bearer {installation.key}", "X-Session-ID": session}

    def connect(self):
        self.sock = self.installation.connect(random.choice(self.installation.endpoints))

    def echo(self, word, before="true"):
        self.request("POST", "/execute", json.dumps({"command": f"{before}; echo {word}"}), self.headers)
        response = self.getresponse()
        body = response.read()
        assert (response.status, json.loads(body).get("stdout")) == (200, f"{word}\n"), body


@pytest.fixture(scope="module")
def installation(module_lab):
    with ExitStack() as cleanup:
        yield Installation(module_lab, cleanup)


@contextmanager
def load(installation):
    """Fails if any request does. Gives a function that waits until every caller has been served once more."""
    done, served, run = Event(), Counter(), secrets.token_hex(4)

    def call(caller):
        with closing(ThroughService(installation, f"caller-{caller % 2}")) as connection:
            for number in count():
                connection.echo(f"{run}-{caller}-{number}")
                served[caller] += 1
                if caller % 3 == 0:
                    connection.close()
                if done.is_set():
                    return

    def progress():
        before = served.copy()
        until(lambda: len(served - before) == CALLERS or [each.result() for each in callers if each.done()], "answers")

    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call, caller) for caller in range(CALLERS)]
        try:
            progress()
            yield progress
        finally:
            done.set()
        for caller in callers:
            caller.result()


def test_a_rolling_restart_fails_no_request(installation, module_lab):
    with load(installation) as progress, ThreadPoolExecutor(1) as pool:
        for ordinal, replica in enumerate(installation.replicas):
            with closing(ThroughService(installation, "slow")) as slow, Client(replica.admin_url) as admin:
                slow.sock = installation.connect(replica)
                word = f"outlasts-the-delay-{ordinal}"
                running = pool.submit(slow.echo, word, before="sleep 5")
                until(lambda word=word: any(word in each for each in module_lab.router.commands), "the slow command")
                replica.terminate()
                until(lambda admin=admin: admin.get("/readyz").status_code == 503, "readiness to drop")
                installation.endpoints = [other for other in installation.replicas if other is not replica]
                running.result()
            assert replica.wait_exit() == 0
            assert replica.audit()[-1]["type"] == "checkpoint"
            replica.start()
            installation.endpoints = list(installation.replicas)
            progress()

    assert Counter(module_lab.router.commands).most_common(1)[0][1] == 1
    verified = module_lab.sandgate("audit", "verify", *(replica.audit_file for replica in installation.replicas))
    assert verified.returncode == 0, verified.stdout + verified.stderr


def test_a_certificate_rotation_fails_no_request(installation):
    def presents(replica):
        with installation.connect(replica) as connection:
            return connection.getpeercert(binary_form=True)

    with load(installation) as progress:
        renewed = installation.renew_certificate()
        for replica in installation.replicas:
            assert presents(replica) != renewed
            replica.sync_volumes()
            until(lambda replica=replica: presents(replica) == renewed, "the new certificate")
            progress()
