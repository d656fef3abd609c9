"""Storage that hangs in the kernel on request. It needs root.

    storage = cleanup.enter_context(HungStorage("fuse", tmp_path, file_systems=4))
    export = target.export("aio", path=storage.create())
    with storage.hung():
        ...

Name `cleanup` before `target` among a test's fixtures, so that the storage outlives the target. Inside the
block, touch none of its files, and call neither sync() nor Target.kill(), which would wait as well.
"""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.process import run
from support.units import MiB

# What hangs in each kind.
KINDS = {
    "fuse": "every call, on a FUSE file system",
    "frozen": "every change, on ext4 under fsfreeze",
    "disk": "the disk beneath ext4",
    "device": "a block device",
}

needs_mounts = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(os.path.exists, ["/dev/fuse", "/dev/loop-control"])),
    reason="needs root, FUSE and loop devices",
)


class HungStorage(contextlib.ExitStack):
    """`file_systems` of one of the KINDS, which all hang together. Each ext4 holds `capacity` bytes."""

    def __init__(self, kind, directory, file_systems=1, capacity=128 * MiB):
        super().__init__()
        assert kind in KINDS
        self.kind = kind
        self._numbers = itertools.count()
        self._directory = Path(directory, f"hung-{kind}")
        self._backing = self._folder("backing")
        with contextlib.ExitStack() as unless_made:
            unless_made.callback(self.close)
            self._mounts = [self._backing] * file_systems
            if kind != "frozen":
                self._mounts = [self._folder(f"fuse{number}") for number in range(file_systems)]
                self._start_server()
            if kind in ("frozen", "disk"):
                self._mounts = [self._make_ext4(folder, capacity) for folder in self._mounts]
            unless_made.pop_all()

    def _folder(self, name):
        (self._directory / name).mkdir(parents=True)
        return self._directory / name

    def _start_server(self):
        # I/O of a file gets as far as the server, and every look at a loop device's file waits.
        cached_seconds = "3600" if self.kind == "fuse" else "0"
        program = [sys.executable, "-I", Path(__file__).with_name("fuse_server.py"), cached_seconds]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._server = self.enter_context(subprocess.Popen([*program, self._backing, *self._mounts], **pipes))
        self.callback(run, "umount", "--lazy", "--no-canonicalize", *self._mounts)
        assert self._server.stdout.readline() == b"mounted\n"

    def _make_file(self, folder, size):
        name = f"disk{next(self._numbers)}"
        with (self._backing / name).open("wb") as file:
            file.truncate(size)
        return folder / name

    def _attach(self, path):
        device = run("losetup", "--find", "--show", path).stdout.strip()
        self.callback(run, "losetup", "--detach", device)
        return Path(device)

    def _make_ext4(self, folder, capacity):
        image = self._make_file(folder, capacity)
        point = self._folder(f"ext4-{image.name}")
        lazy = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
        run("mkfs.ext4", "-q", "-b", 4096, "-E", lazy, self._backing / image.name)
        run("mount", "-o", "noinit_itable", self._attach(image), point)
        self.callback(run, "umount", "--lazy", point, status=None)
        return point

    def create(self, size=MiB):
        """A file on the next file system, or a device. On ext4 it is written, so reads reach the disk."""
        folder = self._mounts[0]
        self._mounts = [*self._mounts[1:], folder]
        if self.kind in ("fuse", "device"):
            path = self._make_file(folder, size)
            return path if self.kind == "fuse" else self._attach(path)
        path = folder / f"disk{next(self._numbers)}"
        with path.open("wb") as file:
            file.write(bytes(size))
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return path

    def _tell(self, line):
        self._server.stdin.write(line)
        assert self._server.stdout.readline() == b"done\n"

    def fail_next_sync(self):
        assert self.kind == "fuse"
        self._tell(b"fail\n")

    @contextlib.contextmanager
    def hung(self):
        with contextlib.ExitStack() as stack:
            if self.kind == "frozen":
                for point in self._mounts:
                    run("fsfreeze", "--freeze", point)
                    stack.callback(run, "fsfreeze", "--unfreeze", point)
            else:
                self._tell(b"hang\n")
                stack.callback(self._tell, b"resume\n")
            yield
