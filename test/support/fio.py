"""Running the real fio with our engine."""

import json

import pytest

from support.paths import BUILD, SANITIZED
from support.process import Process, run

ENGINE = BUILD / "app/fio/libheddle-fio.so"

VERIFY = {"rw": "randwrite", "verify": "crc32c", "verify_fatal": 1, "iodepth": 16}
# Until it is interrupted. With time_based, fio would take the block of an earlier pass for a good one.
VERIFY_ON = VERIFY | {"verify_backlog": 256, "randrepeat": 0, "iodepth": 32, "loops": 1_000_000}


def filename(export, **keys):
    """SPDK's form of a file name, for an Export or a dictionary of keys."""
    if not isinstance(export, dict):
        export = export.listen_address | {"subnqn": export.nqn, "ns": export.nsid}
    pairs = (f"{key}={value}" for key, value in (export | keys).items() if value is not None)
    return " ".join(pairs).replace(":", "\\:")


def attach(name, export, **params):
    """An entry of an SPDK configuration file."""
    params = {"name": name, **export.listen_address, "subnqn": export.nqn} | params
    return {"method": "bdev_nvme_attach_controller", "params": params}


def config_text(*entries):
    return json.dumps({"subsystems": [{"subsystem": "bdev", "config": entries}]})


class Fio:
    """A job is a dictionary of options, in which a list repeats its option. Keywords go into [global]."""

    def __init__(self, directory):
        if not ENGINE.exists():
            pytest.skip("the fio engine is not built: use scripts/build")
        self.directory = directory
        self.environment = {}
        if SANITIZED:
            # fio itself leaks, and is not built with the sanitizer.
            runtime = run("cc", "-print-file-name=libasan.so").stdout.strip()
            self.environment = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}

    def config(self, *entries):
        path = self.directory / "bdev.json"
        path.write_text(config_text(*entries))
        return path

    def _command(self, jobs, shared):
        shared = {"ioengine": ENGINE, "thread": 1, "verify_state_save": 0} | shared
        sections = {"global": shared} | {f"job{index}": job for index, job in enumerate(jobs or [{}])}
        lines = []
        for name, options in sections.items():
            lines.append(f"[{name}]")
            for key, values in options.items():
                lines += [f"{key}={value}" for value in (values if isinstance(values, list) else [values])]
        (self.directory / "job.fio").write_text("\n".join(lines) + "\n")
        return ["fio", "--output-format=json", "--output=report.json", "job.fio"]

    def report(self):
        """The results of each job of the last run."""
        text = (self.directory / "report.json").read_text()
        return json.loads(text[text.index("{\n") :])["jobs"]

    def start(self, *jobs, **shared):
        return Process(*self._command(jobs, shared), env=self.environment, cwd=self.directory)

    def run(self, *jobs, **shared):
        """Run to the end, which must be a success, and return report()."""
        with self.start(*jobs, **shared) as process:
            process.wait()
        results = self.report()
        assert [job["error"] for job in results] == [0] * len(results)
        return results

    def verify(self, *jobs, **shared):
        """Write, read back and check. Every job must have read all that it wrote."""
        results = self.run(*jobs, **VERIFY | shared)
        for job in results:
            assert job["read"]["io_bytes"] == job["write"]["io_bytes"] > 0
        return results

    def fail(self, *jobs, **shared):
        """Run to the end, which must be a failure and no crash, and return what fio printed."""
        with self.start(*jobs, **shared) as process:
            assert process.wait(status=None) > 0, process.output
            return process.output
