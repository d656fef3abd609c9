"""Running scripts/bench, and what must hold for its results at any speed."""

import json
import re

import pytest

from support.fio import Fio
from support.paths import ROOT, SANITIZED
from support.process import run

BENCH = ROOT / "scripts/bench"


def toml(target=None, initiators=(), **top):
    """JSON's strings, numbers and lists are TOML's too."""
    tables = [("", top), ("[target]\n", target or {}), *(("[[initiator]]\n", host) for host in initiators)]
    return "".join(
        heading + "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in table.items())
        for heading, table in tables
    )


class Bench:
    def __init__(self, directory):
        self.directory = directory
        self.output = directory / "output"
        self.temporary = directory / "t"
        self.temporary.mkdir()
        self.environment = {"TMPDIR": str(self.temporary)}
        if SANITIZED:
            # Only fio gets the sanitizer's runtime preloaded.
            wrapper = directory / "fio"
            settings = " ".join(f"{key}={value}" for key, value in Fio(directory).environment.items())
            wrapper.write_text(f'#!/bin/sh\n{settings} exec /usr/bin/fio "$@"\n')
            wrapper.chmod(0o755)
            self.environment["PATH"] = f"{directory}:/usr/bin:/bin"

    def command(self, flags, config=None):
        words = [BENCH, "--output", self.output, *flags.split()]
        if config is not None:
            (self.directory / "lab.toml").write_text(config)
            words += ["--config", self.directory / "lab.toml"]
        return words

    def results(self):
        return json.loads((self.output / "results.json").read_text())

    def run(self, flags, config=None, timeout=280):
        """Returns the results of a run that must succeed, clean up, and agree with itself."""
        done = run(*self.command(flags, config), env=self.environment, timeout=timeout)
        print(done.stderr)
        assert "cannot clean up" not in done.stderr
        assert not list(self.temporary.iterdir())
        results = self.results()
        assert results["error"] is None
        for point in results["points"]:
            for sample in point["runs"]:
                check_sample(sample, point["setting"].get("block") or block_size(point["workload"]))
        return results

    def fail(self, flags, config=None, status=1):
        """Returns the message."""
        errors = run(*self.command(flags, config), env=self.environment, status=status).stderr
        assert "Traceback" not in errors
        return errors


def block_size(name):
    size = re.match(r"(\d+)k-", name)
    return 1024 * int(size[1]) if size else 4096


def check_sample(sample, size):
    assert sample["iops"] > 0
    assert sample["average_us"] > 0
    assert sample["mib_per_second"] == pytest.approx(sample["iops"] * size / 2**20, abs=0.02)
    percentiles = list(sample["percentiles_us"].values())
    assert percentiles == sorted(percentiles)
    assert percentiles[0] > 0
    assert sample["initiator_cores"] > 0


def seen(results, part, *keys):
    """The combinations of these keys among a part's points."""
    points = [point | point["setting"] for point in results["points"] if point["part"] == part]
    return {tuple(point[key] for key in keys) for point in points}
