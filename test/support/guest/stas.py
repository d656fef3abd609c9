"""Debian 13's Avahi and nvme-stas, from test/vm/get-stas, on two machines that a veth pair joins."""

import contextlib
import os
from pathlib import Path

import pytest

from support.guest.kernel import modprobe
from support.paths import CACHE
from support.process import Process, run, wait_until

ROOT = CACHE / "guest-stas-1"
BUS = """<busconfig><type>system</type><listen>unix:path=/run/bus</listen><auth>EXTERNAL</auth>
<policy context="default"><allow user="*"/><allow own="*"/><allow send_destination="*"/>
<allow receive_sender="*"/></policy></busconfig>"""
MOUNTS = 'for d in proc sys dev; do mount --bind /$d "$0/$d"; done; mount --bind "$1" "$0/run"; shift'


class Machine(contextlib.ExitStack):
    """A network namespace, or with None the guest's own, with a system bus and a /run of its own."""

    def __init__(self, name, directory, namespace=None):
        super().__init__()
        if not ROOT.is_dir():
            pytest.skip("Debian 13's Avahi and nvme-stas are missing: scripts/test unpacks them")
        self.prefix = ["nsenter", f"--net=/run/netns/{namespace}"] if namespace else []
        self._name, self._run = name, directory / name
        self._run.mkdir()
        self.environment = os.environ | {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self._run}/bus"}

    def write(self, name, text):
        """Returns the file's path, as the programs see it."""
        (self._run / name).write_text(text)
        return f"/run/{name}"

    def _command(self, command):
        script = f'{MOUNTS}; DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/bus exec chroot "$0" "$@"'
        return [*self.prefix, "unshare", "-m", "sh", "-ec", script, ROOT, self._run, *command]

    def run(self, *command):
        return run(*self._command(command)).stdout

    def start(self, *command):
        process = self.enter_context(Process(*self._command(command)))
        self.callback(lambda: print(f"--- {command[0]} of {self._name} ---\n{process.output[-6000:]}"))
        return process

    def start_bus(self):
        self.start("dbus-daemon", "--nofork", f"--config-file={self.write('bus.conf', BUS)}")
        wait_until((self._run / "bus").exists, "D-Bus to listen")

    def start_avahi(self):
        settings = f"[server]\nhost-name={self._name}\nuse-ipv6=no\ndeny-interfaces=lo\n"
        flags = ["--no-drop-root", "--no-chroot", "--no-rlimits", "-f", self.write("avahi.conf", settings)]
        avahi = self.start("avahi-daemon", *flags)
        wait_until(lambda: "Server startup complete" in avahi.output or not avahi.running, "Avahi to start")
        assert avahi.running, avahi.output
        return avahi


@contextlib.contextmanager
def two_machines(directory, host_address, *target_addresses):
    """The host is the guest itself, since the kernel makes its NVMe connections there."""
    modprobe("veth")
    run("ip", "netns", "add", "target")
    try:
        ours = [
            "link add host0 type veth peer target0 netns target",
            f"address add {host_address}/24 dev host0",
        ]
        theirs = [f"address add {address}/24 dev target0" for address in target_addresses]
        run("ip", "-batch", "-", input="\n".join([*ours, "link set host0 up", ""]))
        run("ip", "-n", "target", "-batch", "-", input="\n".join([*theirs, "link set target0 up", ""]))
        with Machine("host", directory) as host, Machine("target", directory, "target") as target:
            yield host, target
    finally:
        if Path("/sys/class/net/host0").exists():
            run("ip", "link", "delete", "host0")
        run("ip", "netns", "delete", "target")
