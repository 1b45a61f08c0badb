"""Likely mistakes on the command line, and in the files that it names."""

import pytest

from support.process import free_port


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("policies: [{name: protected-paths, settings: {readOnly: [a,\u00a0b]}}]", "line 1 holds a non-breaking space"),
        ("limits: {connections: 0}", "connections must be at least 1"),
        ("policies: [{name: a, module: protected_paths}]", "the built-ins are protected-paths"),
        ('"\\e[2J": 1', r"unknown key `\u{1b}[2J`"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(lab, content, words):
    (lab.dir / "config.yaml").write_text(content)
    done = lab.sandgate("check", "ls", env={"SANDGATE_CONFIG": "config.yaml"})
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_tilde_in_a_path_is_the_home_folder(lab):
    (lab.dir / "config.yaml").write_text("policies: [{name: a, module: ~/a.wasm}]")
    done = lab.sandgate("check", "--config", "config.yaml", "ls", env={"HOME": lab.dir / "home"})
    assert f"cannot read {lab.dir}/home/a.wasm" in done.stderr


def test_a_mistake_in_naming_the_gateway_is_named(lab, dev):
    gateway = dev()

    def said(server, token=None):
        env = {"SANDGATE_SERVER": server, "SANDGATE_TOKEN": gateway.token("admin") if token is None else token}
        return lab.sandgate("policy", "list", env=env).stderr

    assert said(gateway.url) == ""
    assert "is empty" in said(gateway.url, token="")
    assert gateway.url in said(gateway.url.removeprefix("http://"))
    assert "try http://" in said(gateway.url.replace("http", "https"))
    assert "cannot reach" in said(f"http://127.0.0.1:{free_port()}")


def test_a_private_authority_is_asked_for(lab, dev):
    authority = lab.authority()
    issued = authority.issue("sandgate")
    gateway = dev(config={"tls": {"certFile": issued.cert_file, "keyFile": issued.key_file}})
    command = "policy", "list", "--server", gateway.url, "--token", gateway.token("admin")
    assert "--ca-file" in lab.sandgate(*command).stderr
    assert lab.sandgate(*command, "--ca-file", authority.ca_file).returncode == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_certificates_and_tokens_may_be_saved_on_windows(lab, dev, encoding):
    def saved(name, text):
        (lab.dir / name).write_text(text, encoding=encoding, newline="\r\n")
        return lab.dir / name

    authority = lab.authority()
    issued = authority.issue("sandgate")
    tls = {"certFile": saved("crt", issued.cert_file.read_text()), "keyFile": saved("key", issued.key_file.read_text())}
    gateway = dev(config={"tls": tls})
    files = (
        "--token-file",
        saved("token", gateway.token("admin") + "\n"),
        "--ca-file",
        saved("ca", authority.ca_file.read_text()),
    )
    assert lab.sandgate("policy", "list", "--server", gateway.url, *files).stderr == ""
