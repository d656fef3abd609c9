"""Reading what heddlectl's trace and doctor print."""

import re
from collections import namedtuple
from pathlib import Path

from support.paths import HEDDLECTL
from support.process import run

Stage = namedtuple("Stage", "commands share p50 p90 p99 p999 max")


def trace_file(pid):
    return Path(f"/dev/shm/heddle-trace.{pid}")


def read_trace(*arguments, **options):
    return run(HEDDLECTL, "trace", *arguments, **options).stdout


def stages(summary, group):
    """One group's table in the output of --summary, by stage."""
    table = summary.split(f"{group}: ")[1].split("SLOWEST")[0]
    rows = re.findall(r"^([a-z ]+?) +(\d+) +([\d.]+)% +(.+)$", table, re.MULTILINE)
    return {
        name: Stage(int(count), float(share), *map(float, rest.split())) for name, count, share, rest in rows
    }


def findings(target, *arguments):
    """doctor's verdict, text and remedy for each check, as lists. It must fail just if there is a problem."""
    result = target.ctl("doctor", *arguments, status=None)
    found = {}
    for verdict, check, text, remedy in re.findall(
        r"^(\S+) +(.{15}) (.*)(?:\n +Remedy: (.*))?", result.stdout, re.M
    ):
        assert bool(remedy) == (verdict != "ok")
        found.setdefault(check.strip(), []).append((verdict, text, remedy))
    assert result.returncode == ("PROBLEM" in result.stdout)
    return found
