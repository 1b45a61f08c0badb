"""scope-labels' labels and conditions."""

import hashlib

from support.policies import assert_cases, run_cases


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def passes(lab, settings, cases):
    assert_cases(lab, "scope-labels", settings, cases)


def test_each_value_gets_a_valid_label_of_its_own(lab):
    address = "ann@example.com"
    imitation = f"ann-example.com-h{digest(address)}"
    labels = {
        "Ann_1.a": "Ann_1.a",
        "": "",
        "a" * 63: "a" * 63,
        "a" * 64: f"{'a' * 37}-h{digest('a' * 64)}",
        address: imitation,
        "ann+example.com": f"ann-example.com-h{digest('ann+example.com')}",
        imitation: f"{imitation[:37]}-h{digest(imitation)}",
        "-a-": f"a-h{digest('-a-')}",
        "日本": f"x-h{digest('日本')}",
    }
    cases = [
        {"open": "s1", "scope": {"user": value}, "expect": "allow"}
        | {"labels": {"cognition.io/session": "s1", "cognition.io/user": label}}
        for value, label in labels.items()
    ]
    passes(lab, {}, cases)


def test_every_key_is_labelled_and_none_passes_for_the_session(lab):
    labels = {
        "example.com/session": f"team-1-h{digest('team/1')}",
        "example.com/team": "a",
        f"example.com/session-h{digest('session')}": "b",
        f"example.com/cost-centre-h{digest('cost centre')}": "c",
    }
    scope = {"team": "a", "session": "b", "cost centre": "c"}
    passes(lab, {"prefix": "example.com"}, [{"open": "team/1", "scope": scope, "expect": "allow", "labels": labels}])


def test_conditions_hold_when_a_session_opens_and_on_each_request(lab):
    verdicts = [
        {"scope": {"user": "ann", "org": "lab-1"}, "expect": "allow"},
        {"scope": {"org": "lab-1"}, "expect": "deny", "rule": "missing-scope", "message": "user"},
        {"scope": {"user": "", "org": "lab-1"}, "expect": "deny", "rule": "missing-scope"},
        {"scope": {"user": "ann", "org": "sales"}, "expect": "deny", "rule": "scope-not-allowed", "message": "sales"},
        {"scope": {"user": "ann"}, "expect": "deny", "rule": "scope-not-allowed"},
    ]
    requests = [{"open": "s1"}, {"command": "ls"}, {"download": "a"}]
    settings = {"required": ["user"], "allowed": {"org": ["lab-*"]}}
    passes(lab, settings, [request | verdict for request in requests for verdict in verdicts])


def test_a_prefix_that_kubernetes_would_refuse_is_refused(lab):
    refused = run_cases(lab, "scope-labels", {"prefix": "Example.com/"}, [{"open": "s1", "expect": "allow"}])
    assert refused.returncode == 2
    assert "prefix" in refused.stderr


def test_a_claim_s_own_label_attributes_a_request_but_opens_nothing(lab):
    labelled = {"command": "ls", "labelScope": {"org": "lab-1"}}
    passes(lab, {"required": ["org"]}, [labelled | {"expect": "allow"}])
    passes(lab, {"allowed": {"org": ["lab-*"]}}, [labelled | {"expect": "deny", "message": "does not prove"}])
