"""A caller that authenticates with a ServiceAccount token."""

import yaml

from support import guides
from support.client import Client


def test_a_service_account_token_is_checked_against_the_clusters_own_keys(node, installation):
    example = yaml.safe_load(guides.example("install.md#Credentials", "yaml"))
    namespace = installation.namespace
    (member,) = example["tenants"][0]["members"]
    member["subject"] = f"system:serviceaccount:{namespace}:server"
    installation.install({"serviceAccountTokens": example["serviceAccountTokens"]}, tenant={"members": [member]})

    def execute(audience):
        headers = {"Authorization": f"Bearer {node.token(namespace, 'server', audience)}", "X-Session-ID": "first"}
        with Client(installation.url, headers) as session:
            return session.execute("echo served")

    assert execute("sandgate").json()["stdout"] == "served\n"
    assert execute("another-service").status_code == 401
