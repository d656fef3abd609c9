"""Loads from heddle-perf and spdk_nvme_perf, which share their flags and their output."""

import json
import math
import re
from dataclasses import dataclass, replace

from benchmark.errors import BenchError
from benchmark.lab import HEDDLE, SPDK, Host
from benchmark.meter import Command, run_metered
from benchmark.targets import Target, core_list, spdk_memory_flags
from benchmark.workload import PERCENTILES, Sample, Workload, large


def perf_command(host: Host, stack: str, target: Target, workload: Workload) -> list[str]:
    words = [host.program(stack, "perf"), "-c", core_list(host.cores[:1]), "-r", target.exports[0].trid]
    words += ["-q", workload.depth, "-o", workload.size, "-w", workload.pattern, "-P", workload.connections]
    if workload.pattern.endswith("rw"):
        words += ["-M", workload.read_percent]
    if workload.digests:
        words += ["-H", "-I"]
    if psk := target.exports[0].psk:
        words += ["--psk-path", psk]
    if stack == SPDK:
        words += spdk_memory_flags(host)
    return [str(word) for word in words]


def parse(output: str, ios: int) -> Sample:
    total = re.search(r"^Total\s*:\s*([\d.]+)\s+([\d.]+)\s+([\d.]+)", output, re.MULTILINE)
    found = {float(key): float(value) for key, value in re.findall(r"([\d.]+)% :\s*([\d.]+)us", output)}
    if not total or not float(total[1]) or any(float(key) not in found for key in PERCENTILES):
        raise BenchError(f"the load printed no results:\n{output[-2000:]}")
    iops, bandwidth, average = map(float, total.groups())
    return Sample(ios / iops, iops, bandwidth, average, {key: found[float(key)] for key in PERCENTILES})


@dataclass
class PerfLoad:
    """SPDK's tool takes whole seconds only, so a run is a number of I/Os, reckoned from the run before."""

    host: Host
    stack: str
    target: Target
    workload: Workload
    flags: tuple[str, ...] = ()
    iops: float = 0

    def run(self, seconds: float) -> Sample:
        ios = max(int(self.iops * seconds), 32 * self.workload.depth, 1000)
        limit = math.ceil(2 * seconds)
        words = perf_command(self.host, self.stack, self.target, self.workload)
        words += [*self.flags, "-L", "-d", str(ios), "-t", str(limit)]

        def parse_run(outputs: list[str]) -> Sample:
            sample = parse(outputs[0], ios)
            return replace(sample, seconds=min(sample.seconds, limit))

        sample = run_metered([Command(self.host, words)], self.target, seconds, parse_run)
        self.iops = sample.iops
        return sample


def fill(host: Host, target: Target) -> None:
    """A RAM disk that was never written may be read from a single page."""
    host.machine.run(*perf_command(host, HEDDLE, target, large(0)), "-d", "100%")


def verify(host: Host, target: Target, workload: Workload) -> int:
    """Writes and checks in the shape of a workload. Returns the bytes that were proved right."""
    mixed = replace(workload, read_percent=50)
    ios = max(16 * workload.depth, 2000)
    output = host.machine.run(*perf_command(host, HEDDLE, target, mixed), "-d", ios, "--verify", "--json")
    return int(json.loads(output)["verified_bytes"])
