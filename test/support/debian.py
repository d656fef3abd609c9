"""Clean roots of Debian, and systemd booted in one. They need root, debootstrap and systemd-nspawn."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from support.paths import CACHE, ROOT
from support.process import Process, run, wait_until

LONG = 1800
SUITES = {12: "bookworm", 13: "trixie"}


def bare_root(release):
    """It is made once, and only ever copied."""
    mirror = run("bash", "-c", f". {ROOT}/scripts/common.sh; debian_mirror", status=None).stdout.strip()
    if os.geteuid() != 0 or not shutil.which("debootstrap") or not mirror:
        pytest.skip("a clean root needs root, debootstrap and a mirror of Debian")
    path = CACHE / f"debian-{release}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}")
            options = ["--variant=minbase", "--include=ca-certificates"]
            run("unshare", "--mount", "debootstrap", *options, SUITES[release], partial, mirror, timeout=LONG)
            partial.rename(path)
    return path


class Root:
    """A copy of a release's bare root. Calling it runs a shell script there and returns its output."""

    def __init__(self, folder, release):
        self.path = folder / "root"
        self.release = release
        run("cp", "-a", bare_root(release), self.path, timeout=LONG)
        (self.path / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
        self("apt-get update")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.path)

    def __call__(self, script, show=None, timeout=LONG):
        shown = ["--show", show] if show else []
        return run(
            ROOT / "test/support/in-root", *shown, self.path, "sh", "-ec", script, timeout=timeout
        ).stdout

    def install(self, packages):
        self(f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {packages}")

    def clone(self):
        """Clones what is committed into ~/heddle."""
        origin = self.path.with_name("heddle.git")
        run("git", "-c", "safe.directory=*", "clone", "--bare", ROOT, origin)
        self.install("git")
        self(f"cd; git clone file://{origin}", show=origin)

    def version_of(self, dependency):
        """As the build in ~/heddle has found it."""
        found = json.loads(self("cat ~/heddle/build/meson-info/intro-dependencies.json"))
        return next(each["version"] for each in found if each["name"] == dependency)

    @contextlib.contextmanager
    def booted(self):
        """Boots it with a network of its own. Yields a function that runs a script there, as run() does."""
        (self.path / "usr/sbin/policy-rc.d").unlink(missing_ok=True)
        options = ["--boot", "--private-network", "--register=no", "--link-journal=no", "--console=pipe"]
        if not Path("/run/systemd/system").exists():
            options.append("--keep-unit")
        with Process("systemd-nspawn", *options, "--directory", self.path) as container:

            def find_init():
                assert container.running, container.output
                for child in Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().split():
                    if Path(f"/proc/{child}/root/run/systemd/private").exists() and _is_systemd(child):
                        return child
                return None

            def inside(script, **options):
                return run(
                    "nsenter", "--target", init, "--all", "--root", "--wd", "sh", "-ec", script, **options
                )

            try:
                init = wait_until(find_init, "systemd in the container")
                inside("systemctl is-system-running --wait", status=None)
                yield inside
            finally:
                container.send_signal(signal.SIGTERM)
                container.wait(status=None)


def _is_systemd(process):
    return Path(f"/proc/{process}/comm").read_text() == "systemd\n"
