"""How `sandgate audit` shows approvals, egress, scripts, advice and the file operations."""

import csv
import io
import json
from typing import Any

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from support import tools

Fields = dict[str, Any]

CALLER = {"tenant": "acme", "issuer": "key", "subject": "agent", "peer": "10.0.0.1", "session": "s"}
SCOPE = {"scope": {"user": "alice"}, "scope_sources": {"user": "header"}}
QUESTION = {"policy": "command-filter", "rule": "deploy", "message": "Ask first.", "approvers": "tenant"}
DEPLOY = {"action": "execute", "command": "./deploy.sh", "approval": "a1", "questions": [QUESTION]}
SCRIPTS = [{"path": "/workspace/deploy.sh", "sha256": "ab" * 32}]
APPROVER = {"issuer": "key", "subject": "carol"}


def decision(request: str, **fields: Any) -> tuple[str, Fields]:
    site = {"workspace": "/workspace", "home": "/home/sandbox", "verdicts": []}
    return "decision", {"request": request, **CALLER, **SCOPE, "decision": "allow", **site, **fields}


def outcome(request: str, **fields: Any) -> tuple[str, Fields]:
    micros = {"total": 1, "decide": 0, "open": 0, "upstream": 0}
    return "outcome", {"request": request, "tenant": "acme", "status": 200, "micros": micros, **fields}


def approval(request: str, state: str, **fields: Any) -> tuple[str, Fields]:
    return "approval", {"request": request, **CALLER, **SCOPE, "approval": "a1", "state": state, **fields}


RECORDS = [
    decision("r1", **DEPLOY, decision="ask"),
    approval("r1", "requested"),
    outcome("r1", exit_code=126),
    approval("r1", "approved", answered_by=APPROVER, reason="<b>planned</b>"),
    decision("r2", **DEPLOY, scripts=SCRIPTS),
    decision("r3", action="egress", host="api.example.com", port=443, parent="r2"),
    outcome("r3", bytes_sent=2048, bytes_received=100),
    outcome("r2", exit_code=0),
    decision("r4", action="execute", command="rm -r data", advice=True),
    decision("r5", action="move", path="a", destination="b"),
    outcome("r5"),
    decision("r6", action="delete", path="b"),
    outcome("r6"),
    decision("r7", action="input", process=7, text="yes"),
    outcome("r7"),
]


@pytest.fixture(scope="module")
def audit(module_lab):
    validator = jsonschema.Draft202012Validator(json.loads((tools.ROOT / "docs/audit-record.schema.json").read_text()))
    log = ""
    for seq, (kind, fields) in enumerate(RECORDS, start=1):
        link = {"replica": "r", "chain": "0" * 16, "seq": seq, "prev": "0" * 64, "hash": "0" * 64}
        record = {"v": 1, "type": kind, "time": f"2027-01-05T14:00:{seq:02}.000000Z", **fields, **link}
        validator.validate(record)
        log += json.dumps(record, separators=(",", ":")) + "\n"
    return lambda *arguments: module_lab.sandgate("audit", *arguments, input=log).stdout


def test_the_timeline_tells_who_asked_who_answered_and_what_then_ran(audit):
    assert [line[12:] for line in audit("search", "--timeline").splitlines()[1:]] == [
        "ASKED by command-filter/deploy: wants to run `./deploy.sh` [approval a1]",
        "approval a1 requested by agent",
        "approval a1 approved by carol: <b>planned</b>",
        "ran `./deploy.sh` [approval a1] [script deploy.sh abababababab]",
        "connected to api.example.com:443 [by `./deploy.sh`] [sent 2.00 KiB, received 100 B]",
        "checked whether it may run `rm -r data` [allow]",
        "moved a to b",
        "deleted b",
        "sent input to process 7: yes",
    ]


@pytest.mark.parametrize(
    ("option", "requests"),
    [
        ("--approval=a1", ["r1", "r1", "r1", "r2"]),
        ("--user=carol", ["r1"]),
        ("--decision=ask", ["r1"]),
        ("--rule=deploy", ["r1", "r2"]),
        ("--host=example.com", ["r3"]),
        ("--action=move", ["r5"]),
    ],
)
def test_each_filter_finds_its_requests(audit, option, requests):
    assert [json.loads(line)["request"] for line in audit("search", "--json", option).splitlines()] == requests


def test_the_report_lists_approvals_and_hosts_and_does_not_count_advice(audit):
    page = audit("report")

    assert "<td>carol</td><td>ran as request <code>r2</code>: &lt;b&gt;planned&lt;/b&gt;</td>" in page
    assert "api.example.com</code></td><td>1</td><td>0</td><td>0</td><td>2.00 KiB</td><td>100 B</td>" in page
    assert ">6</strong>Requests" in page
    assert "Not counted: 1 check that ran nothing" in page


def test_the_spreadsheet_has_the_new_columns(audit):
    rows = list(csv.DictReader(io.StringIO(audit("export"))))
    by_request = {row["request"]: row for row in rows if row["type"] == "decision"}

    assert [row["approver"] for row in rows if row["type"] == "approval"] == ["", "carol"]
    assert by_request["r2"].items() >= {"approval": "a1", "scope_sources": "user=header"}.items()
    assert by_request["r3"].items() >= {"host": "api.example.com:443", "parent": "r2", "bytes_sent": "2048"}.items()
    assert by_request["r4"]["decision"] == "advice: allow"


def test_ocsf_events_follow_the_schema_of_their_class(audit):
    events = [json.loads(line) for line in audit("export", "--format", "ocsf").splitlines()]
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.5.0"))

    assert [event["class_uid"] for event in events] == [1007, 3004, 3004, 1007, 4001, 6003, 1001, 1001, 6003]
    for event in events:
        name = schemas.lookup_class_name_from_uid(event["class_uid"])
        jsonschema.Draft202012Validator(schemas.get_class_schema(name, event["metadata"]["profiles"])).validate(event)
