"""Lets pip and npm install only exact versions, never after a secret was read, and unasked only in working hours."""

import json
import re
import sys
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from types import TracebackType
from typing import ClassVar

import wit_world
from wit_world.imports import types
from wit_world.imports.effects import Access, Certainty, Effects, Run, Word

# The top level runs when the module is built. That is the only time at which it can import, or read files.
SCHEMA = Path(__file__).with_name("settings.schema.json").read_text(encoding="utf-8")

INSTALLS = {"pip": {"install"}, "npm": {"install", "i", "add"}}
PINNED = {
    "pip": re.compile(r"[\w.-]+(\[[\w,.-]+\])? *===? *[\w.+!-]+( *;.*)?"),
    "npm": re.compile(r"(@[\w.-]+/)?[\w.-]+@\d+\.\d+\.\d+([-+][\w.+-]+)?"),
}
FORM = {"pip": "name==1.2.3", "npm": "name@1.2.3"}
NAME = re.compile(r"(@[\w.-]+/)?[\w.-]*")
LOCAL = re.compile(r"[./].*|[\w./*+-]+\.(whl|tgz|tar\.gz)")

# The mark of a session that has read a secret.
READ_SECRET = types.Pair("read-secret", "yes")


def report_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """One line that fits in a denial. Python's own report looks for source files, which a policy does not have."""
    lines = [f"{frame.f_code.co_name}, line {line}" for frame, line in traceback.walk_tb(trace)]
    print(f"{kind.__name__}: {error} (in {' > '.join(lines)})", file=sys.stderr, flush=True)


sys.excepthook = report_crash


def packages(run: Run) -> Iterator[Word]:
    """The words that may name a package to install."""
    words = [*run.subcommand, *run.operands]
    if run.program in INSTALLS and words:
        if words[0].certainty != Certainty.LITERAL:
            yield words[0]
        elif words[0].text in INSTALLS[run.program]:
            yield from words[1:]


def answer(verdict: types.Verdict, marks: list[types.Pair] | None = None) -> types.Answer:
    """`marks` replaces this policy's marks on the session. None leaves them as they are."""
    return types.Answer(verdict, marks, types.EgressTerms(0))


def deny(rule: str, message: str) -> types.Answer:
    return answer(types.Verdict_Deny(types.Denial(rule, message)))


class WitWorld(wit_world.WitWorld):
    # Each export is called on an object of its own, so the settings cannot live on `self`.
    exempt: ClassVar[list[str]] = []
    secrets: ClassVar[list[str]] = []
    working_hours: ClassVar[dict[str, int] | None] = None

    def describe(self) -> types.Description:
        return types.Description("pinned-installs", "0.1.0", "Lets pip and npm install only exact versions", SCHEMA)

    def configure(self, settings: str) -> types.Setup:
        given = json.loads(settings)
        WitWorld.exempt = given.get("exempt", [])
        WitWorld.secrets = given.get("secrets", [])
        WitWorld.working_hours = given.get("workingHours")
        interests = types.Interests(
            actions=types.Actions(0),
            programs=list(INSTALLS),
            accesses=[Access.READ] if self.secrets else [],
            hidden=False,
            secrets=False,
            sessions=False,
        )
        return types.Setup(interests, examples=[])

    def check(self, context: types.Context, action: types.Action, effects: Effects) -> types.Answer:
        read = [file.path.rpartition("/")[2] for file in effects.files if file.access == Access.READ]
        reads_secret = any(fnmatchcase(name, secret) for name in read for secret in self.secrets)
        verdict: types.Verdict = types.Verdict_Allow()
        for run in effects.runs:
            for word in packages(run):
                if reads_secret or READ_SECRET in context.marks:
                    return deny("after-secret", "A session that reads a secret may not use the network. Ask the user.")
                if word.certainty != Certainty.LITERAL:
                    return deny("unknown-package", "The package is not known until this runs. Write its name out.")
                if not self.accepts(run.program, word.text):
                    return deny("unpinned", f"{word.text[:60]} has no exact version. Install {FORM[run.program]}.")
                if not self.is_working_time(context.time):
                    message = "This install is outside working hours."
                    verdict = types.Verdict_Ask(types.Question("after-hours", message, tenant_may_approve=False))
        return answer(verdict, [READ_SECRET] if reads_secret else None)

    def open_session(self, context: types.Context) -> list[types.Pair]:
        return []

    def is_working_time(self, time: int) -> bool:
        hours = self.working_hours
        if hours is None:
            return True
        now = datetime.fromtimestamp(time, UTC) + timedelta(minutes=hours.get("utcOffsetMinutes", 0))
        return now.isoweekday() <= 5 and hours["from"] <= now.hour < hours["until"]

    def accepts(self, program: str, package: str) -> bool:
        if PINNED[program].fullmatch(package) or LOCAL.fullmatch(package):
            return True
        name = NAME.match(package)
        return name is not None and any(fnmatchcase(name[0], pattern) for pattern in self.exempt)
