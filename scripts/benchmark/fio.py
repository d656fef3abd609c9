"""Loads from fio: through either stack's engine, or on the kernel's block devices."""

import collections
import contextlib
import functools
import itertools
import json
from dataclasses import dataclass, field
from typing import Any

from benchmark.errors import BenchError
from benchmark.lab import HEDDLE, Host
from benchmark.meter import Command, run_metered
from benchmark.targets import SPDK_MIB, Export, Target
from benchmark.workload import MIB, PERCENTILES, Sample, Workload

Options = dict[str, object]


class TooShortError(BenchError):
    pass


@dataclass(frozen=True)
class Client:
    """The disks of one initiator, by the names that fio opens, and the engine that reaches them."""

    host: Host
    files: list[str]
    options: Options
    environment: dict[str, str] = field(default_factory=dict)


def engine_client(host: Host, stack: str, exports: list[Export]) -> Client:
    engine = host.program(stack, "engine")
    entries = [
        {
            "method": "bdev_nvme_attach_controller",
            "params": {"name": f"Nvme{number}", "subnqn": export.nqn, **export.listener},
        }
        for number, export in enumerate(exports)
    ]
    path = host.machine.temporary_folder() / "bdev.json"
    host.machine.call("write", path, json.dumps({"subsystems": [{"subsystem": "bdev", "config": entries}]}))
    files = [f"Nvme{number}n1" for number in range(len(exports))]
    if stack == HEDDLE:
        return Client(host, files, {"ioengine": engine, "spdk_json_conf": path})
    options: Options = {"ioengine": "spdk_bdev", "spdk_json_conf": path}
    memory = SPDK_MIB + 32 * (len(exports) + len(host.cores))
    if not host.has_hugepages(memory + 2 * SPDK_MIB):
        options |= {"env_context": "--no-huge --legacy-mem", "spdk_mem": memory}
    return Client(host, files, options, {"LD_PRELOAD": str(engine)})


def batches_of(count: int) -> Options:
    return {"iodepth_batch": count, "iodepth_batch_complete_max": count}


def rate_of(iops: float, workload: Workload) -> Options:
    """For each job. fio limits reads and writes apart, and takes 0 for no limit."""
    shares = (workload.read_percent, 100 - workload.read_percent)
    return {"rate_iops": ",".join(str(max(1, round(iops * share / 100))) for share in shares)}


def fio_command(client: Client, workload: Workload, jobs: int, options: Options) -> Command:
    """Jobs and disks are paired in turn, and the shorter list starts again. Each pair has the depth."""
    shared: Options = {**client.options, "thread": 1, "direct": 1, "group_reporting": 1, "norandommap": 1}
    shared.update(rw=workload.pattern, rwmixread=workload.read_percent, bs=workload.size)
    # A device that has gone must not come back as a plain file.
    shared.update(allow_file_create=0, lat_percentiles=1, clat_percentiles=0)
    shared.update(options)
    words = ["fio", "--output-format=json+", *(f"--{key}={value}" for key, value in shared.items())]
    cores, disks = client.host.cores, len(client.files)
    for job in range(jobs):
        files = client.files[job % disks :: jobs]
        names = ":".join(name.replace(":", "\\:") for name in files)
        words += [f"--name=job{job}", f"--filename={names}", f"--iodepth={workload.depth * len(files)}"]
        words.append(f"--cpus_allowed={cores[job * len(cores) // jobs]}")
    return Command(client.host, words, client.environment)


def directions(output: str) -> list[dict[str, Any]]:
    """The results of reads and of writes, where there were any."""
    try:
        report, _ = json.JSONDecoder().raw_decode(output[output.index("{\n") :])
    except ValueError:
        raise BenchError(f"fio printed no results:\n{output[-2000:]}") from None
    if any(job["error"] for job in report["jobs"]):
        raise BenchError(f"fio met an error:\n{output[:2000]}")
    return [job[kind] for job in report["jobs"] for kind in ("read", "write") if job[kind]["total_ios"]]


def parse(size: int, outputs: list[str]) -> Sample:
    """Percentiles come from the sum of the histograms, of both directions and all initiators."""
    parts = [part for output in outputs for part in directions(output)]
    bins: collections.Counter[int] = collections.Counter()
    for part in parts:
        bins.update({int(time): count for time, count in part["lat_ns"].get("bins", {}).items()})
    if not bins:
        raise TooShortError("fio completed no I/O in the measured time: raise --seconds")
    times = sorted(bins)
    ranks = list(zip(times, itertools.accumulate(bins[time] for time in times), strict=True))
    total = bins.total()
    # fio's own bandwidth also counts what was submitted during the ramp.
    iops = sum(part["iops"] for part in parts)
    return Sample(
        max(part["runtime"] for part in parts) / 1000,
        iops,
        iops * size / MIB,
        sum(part["lat_ns"]["mean"] * part["lat_ns"]["N"] for part in parts) / total / 1000,
        {
            key: next(ns for ns, rank in ranks if rank >= total * float(key) / 100) / 1000
            for key in PERCENTILES
        },
    )


@dataclass(frozen=True)
class FioLoad:
    """Without a number of jobs, each initiator has one for each disk, as far as its cores go."""

    clients: list[Client]
    target: Target
    workload: Workload
    jobs: int = 0
    jobs_per_disk: int = 0
    options: Options = field(default_factory=dict)

    def _jobs(self, client: Client) -> int:
        disks = len(client.files)
        return self.jobs or self.jobs_per_disk * disks or min(disks, len(client.host.cores))

    def run(self, seconds: float, ramp: float = 0) -> Sample:
        """One large block may take longer than the whole run. Then the run is made longer."""
        for factor in (1, 4, 16):
            with contextlib.suppress(TooShortError):
                return self._run(factor * seconds, ramp)
        return self._run(64 * seconds, ramp)

    def _run(self, seconds: float, ramp: float) -> Sample:
        options: Options = {"time_based": 1, "runtime": f"{max(1, round(seconds * 1000))}ms", **self.options}
        if ramp:
            options["ramp_time"] = f"{round(ramp * 1000)}ms"
        commands = [
            fio_command(client, self.workload, self._jobs(client), options) for client in self.clients
        ]
        return run_metered(
            commands, self.target, seconds + ramp, functools.partial(parse, self.workload.size)
        )


def verify(client: Client, workload: Workload, options: Options) -> int:
    """Writes and checks in the shape of a workload. Returns the bytes that were proved right."""
    checking: Options = {"rw": "randwrite", "size": "16M", "verify": "crc32c", "verify_state_save": 0}
    command = fio_command(client, workload, 1, options | checking | {"norandommap": 0, "rwmixread": 0})
    output = client.host.machine.start(*command.words, environment=command.environment).finish()
    read, _ = directions(output)
    return int(read["io_bytes"])
