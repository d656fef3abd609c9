"""A Ceph cluster of one monitor and one OSD in memory, on 127.0.0.1, with authentication."""

import base64
import contextlib
import itertools
import os
import struct
import uuid
from pathlib import Path

from support.net import free_port
from support.paths import BUILD, CACHE
from support.process import Process, run
from support.units import MiB

MODULE = BUILD / "app/rbd/rbd.so"
PROGRAMS = CACHE / "ceph/usr/bin"
POOL = "disks"
USER = "gateway"

_CAPABILITIES = {
    "mon.": {"mon": "allow *"},
    "osd.0": {"mon": "allow profile osd", "osd": "allow *"},
    "client.admin": {"mon": "allow *", "osd": "allow *"},
    f"client.{USER}": {"mon": "profile rbd", "osd": "profile rbd"},
    "client.reader": {"mon": "profile rbd", "osd": "profile rbd-read-only"},
}

_CONFIG = """
[global]
fsid = {fsid}
mon host = {mon_host}
keyring = {directory}/keyring
run dir = {directory}
crash dir = {directory}
admin socket =
log file =
mon cluster log file = {directory}/cluster.log
ms bind msgr1 = false
erasure code dir = {libraries}/ceph/erasure-code
plugin dir = {libraries}/ceph
osd pool default size = 1
osd pool default pg autoscale mode = off
osd crush chooseleaf type = 0
# Read leases follow from this. They must outlast a stop of the OSD, which has no peer to renew them with.
osd heartbeat grace = 600
[mon]
mon data = {directory}/mon
mon data avail crit = 0
paxos propose interval = 0.05
[osd]
public addr = 127.0.0.1
cluster addr = 127.0.0.1
ms bind port min = {first_port}
ms bind port max = 32000
osd data = {directory}/osd
osd objectstore = memstore
memstore device bytes = 4294967296
osd class dir = {libraries}/rados-classes
osd numa auto affinity = false
# So that SIGTERM writes the store to a file.
osd fast shutdown = false
"""


def missing():
    """Why no test with Ceph can run here, or None."""
    if not MODULE.exists():
        return "the rbd module is not built: it needs librbd-dev"
    return None if PROGRAMS.exists() else "Ceph's programs are missing: run test/support/get-ceph"


def new_key():
    """A cephx key: its type, the time of its making, its length and the secret."""
    return base64.b64encode(struct.pack("<HQH", 1, 0, 16) + os.urandom(16)).decode()


class Cluster(contextlib.ExitStack):
    """Entering it starts the daemons and makes POOL; leaving it kills them."""

    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)
        self.config = self.directory / "ceph.conf"
        self.keyring = self.directory / "keyring"
        self.keys = {name: new_key() for name in _CAPABILITIES}
        self.mon_host = f"[v2:127.0.0.1:{free_port()}]"
        # No client may find the machine's own cluster, should it have one.
        self.environment = {"CEPH_CONF": os.devnull, "CEPH_ARGS": ""}
        self.osd = None
        self._numbers = itertools.count(1)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._start()
            on_failure.pop_all()
        return self

    def _start(self):
        fsid, osd_id, monmap = uuid.uuid4(), uuid.uuid4(), self.directory / "monmap"
        (classes,) = PROGRAMS.parent.glob("lib/*/rados-classes")
        places = {"directory": self.directory, "libraries": classes.parent, "mon_host": self.mon_host}
        self.config.write_text(_CONFIG.format(fsid=fsid, first_port=20000 + os.getpid() % 10000, **places))
        with self.keyring.open("w") as keyring:
            for name, capabilities in _CAPABILITIES.items():
                print(f"[{name}]\nkey = {self.keys[name]}", file=keyring)
                keyring.writelines(f'caps {daemon} = "{grant}"\n' for daemon, grant in capabilities.items())
        self.run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", self.mon_host, monmap)
        self.run("ceph-mon", "-i", "a", "--mkfs", "--monmap", monmap)
        (self.directory / "mon/keyring").write_text(self.keyring.read_text())
        self._start_daemon("ceph-mon", "a")
        (self.directory / "osd").mkdir()
        self.run("ceph-osd", "-i", "0", "--mkfs", "--osd-uuid", osd_id, "--no-mon-config")
        self.run("ceph", "osd", "create", osd_id)
        self.start_osd()
        self.run("ceph", "osd", "pool", "create", POOL, 8)
        self.rbd("pool", "init", POOL)

    def _command(self, program, *arguments):
        python = ["/usr/bin/python3"] if program == "ceph" else []
        return [*python, PROGRAMS / program, "-c", self.config, *arguments]

    def _start_daemon(self, program, name):
        return self.enter_context(Process(*self._command(program, "-f", "-i", name), env=self.environment))

    def start_osd(self):
        self.osd = self._start_daemon("ceph-osd", "0")

    def run(self, *command, **options):
        __tracebackhide__ = True
        return run(*self._command(*command), env=self.environment, **options).stdout

    def rbd(self, *arguments, **options):
        __tracebackhide__ = True
        return self.run("rbd", "--rbd-default-pool", POOL, *arguments, **options)

    def create_image(self, size=16 * MiB, features="layering"):
        name = f"image{next(self._numbers)}"
        self.rbd("create", name, "--size", f"{size}B", "--image-feature", features)
        return name

    def export(self, image):
        """The image's bytes, as Ceph's own tool reads them."""
        return self.rbd("export", "--no-progress", image, "-", text=False)

    def register(self, target, name="ceph", user_id=USER, **params):
        return target.rpc(
            "bdev_rbd_register_cluster", name=name, user_id=user_id, config_file=str(self.config), **params
        )


def create_bdev(target, image, **params):
    """An rbd bdev through the cluster that Cluster.register() has made."""
    defaults = {"pool_name": POOL, "rbd_name": image, "block_size": 512, "cluster_name": "ceph"}
    return target.rpc("bdev_rbd_create", **defaults | params)
