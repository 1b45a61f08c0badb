"""Credentials, tenants, roles and scope."""

import base64
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from secrets import token_hex

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from support.load import bystanders, steady
from support.wait import until


def ask(gateway, token, **options):
    with gateway.client(None, token=token, **options) as client:
        return client.get("/v1/sessions")


def new_key(sandgate):
    return re.fullmatch(r"key:  (\S+)\nhash: (\S+)\n", sandgate("key").stdout).groups()


@pytest.fixture(scope="module")
def keys(module_lab):
    return [new_key(module_lab.sandgate) for _ in range(2)]


@pytest.fixture(scope="module")
def shared(module_lab, keys):
    acme = module_lab.tenant(
        scope={"headers": ["user", "project"], "claims": {"user": "user", "org": "org", "team": "profile.team"}}
    )
    acme["members"] += [
        {"subject": "server", "keys": [digest for _, digest in keys], "scope": {"org": "research"}},
        {"issuer": "corp", "claims": {"groups": "acme"}},
        {"issuer": "corp", "claims": {"realm_access.roles": "sandboxes"}},
        {"issuer": "corp", "claims": {"kubernetes.io.pod.name": "agent-0"}},
        {"issuer": "corp", "claims": {"https://corp.example/team": "agents"}},
        {"issuer": "corp", "claims": {"scope": "run"}},
        {"issuer": "corp", "claims": {"scp": "run"}},
        {"issuer": "corp", "subject": "approver", "role": "approver"},
    ]
    beta = module_lab.tenant("beta", module_lab.new_namespace())
    beta["members"].append({"issuer": "corp", "claims": {"groups": "beta"}})
    approver = {"issuer": "corp", "subject": "platform-approver", "role": "approver"}
    return module_lab.serve({"tenants": [acme, beta], "auth": {"approvers": [approver]}})


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"exp": int(time.time()) - 5}, "expired"),
        ({"exp": None}, "no exp claim"),
        ({"exp": "4000000000"}, "exp claim has the wrong type"),
        ({"sub": 7}, "sub claim has the wrong type"),
        ({"nbf": "now"}, "nbf claim has the wrong type"),
        ({"nbf": int(time.time()) + 7200}, "not valid yet"),
        ({"aud": "another"}, "another audience"),
        ({"aud": None}, "aud"),
        ({"iss": "https://elsewhere.example"}, "issuer is not trusted"),
        ({"sub": "stranger"}, "no tenant"),
        ({"sub": None}, "sub"),
        ({"sub": "both", "groups": ["acme", "beta"]}, "two tenants"),
        ({"user": ["alice", "bob"]}, "user claim"),
    ],
)
def test_a_token_with_a_bad_claim_gets_401_and_the_cause(shared, claims, cause):
    answer = ask(shared, shared.token(**claims))
    assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    assert cause in answer.json()["detail"]
    assert ask(shared, shared.token()).status_code == 200


def test_nbf_has_a_minute_of_leeway_and_an_audience_may_be_one_of_many(shared):
    assert ask(shared, shared.token(nbf=time.time() + 59, aud=["another", "sandgate"])).status_code == 200
    assert ask(shared, shared.token(nbf=time.time() + 90)).status_code == 401


def test_a_header_that_cannot_be_honoured_is_refused(shared, module_lab):
    claims, issuer = jwt.decode(shared.token(), options={"verify_signature": False}), module_lab.issuer
    other_curve = jwt.encode(claims, ec.generate_private_key(ec.SECP521R1()), "ES512")
    assert "ES256, ES384 or EdDSA" in ask(shared, other_curve).json()["detail"]
    assert ask(shared, jwt.encode(claims, issuer.key, "ES256", {"crit": ["new"], "new": 1})).status_code == 401


def test_an_rsa_key_may_carry_a_sign_byte(lab):
    issuer = lab.new_issuer("RS256")
    [key] = issuer.published
    key["n"] = jwt.utils.base64url_encode(b"\0" + jwt.utils.base64url_decode(key["n"])).decode()
    assert ask(lab.serve({"auth": {"issuers": [issuer.config("url")]}}), issuer.token("agent")).status_code == 200


def test_keys_that_can_verify_nothing_are_named_at_start(lab):
    [sound] = lab.issuer.published
    keys = [
        jwt.algorithms.RSAAlgorithm.to_jwk(rsa.generate_private_key(65537, 1024).public_key(), as_dict=True),
        jwt.algorithms.ECAlgorithm.to_jwk(ec.generate_private_key(ec.SECP521R1()).public_key(), as_dict=True),
        {"kty": "oct", "k": "c2VjcmV0"},
        {**sound, "use": "enc"},
        {**sound, "key_ops": ["deriveKey"]},
    ]
    lab.issuer.jwks_file.write_text(json.dumps({"keys": keys}))
    gateway = lab.serve(wait=False)
    assert gateway.wait_exit() != 0
    assert "none of them is a signing key" in gateway.stderr


def test_a_token_that_the_issuer_did_not_sign_gets_401(shared, module_lab):
    issuer, forger = module_lab.issuer, module_lab.new_issuer()
    claims = jwt.decode(shared.token(), options={"verify_signature": False})
    header = {"kid": issuer.key_id}
    for token in [
        jwt.encode(claims, forger.key, "ES256", headers=header),
        jwt.encode(claims, None, "none", headers=header),
        jwt.encode(claims, base64.b64encode(issuer.jwks_file.read_bytes()), "HS256", headers=header),
        "sgk_unknown",
        None,
    ]:
        assert ask(shared, token).status_code == 401


@pytest.mark.parametrize(
    ("algorithm", "source"),
    [("RS256", "discovery"), ("PS256", "url"), ("ES384", "file"), ("EdDSA", "url"), ("Ed25519", "url")],
)
def test_a_rotated_key_works_and_a_withdrawn_one_takes_its_cached_tokens_along(lab, algorithm, source):
    issuer = lab.new_issuer(algorithm)
    gateway = lab.serve({"auth": {"issuers": [issuer.config(source)]}})
    first = issuer.token("agent")
    assert ask(gateway, first).status_code == 200
    issuer.rotate()
    until(lambda: ask(gateway, issuer.token("agent")).status_code == 200, "the new key was trusted")
    until(lambda: ask(gateway, first).status_code == 401, "the old key was dropped", timeout=30)


def test_a_cached_token_ends_when_it_expires(shared):
    def accepted():
        token = shared.token(exp=(expiry := int(time.time()) + 2))
        return ask(shared, token).status_code == 200 and (token, expiry)

    token, expiry = until(accepted, "a token that arrives in time")
    time.sleep(max(0, expiry - time.time()) + 0.1)
    assert ask(shared, token).status_code == 401


def test_under_load_a_rotation_a_flood_and_an_outage_fail_no_sound_token(lab):
    issuer, forger = lab.issuer, lab.new_issuer()
    began, gateway = time.monotonic(), lab.serve({"auth": {"issuers": [issuer.config("url")]}})
    sign, forged = copy(issuer).token, forger.token("agent", iss=issuer.url)
    client = gateway.client(token=forged)

    def with_a_new_token():
        return ask(gateway, sign("agent", jti=token_hex())).status_code

    with bystanders(gateway), steady(with_a_new_token) as uncached, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: client.get("/v1/sessions").status_code, range(300))) == {401}
        issuer.rotate(keep_old=True)
        until(lambda: ask(gateway, issuer.token("agent")).status_code == 200, "the new key was trusted")
        assert issuer.fetches <= 1 + (time.monotonic() - began) / 2
        sign = issuer.token
        issuer.stop()
        until(lambda: ask(gateway, forged).status_code == 401 and "cannot load the keys" in gateway.stderr, "a warning")
    assert set(uncached.seen) == {200}
    answer = ask(lab.serve({"auth": {"issuers": [issuer.config("url")]}}), issuer.token("agent"))
    assert (answer.status_code, answer.json()["detail"]) == (503, "The keys of issuer corp cannot be loaded")


@pytest.mark.parametrize(("size", "status"), [(1_000_000, 200), (1 << 20, 503)])
def test_an_issuers_keys_are_limited_in_size(lab, size, status):
    lab.issuer.published[0]["padding"] = "x" * size
    gateway = lab.serve({"auth": {"issuers": [lab.issuer.config("url")]}})
    assert ask(gateway, gateway.token()).status_code == status


def test_each_of_a_members_keys_works_as_bearer_or_basic_password(shared, keys):
    for key, digest in keys:
        assert ask(shared, key).status_code == 200
        assert ask(shared, None, auth=("anyone", key)).status_code == 200
        assert ask(shared, None, auth=(key, "")).status_code == 401
        assert ask(shared, digest).status_code == 401
    assert ask(shared, None, auth=("", shared.token())).status_code == 200


@pytest.mark.parametrize(
    ("subject", "statuses"),
    [
        ("agent", [200, 403, 403]),
        ("admin", [200, 200, 200]),
        ("auditor", [403, 403, 200]),
        ("platform-auditor", [403, 403, 200]),
        ("approver", [403, 403, 403]),
        ("platform-approver", [403, 403, 403]),
    ],
)
def test_a_role_reaches_only_its_own_endpoints(shared, subject, statuses):
    client = shared.session(subject=subject)
    assert [client.get(path).status_code for path in ("/v1/sessions", "/v1/policies", "/v1/audit")] == statuses
    assert client.execute("true").status_code == statuses[0]


def test_scope_comes_from_claims_the_member_and_the_headers_that_the_tenant_allows(shared, keys):
    def scope(token, **headers):
        headers = {f"X-Scope-{key}": value.encode() for key, value in headers.items()}
        answer = shared.session(token=token, headers=headers).execute("true")
        if answer.status_code != 200:
            return answer.status_code
        return shared.wait_for_audit(request=answer.headers["x-request-id"])[0]["scope"]

    alice, key = shared.token("anyone", groups=["staff", "acme"], user="alice", org=7), keys[0][0]
    assert scope(alice, user="alice", project="zoë") == {"user": "alice", "org": "7", "project": "zoë"}
    assert scope(key, user="bob") == {"user": "bob", "org": "research"}
    assert scope(key, user="b" * 256)["user"] == "b" * 256
    assert scope(key, user="b" * 257) == 400
    assert scope(alice, user="bob") == scope(key, org="sales") == scope(shared.token(), org="sales") == 403


def test_no_credential_reaches_the_router_or_the_log(shared, module_lab, keys):
    token, key = shared.token(), keys[0][0]
    for credential in (token, key):
        shared.session(token=credential, headers={"Cookie": f"a={credential}"}).run("true")
    written = json.dumps([dict(seen.headers) for seen in module_lab.router.seen]) + shared.audit_file.read_text()
    assert token not in written + shared.stderr
    assert key not in written + shared.stderr


@pytest.mark.parametrize(
    ("claims", "status"),
    [
        ({"realm_access": {"roles": ["staff", "sandboxes"]}}, 200),
        ({"realm_access": {"roles": ["staff"]}, "roles": ["sandboxes"]}, 401),
        ({"kubernetes.io": {"pod": {"name": "agent-0"}}}, 200),
        ({"https://corp.example/team": "agents"}, 200),
        ({"scope": "openid run"}, 200),
        ({"scp": "run openid"}, 200),
        ({"scp": ["run"]}, 200),
        ({"scope": "openid run.all"}, 401),
        ({"groups": "not acme"}, 401),
    ],
)
def test_a_member_matches_nested_and_space_separated_claims(shared, claims, status):
    assert ask(shared, shared.token("anyone", **claims)).status_code == status


def test_scope_can_come_from_a_nested_claim(shared):
    client = shared.client(token=shared.token(profile={"team": "blue"}))
    assert client.put("/v1/sessions/nested").json()["scope"] == {"team": "blue"}


def test_a_refused_scope_header_is_logged_with_the_callers_tenant(shared):
    answer = shared.session(subject="agent2", headers={"X-Scope-org": "ops"}).execute("true")
    assert answer.status_code == 403
    (record,) = shared.wait_for_audit(request=answer.headers["x-request-id"])
    assert (record["tenant"], record["subject"]) == ("acme", "agent2")
