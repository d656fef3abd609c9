"""Following a page of the manual: its commands are typed into one shell, in their order."""

import contextlib
import os
import re
import shlex
import signal
from pathlib import Path

from support.manual import PAGES, is_run
from support.paths import BUILD, HEDDLE_PERF, HEDDLECTL, NVMF_TGT
from support.process import Process, wait_until

EXAMPLE_ADDRESS = re.compile(r"\b(192\.0\.2|198\.51\.100|203\.0\.113)\.")
PROGRAMS = {
    program.name: program for program in (NVMF_TGT, HEDDLECTL, HEDDLE_PERF, BUILD / "app/heddle-setup")
}


class Reader(contextlib.ExitStack):
    """The shell works in `directory`, where build/ is the build. Every command must succeed.

    `replacements` maps the page's text to what is typed in its place. Besides, example addresses become
    those of `network`, and heddle-perf runs for a second. Leaving a `with` block stops the targets that were
    started, and fails unless the page was followed to its end.
    """

    def __init__(self, page, directory, replacements=(), network="127.0.0."):
        super().__init__()
        self.page = PAGES[page]
        self.directory = Path(directory)
        self.replacements = dict(replacements)
        self._network = network
        self._left = list(filter(is_run, self.page.commands))
        self._targets = []
        self._count = 0

    def __enter__(self):
        (self.directory / "build").symlink_to(BUILD)
        keys, keyboard = os.pipe()
        self._keyboard = self.enter_context(open(keyboard, "w", buffering=1))
        self._shell = self.enter_context(
            Process("bash", stdin=keys, cwd=self.directory, start_new_session=True)
        )
        os.close(keys)
        self.callback(self._end_shell)
        self.type("shopt -s expand_aliases; set -o pipefail; alias sudo=' '")
        for name, program in PROGRAMS.items():
            self.alias(name, program)
        return self

    def __exit__(self, kind, *details):
        try:
            if not kind:
                assert not self._left, f"the test stops before the end of {self.page.name}"
                self.stop_targets()
                self._keyboard.close()
                self._shell.wait()
        finally:
            super().__exit__(kind, *details)

    def _end_shell(self):
        print(f"--- the shell ---\n{self._shell.output[-8000:]}")
        if self._shell.running:
            os.killpg(self._shell.pid, signal.SIGKILL)

    def alias(self, name, *words):
        self.type(f"alias {name}={shlex.quote(shlex.join(map(str, words)))}")

    def export(self, **variables):
        self.type(shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())]))

    def adapt(self, text):
        for old, new in self.replacements.items():
            text = text.replace(old, str(new))
        text = re.sub(r"^(heddle-perf .*-t) \d+", r"\1 1", text)
        return EXAMPLE_ADDRESS.sub(self._network, text)

    def save(self, name, language, index=0):
        """Put one of the page's other blocks into a file."""
        (self.directory / name).write_text(self.adapt(self.page.blocks(language)[index]))

    def type(self, command):
        """Run a command of the test's own, and return its standard output."""
        __tracebackhide__ = True
        self._count += 1
        output, mark = self.directory / f".output{self._count}", f"command {self._count} gave "
        self._keyboard.write(f"{{ {command}\n}} </dev/null >{shlex.quote(str(output))}; echo {mark}$?.\n")

        def status():
            assert self._shell.running, f"{command}\nended the shell:\n{self._shell.output[-8000:]}"
            return re.search(rf"{mark}(\d+)\.", self._shell.output)

        has_succeeded = wait_until(status, command)[1] == "0"
        assert has_succeeded, f"{command}\nfailed:\n{output.read_text()}{self._shell.output[-2000:]}"
        if re.search(r"& *(#.*)?$", command):
            self._targets.append(self.type("echo $!").strip())
            # A slow machine may take longer to start a target than heddlectl waits for one.
            self.type("until heddlectl -r 1 rpc_get_methods || ! kill -0 $!; do :; done; kill -0 $!")
        return output.read_text()

    def follow(self, until=None):
        """Run the page's next commands, up to one with `until` in it or the last. Returns its output."""
        __tracebackhide__ = True
        while self._left:
            command = self._left.pop(0)
            output = self.type(self.adapt(command))
            if until in command if until else not self._left:
                return output
        raise AssertionError(f"{self.page.name} has no further command with {until!r}")

    def skip(self, until=None):
        """Leave commands to another test: those before the next with `until` in it, or all."""
        while self._left and not (until and until in self._left[0]):
            del self._left[0]

    def stop_targets(self):
        """Each must end with status 0, or have done so."""
        while self._targets:
            self.type("kill {0} 2>/dev/null; wait {0}".format(self._targets.pop()))
