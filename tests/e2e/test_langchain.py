"""LangChain's standard sandbox tests, through the gateway with its default policies."""

import json
from xml.etree import ElementTree

from support import guides


def failures(lab, environment, env, *options):
    """The names of the tests that did not pass, and how many ran."""
    report = lab.dir / "report.xml"
    print(guides.run_tests(environment, "langchain_suite.py", f"--junitxml={report}", *options, env=env, check=False))
    cases = list(ElementTree.parse(report).iter("testcase"))
    return {case.get("name") for case in cases if len(case)}, len(cases)


def test_all_pass_on_the_deepagents_that_cognition_uses(lab, gateway):
    assert failures(lab, "deepagents-0.5.2", guides.settings(gateway)) == (set(), 86)


def test_the_newest_deepagents_loses_none_to_the_gateway(lab, gateway):
    failed, ran = failures(lab, "deepagents-newest", guides.settings(gateway))
    assert ran == 86
    # The suite lags deepagents, in six tests of glob and one of overwriting.
    assert len(failed) == 7

    sandbox = lab.cluster.create_claim(lab.namespace)["status"]["sandbox"]["name"]
    headers = lab.router.client(lab.namespace, sandbox).headers
    direct = {
        "SANDGATE_SERVER": lab.router.url,
        "SANDGATE_TOKEN": "unused",
        "ROUTING_HEADERS": json.dumps(dict(headers)),
    }
    assert failures(lab, "deepagents-newest", direct, "-k", " or ".join(failed))[0] == failed
