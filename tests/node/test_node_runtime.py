"""Upstream's Python runtime, which runs commands in a shell from v1.0.12."""


def test_the_setting_argv_corrupts_no_command_silently(node, installation):
    pool = installation.create_plain_pool()
    installation.install(tenant={"runtime": "argv", "warmPool": pool})
    namespace = installation.tenant_namespace
    sandbox = node.create_claim(namespace, warmPoolRef={"name": pool})["status"]["sandbox"]["name"]
    client = installation.client(headers={"X-Sandbox-ID": sandbox, "X-Sandbox-Namespace": namespace})

    result = client.run("echo a && echo b > f")

    ran_as_written = result["stdout"] == "a\n"
    was_refused = result["exit_code"] != 0 and "runtime" in result["stderr"]
    assert ran_as_written or was_refused, result
