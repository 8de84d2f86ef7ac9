"""The commands in the manual's shell blocks, for the tests that run them.

test_manual.py runs the pages on a local cluster. A command that needs other surroundings is left to
the test that asks for it, with a literal pattern in a call of `command` or `commands`.
"""

import os
import re
import sys
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.support.world import ROOT, execute

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
}
LOCAL = ("gpuslice ", "kubectl ", "export ", "unset ", "eval ")  # What test_manual.py can run.

_BLOCK = re.compile(r"^ *```(sh|bash|shell|console)\n(.*?)^ *```", re.M | re.S)
_SH_COMMAND = re.compile(r"^ *([^#\s][^\n]*<<EOF\n.*?^EOF$|[^#\s][^\n]*)", re.M | re.S)
_ASKED = re.compile(r'\bmanual\.commands?\(\s*"([^"]+)"')
# What differs from run to run: generated names, UUIDs, ages, and which node or card was chosen.
_VARYING = re.compile(
    r"GPU-[-0-9a-f]+|-[b-df-hj-np-tv-xz24-9]{5,10}\b|\b\d+[smh]\b|node-\d|^ +\d(?= T4)|v1\.\d+\.\d+"
)


class Command(NamedTuple):
    text: str
    shown: str = ""  # What the page says that it prints.

    def replace(self, old, new):
        assert old in self.text + self.shown, f"{self.text} no longer has {old}"
        return Command(self.text.replace(old, new), self.shown.replace(old, new))

    def plus(self, *words):
        return self._replace(text=" ".join([self.text, *words]))


def on_page(page):
    for language, block in _BLOCK.findall(PAGES[page]):
        block = re.sub(r" *\\\n *", " ", block)
        if language == "console":
            for step in re.split(r"^ *\$ ", block, flags=re.M)[1:]:
                yield Command(*step.split("\n", 1))
        else:
            yield from map(Command, _SH_COMMAND.findall(re.sub(r"  +# .*", "", block)))


ALL = [each for page in PAGES for each in on_page(page)]


def commands(pattern):
    """Those that match a shell pattern. One that several pages repeat comes once."""
    found = [each for each in dict.fromkeys(ALL) if fnmatchcase(each.text, pattern)]
    assert found, f"the manual has no command like: {pattern}"
    return found


def command(pattern):
    first, *others = commands(pattern)
    assert not others, f"the manual has several commands like: {pattern}"
    return first


@cache
def taken():
    """The commands that some test asks for, and those that are a line of .ci/run."""
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    asked = {each for pattern in _ASKED.findall(tests) for each in commands(pattern)}
    in_ci = re.findall(r"^(?:\w+=\S+ )*(make .*)", (ROOT / ".ci/run").read_text(), re.M)
    return asked | set(map(Command, in_ci))


class Shell:
    """A reader's shell, with gpuslice and the `programs` folders on its PATH."""

    seconds = 300  # For one command.

    def __init__(self, folder, *programs, **env):
        path = os.pathsep.join(map(str, [*programs, Path(sys.executable).parent, os.defpath]))
        usual = {"PATH": path, "HOME": folder, "PYTHONPATH": os.getenv("PYTHONPATH", "")}
        self.folder, self.env = folder, {name: str(value) for name, value in (usual | env).items()}

    async def run(self, command):
        """Its output. It must succeed, and print what its page shows."""
        status, output = await self.attempt(command.text)
        assert status == 0, f"{command.text}\n{output}"
        missing = _lines(command.shown) - _lines(output)
        assert not missing, f"{command.text}\nlacks {missing} in:\n{output}"
        return output

    async def attempt(self, text):
        """Its output, after the status of the first in its pipeline: grep may find nothing."""
        if text.startswith(("export ", "unset ")):
            status, variables = await self._bash(f"{text} && env -0")
            self.env = dict(variable.split("=", 1) for variable in variables.split("\0")[:-1])
            return status, ""
        return await self._bash(f'{text}\nexit "${{PIPESTATUS[0]}}"')

    async def _bash(self, script):
        bash = "env", "-C", self.folder, "timeout", self.seconds, "bash", "-c", script
        status, out, err = await execute(*bash, env=self.env, check=False)
        return status, out + err


def _lines(output):
    return {" ".join(_VARYING.sub("", line).split()) for line in output.splitlines()} - {"", "..."}
