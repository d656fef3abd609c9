"""The pytest plugin that stands in, on this machine, for the tests of test/vm.

The first test that needs some hardware boots a guest, in which a second pytest runs all selected tests for
that hardware and prints a line for each. The stand-ins pick up these lines. If a guest dies or hangs, the
test that was running fails, and the rest get a new guest.
"""

import importlib
import json
import os
import platform
import queue
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from support.guest import RESULT_PREFIX
from support.guest.hardware import Hardware
from support.paths import BUILD, CACHE, ROOT, SANITIZED

TESTS = ROOT / "test/vm"
KERNEL = CACHE / f"guest-kernel-{os.environ.get('HEDDLE_GUEST_KERNEL', 'stable')}"
BOOT_SECONDS = 300
NAME = pytest.StashKey[str]()


def why_no_guest():
    if platform.machine() != "x86_64":
        return "the guest runs this machine's programs, and is an x86-64"
    if not shutil.which("qemu-system-x86_64") or not KERNEL.is_dir():
        return "QEMU or the guest's kernel is missing: scripts/test installs them, given a mirror of Debian"
    return None


class Guest:
    """One boot."""

    def __init__(self, hardware, tests, directory):
        # Importing them here leaves their byte code for the guest, which would take seconds to compile it.
        for module in ("support.guest.inside", "support.raw"):
            importlib.import_module(module)
        self.console = directory / "console"
        self.output = []
        self.results = queue.Queue()
        command = [
            TESTS / "guest-run",
            *hardware.flags,
            "--timeout",
            "3600",
            "--console",
            self.console,
        ]
        # scripts/coverage names a folder, in which each guest leaves gcov's counts.
        if counts := os.environ.get("HEDDLE_GUEST_COUNTS"):
            command += ["--share", tempfile.mkdtemp(dir=counts), "env"]
            command += ["GCOV_PREFIX=/run/tmp/counts", "GCOV_ERROR_FILE=/dev/null"]
        else:
            command += ["env"]
        command += [f"HEDDLE_BUILD={BUILD}", f"XDG_CACHE_HOME={CACHE.parent}", "HEDDLE_IN_GUEST=1"]
        # Looking for plugins and writing byte code each cost seconds under emulation.
        command += ["PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", "PYTHONDONTWRITEBYTECODE=1"]
        command += ["/usr/bin/python3", "-m", "pytest", "-p", "pytest_timeout", "-p", "no:junitxml", "-qq"]
        command += ["--full", "--tb=short", "--basetemp=/run/pytest", "-c", ROOT / "test/pytest.ini"]
        listing = directory / "tests.json"
        listing.write_text(json.dumps(tests))
        command += [f"--guest-tests={listing}", *dict.fromkeys(test.split("::")[0] for test in tests)]
        self.process = subprocess.Popen(
            command,
            cwd=ROOT / "test",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                before, found, result = line.partition(RESULT_PREFIX)
                self.output.append(before)
                if found:
                    self.results.put(result)
        self.results.put(None)

    def next_result(self, timeout):
        """None if the guest ended or fell silent."""
        try:
            line = self.results.get(timeout=timeout)
        except queue.Empty:
            return None
        return line and json.loads(line)

    def last_words(self):
        console = self.console.read_text(errors="replace") if self.console.exists() else ""
        return f"{''.join(self.output)[-8000:]}\n--- console ---\n{console[-8000:]}"

    def stop(self):
        self.process.terminate()
        self.process.wait()


class Group:
    """The tests that share hardware, and the guest that runs them."""

    def __init__(self, hardware):
        self.hardware = hardware
        self.waiting = []
        self.results = {}
        self.guest = None
        self.broken = None

    def result(self, test, timeout, make_directory):
        while test not in self.results:
            if self.broken:
                return {"outcome": "failed", "text": self.broken}
            self._advance(timeout, make_directory)
        return self.results.pop(test)

    def _advance(self, timeout, make_directory):
        if not self.guest:
            self.guest = Guest(self.hardware, self.waiting, make_directory("guest"))
            if not self.guest.next_result(BOOT_SECONDS):
                self.broken = f"the guest did not get as far as the first test:\n{self.guest.last_words()}"
                self.stop()
                return
        result = self.guest.next_result(timeout)
        if not result:
            text = f"the guest died or hung:\n{self.guest.last_words()}"
            result = {"test": self.waiting[0], "outcome": "failed", "text": text}
            self.stop()
        self.results[result["test"]] = result
        self.waiting.remove(result["test"])
        if not self.waiting:
            self.stop()

    def stop(self):
        if self.guest:
            self.guest.stop()
            self.guest = None


class StandIn(pytest.Item):
    def __init__(self, *, original, test, group, **options):
        super().__init__(**options)
        self.test = test
        self.group = group
        self.place = original.reportinfo()
        mark = original.get_closest_marker("timeout")
        # The pytest in the guest applies the limit itself and says more, so it gets to go first.
        self.limit = float(mark.args[0] if mark else self.config.getini("timeout")) + 120
        self.add_marker(pytest.mark.timeout(0))
        group.waiting.append(test)

    def runtest(self):
        if reason := why_no_guest():
            result = {"outcome": "skipped", "text": reason}
        else:
            result = self.group.result(self.test, self.limit, self.config._tmp_path_factory.mktemp)
        print(result.get("output", ""), end="")
        if result["outcome"] == "failed":
            pytest.fail(result["text"], pytrace=False)
        if result["outcome"] == "skipped":
            pytest.skip(result["text"])

    def reportinfo(self):
        return self.place


def _is_guest_test(item):
    return TESTS in Path(item.path).parents


@pytest.hookimpl(hookwrapper=True)
def pytest_collection_modifyitems(config, items):
    if SANITIZED:
        items[:] = [item for item in items if not _is_guest_test(item) or item.get_closest_marker("sanitize")]
    for item in filter(_is_guest_test, items):
        item.stash[NAME] = item.nodeid  # pytest-xdist is about to append the group to it.
        item.add_marker(pytest.mark.xdist_group(Hardware.of(item).boot_name))
    yield
    groups = {}
    stand_ins = []
    for item in sorted(filter(_is_guest_test, items), key=lambda item: Hardware.of(item).boot_name):
        hardware = Hardware.of(item)
        if hardware not in groups:
            groups[hardware] = Group(hardware)
            config.add_cleanup(groups[hardware].stop)
        options = {"original": item, "test": item.stash[NAME], "group": groups[hardware]}
        stand_ins.append(StandIn.from_parent(item.parent, name=item.name, nodeid=item.nodeid, **options))
    # Guests take longest, so they start first.
    items[:] = stand_ins + [item for item in items if not _is_guest_test(item)]
