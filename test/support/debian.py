"""Clean Debian 12 roots, and systemd booted in one. They need root, debootstrap and systemd-nspawn."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest

from support.paths import CACHE, ROOT
from support.process import Process, run, wait_until

LONG = 1800


def mirror():
    """The one from which this machine gets Debian 12."""
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    lines = run("apt-get", "indextargets", "--no-release-info", "--format", fields).stdout.splitlines()
    return next(line.split()[2] for line in lines if line.startswith("bookworm main "))


def bare_root():
    """It is made once, and only ever copied."""
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("a clean root needs root and debootstrap")
    path = Path(os.environ.get("HEDDLE_BARE_ROOT", CACHE / "debian-12"))
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        options = ["--variant=minbase", "--include=ca-certificates"]
        run("unshare", "--mount", "debootstrap", *options, "bookworm", partial, mirror(), timeout=LONG)
        partial.rename(path)
    return path


class Root:
    """A copy of the bare root. Calling it runs a shell script there and returns its output."""

    def __init__(self, path):
        self.path = path
        run("cp", "-a", bare_root(), path, timeout=LONG)
        (path / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
        self("apt-get update")

    def __call__(self, script, show=None):
        shown = ["--show", show] if show else []
        return run(ROOT / "test/support/in-root", *shown, self.path, "sh", "-ec", script, timeout=LONG).stdout

    def install(self, packages):
        self(f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {packages}")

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
