"""Odd file names work as they do without the gateway, and no spelling reaches a protected path."""

import pytest

# The oldest router rewrites paths most, so it meets both runtimes.
CHAINS = [("python-0.3", "shell"), ("python-0.3", "argv"), ("python-0.5", "shell"), ("go", "argv")]
NAMES = [
    *["a b.txt", " lead", "trail ", "naïve ✓ 日本語.txt", "e\u0301", "it's", 'say "hi"', "100%", "50% off.txt", "%zz"],
    *["what?.txt", "a?b=c&d", "#1.txt", "a#b", "a+b", "a;b=c", "$(id)", "*", "-n", "~", "a\\b", "a:b", "..a", "a.."],
    *["sub dir/ü?/a#b", "./dot", "a//b", ".cognition-notes"],
]
SECRET = b"kept from the agent"
POLICIES = [{"name": "protected-paths", "settings": {"unreadable": ["vault/key"]}}]


@pytest.fixture(scope="module", params=CHAINS, ids="-".join)
def chain(request, open_lab):
    flavour, runtime = request.param
    with open_lab() as lab:
        lab.namespace, lab.router = lab.new_namespace(runtime=runtime), lab.new_router(flavour)
        yield lab, lab.serve({"policies": POLICIES}, tenant={"runtime": runtime})


def new_sandbox(chain):
    """A client through the gateway, one without it, and the pod."""
    lab, gateway = chain
    name = lab.cluster.create_sandbox(lab.namespace)
    pod = lab.cluster.controller.pod(lab.namespace, name)
    return gateway.client(sandbox=name), lab.router.client(lab.namespace, name), pod


def files_of(pod):
    root = pod.path(".")
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_odd_names_give_the_same_results_as_without_the_gateway(chain):
    (through, _, pod), (_, direct, control_pod) = new_sandbox(chain), new_sandbox(chain)

    def use(client, name):
        responses = client.upload(name, name.encode()), client.download(name), client.exists(name)
        return [(response.status_code, response.content) for response in responses]

    assert {name: use(through, name) for name in NAMES} == {name: use(direct, name) for name in NAMES}
    assert files_of(pod) == files_of(control_pod)
    assert len(files_of(pod)) == len(NAMES)


def test_the_go_sdks_spelling_of_the_workspace_is_listed(chain):
    through, _, pod = new_sandbox(chain)
    pod.path("a").touch()

    assert [entry["name"] for entry in through.get("/list/%2E").raise_for_status().json()] == ["a"]


def spellings(folder, file):
    path = f"{folder}/{file}"
    starts = ["", "./", ".//", "/", "//", "/workspace/", "a/../", "../workspace/", "/tmp/../workspace/", "/../"]
    starts += [".//workspace/", "a/..//workspace/", "?/../", "#/../", "../download/", "C:\\a\\", "\\\\a\\"]
    ends = ["?", "?x", "#x", "?/../../other", "#/../../other", "/", "/.", "%3Fx", "%00", "\t"]
    middles = ["//", "/./", "/a/../", "//../", "%2F", "%252F", "\\"]
    return [
        *(start + path for start in starts),
        *(path + end for end in ends),
        *(folder + middle + file for middle in middles),
        f"%{ord(path[0]):02x}{path[1:]}",
        f"%25{ord(path[0]):02x}{path[1:]}",
    ]


def test_no_spelling_writes_a_read_only_path(chain):
    through, direct, pod = new_sandbox(chain)
    for folder in (".cognition/a", "a", "?", "#"):
        pod.path(folder).mkdir(parents=True)

    def writing(client):
        found = []
        for name in spellings(".cognition", "config"):
            client.upload(name, b"changed")
            for file in filter(lambda path: path.is_file(), list(pod.path(".cognition").rglob("*"))):
                found.append(name)
                file.unlink()
        return found

    assert writing(through) == []
    assert len(writing(direct)) > 10


def test_no_spelling_reads_an_unreadable_path(chain):
    through, direct, pod = new_sandbox(chain)
    for folder in ("vault/a", "a", "?", "#"):
        pod.path(folder).mkdir(parents=True)
    pod.path("vault/key").write_bytes(SECRET)

    def reading(client):
        return [name for name in spellings("vault", "key") if client.download(name).content == SECRET]

    assert reading(through) == []
    assert len(reading(direct)) > 5
