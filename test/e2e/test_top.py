"""heddlectl top, for scripts and in a real terminal."""

import re
import shutil
import tempfile

import pytest

from support import HEDDLECTL, Process, run, wait_until
from support.perf import perf_command

HEADINGS = ["CORE", "HOST", "NAMESPACE", "QUEUE"]


@pytest.fixture
def loaded(make_target, cleanup):
    """A target with 30 idle namespaces and a busy one, whose load ends with the test."""
    target = make_target(cores=2)
    for _ in range(30):
        target.export("null")
    export = target.export("null", nqn="nqn.2016-06.io.example:a-rather-long-name-that-ends-in-busy")
    target.rpc("bdev_set_qos_limit", name=export.bdev, rw_ios_per_sec=2000)
    cleanup.enter_context(Process(*perf_command("-q 2 -o 4096 -w randread -P 2 -t 120", export)))
    wait_until(lambda: len(target.rpc("heddle_get_counters")["connections"]) == 2, "the load")
    return target, export


def test_once_prints_every_row_with_rates_that_agree(loaded):
    target, export = loaded

    def tables():
        text = target.ctl("top", "--once", "--interval", "200").stdout
        found = [[line.split() for line in table.splitlines()] for table in text.split("\n\n")]
        return float(found[2][1][-5]) > 0 and found

    reactors, hosts, namespaces, queues = found = wait_until(tables, "some I/O")
    assert [table[0][0] for table in found] == HEADINGS
    assert (len(hosts), len(namespaces)) == (2, 32)
    assert namespaces[1][:2] == [f"{export.nqn}/1", export.bdev]
    iops, mebibytes, p99 = map(float, namespaces[1][-5:-2])
    assert 0 <= int(namespaces[1][-6]) <= 2 and namespaces[2][-6] == "0"
    assert mebibytes == pytest.approx(iops / 256, abs=0.1) and p99 > 0
    assert [int(row[0]) for row in reactors[1:]] == sorted(int(row[1]) for row in queues[1:]) == target.cores
    assert all(sum(int(cell[:-1]) for cell in row[1:4]) in (99, 100, 101) for row in reactors[1:])


class Terminal:
    def __init__(self, cleanup, script, width, height):
        directory = tempfile.mkdtemp(prefix="heddle.")
        cleanup.callback(shutil.rmtree, directory)
        self._tmux = ["tmux", "-f", "/dev/null", "-S", f"{directory}/tmux"]
        self(
            "new-session", "-d", "-x", width, "-y", height, "sh", "-c", f"{script}; echo status $?; read line"
        )
        cleanup.callback(self, "kill-server")

    def __call__(self, *arguments):
        return run(*self._tmux, *arguments).stdout

    def wait_for(self, holds, what):
        def screen():
            lines = self("capture-pane", "-p").splitlines()
            return holds(lines) and lines

        try:
            return wait_until(screen, what)
        except AssertionError:
            print(self("capture-pane", "-p"))
            raise


def fills(width, height):
    """Whether the four tables span the width and use every line, with the busy namespace in sight."""

    def holds(lines):
        headings = [line for line in lines if line.endswith("WAIT/s")]
        return (
            [line.split()[0] for line in headings] == HEADINGS
            and {len(line) for line in headings} == {width}
            and sum(map(bool, lines)) == height
            and any(re.search(r"busy/1 \S+ +\d +[1-9]", line) for line in lines)
        )

    return holds


def test_the_screen_fits_80_by_24_and_follows_the_terminals_size(loaded, cleanup):
    target, export = loaded
    terminal = Terminal(cleanup, f"LINES=24 COLUMNS=80 {HEDDLECTL} -s {target.socket} top -d 200", 80, 24)
    lines = terminal.wait_for(fills(80, 24), "a full screen")
    assert any(re.fullmatch(r"and \d+ more", line) for line in lines)
    assert sum(bool(re.match(r"\d+\.[12] +\d+ +\d+ ~", line)) for line in lines) == 2
    terminal("resize-window", "-x", 140, "-y", 36)
    assert any(line.startswith(export.nqn) for line in terminal.wait_for(fills(140, 36), "a larger screen"))
    terminal("resize-window", "-x", 20, "-y", 3)
    terminal.wait_for(lambda lines: len(lines) == 3 and lines[1].startswith("CORE"), "a tiny screen")
    terminal("resize-window", "-x", 80, "-y", 24)
    terminal.wait_for(fills(80, 24), "the first size again")
    terminal("send-keys", "q")
    terminal.wait_for(lambda lines: "status 0" in lines, "the end")


def test_top_says_why_it_ends_or_cannot_start(target, cleanup):
    assert "--once" in target.ctl("top", status=1).stderr
    terminal = Terminal(cleanup, f"{HEDDLECTL} -s {target.socket} top -d 50", 200, 24)
    terminal.wait_for(lambda lines: lines[1].startswith("CORE"), "the screen")
    target.stop()
    assert any(
        "heddlectl: top:" in line for line in terminal.wait_for(lambda lines: "status 1" in lines, "the end")
    )
