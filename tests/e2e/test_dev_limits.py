"""`sandgate dev` limits each sandbox's disk space, memory and processes."""

import pytest

from support.wait import until

MIB = 1 << 20
LIMITS = {"diskBytes": 20 * MIB, "memoryBytes": 256 * MIB, "processes": 30}


@pytest.fixture(scope="module")
def limited(module_lab):
    return module_lab.dev(config={"dev": {"limits": LIMITS}})


@pytest.fixture
def session(limited):
    session = limited.session()
    yield session
    session.end()


def python(session, program):
    session.upload("/tmp/program.py", program.encode()).raise_for_status()
    return session.run("python3 /tmp/program.py")


def test_one_file_cannot_pass_the_disk_limit(session):
    assert session.run("head -c 19M /dev/zero > a")["exit_code"] == 0
    assert session.run("head -c 21M /dev/zero > a")["exit_code"] != 0
    assert int(session.run("wc -c < a")["stdout"]) <= LIMITS["diskBytes"]


def test_a_full_sandbox_can_only_delete_and_then_works_again(limited, session):
    result = session.run("for n in $(seq 500); do head -c 1M /dev/zero > /tmp/f$n; sleep 0.05; done")
    assert result["exit_code"] == 137
    assert "dev.limits.diskBytes" in result["stderr"]
    assert "dev.limits.diskBytes" in session.run("echo x > a")["stderr"]
    upload = session.upload("a", b"x")
    assert upload.is_error and "dev.limits.diskBytes" in upload.text
    assert limited.session().run("echo x > a")["exit_code"] == 0

    assert session.run("rm /tmp/f*")["exit_code"] == 0
    assert session.run("echo x > a; cat a")["stdout"] == "x\n"


def test_one_process_cannot_pass_the_memory_limit(session):
    assert python(session, "b'x' * (200 << 20)")["exit_code"] == 0
    assert "MemoryError" in python(session, "b'x' * (300 << 20)")["stderr"]


def test_processes_cannot_pass_the_memory_limit_together(session):
    session.upload("hold.py", b"import sys, time\nheld = b'x' * (int(sys.argv[1]) << 20)\ntime.sleep(120)")
    result = session.run("python3 hold.py 100 & python3 hold.py 200")
    assert result["exit_code"] == 137
    assert "dev.limits.memoryBytes" in result["stderr"]


def test_memory_that_forked_processes_share_counts_once(session):
    program = """
import os, time
held = b'x' * (150 << 20)
child = os.fork()
time.sleep(2)
print(os.wait()[1] if child else 0)
"""
    assert python(session, program) == {"stdout": "0\n0\n", "stderr": "", "exit_code": 0}


def test_shared_memory_is_limited(session):
    assert int(session.run("df -B1 --output=size /dev/shm | tail -1")["stdout"]) == LIMITS["memoryBytes"] // 2


def test_processes_are_limited_for_each_sandbox(limited, session):
    result = session.run("for n in $(seq 100); do sleep 600 & done")
    assert "fork" in result["stderr"]
    assert 20 < int(session.run("set -- /proc/[0-9]*; echo $#")["stdout"]) <= LIMITS["processes"] + 1
    assert limited.session().run("for n in $(seq 20); do sleep 600 & done")["exit_code"] == 0

    session.run("for p in /proc/[0-9]*; do read name < $p/comm; [ $name = sleep ] && kill ${p#/proc/}; done")
    until(lambda: session.run("echo a | cat")["stdout"] == "a\n", "room for new processes")
