"""How long the largest commands take to decide, and whether others wait for them."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

# Each command ends in this, so that it is denied and no sandbox is timed.
TAIL = "\nsudo"
# Room for the `sh -c '…'` that a command travels in.
LARGEST = 128 * 1024 - 64


def filled(line, head="", foot=""):
    text = head
    for number in count():
        piece = line.replace("#", str(number))
        if len(text) + len(piece) + len(foot) > LARGEST:
            return text + foot
        text += piece


LARGE = {
    "here-document": filled("line # of a file\n", "cat > f <<E\n", "E"),
    "base64 upload": filled("QUJD", "echo ", " | base64 -d > f"),
    "inline Python": filled('print(open("f#.txt").read())\n', "python3 - <<E\n", "E"),
    "commands with redirects": filled("echo line # >> out#.txt\n"),
    "git commands": filled('git add file# && git commit -m "change #"\n'),
    "operands": filled("f# ", "rm -f "),
    "brace sequence": "echo {1..9999999}",
    "short commands": filled("echo #;"),
}
PAST_A_LIMIT = {
    "brace product": "echo " + "{a,b}" * 40,
    "functions that call each other": "f() { g; }; g() { f; }; f",
    "functions that double": "".join(f"f{n}() {{ f{n + 1}; f{n + 1}; }};" for n in range(20)) + "f0",
    "nested substitutions": filled("$(", "echo "),
    "long pipeline": filled("cat|", foot="cat"),
}


def decide(client, command):
    """The rule that denied the command, and the milliseconds that the answer took."""
    began = time.perf_counter()
    rule = client.run(command + TAIL)["denial"]["rule"]
    return rule, (time.perf_counter() - began) * 1000


def test_large_commands_are_decided_in_50_ms(gateway):
    client, medians = gateway.session(), {}
    for name, command in (LARGE | PAST_A_LIMIT).items():
        rules, times = zip(*(decide(client, command) for _ in range(9)), strict=True)
        assert set(rules) == {"sudo" if name in LARGE else "too-complex"}, name
        medians[name] = statistics.median(times)
        print(f"{name:32}{len(command):8} bytes{medians[name]:7.1f} ms")
    assert max(medians.values()) < 50


def test_small_commands_do_not_wait_for_large_ones(gateway):
    small, large = gateway.session(), gateway.session()
    command = LARGE["git commands"]
    alone = [decide(small, "ls")[1] for _ in range(1000)]
    with ThreadPoolExecutor(1) as pool:
        background = pool.submit(lambda: [decide(large, command)[1] for _ in range(100)])
        beside = []
        while not background.done():
            beside.append(decide(small, "ls")[1])
    each_large = statistics.median(background.result())
    for name, times in (("alone", alone), ("beside large ones", beside)):
        print(f"small {name:20} median {statistics.median(times):.2f} ms, p95 {p95(times):.2f} ms")
    print(f"large median {each_large:.1f} ms")
    assert p95(beside) < p95(alone) + each_large / 2


def p95(times):
    return statistics.quantiles(times, n=20)[-1]
