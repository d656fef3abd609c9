"""The daemon's start and its end, with each allocation and system call failing in turn."""

import contextlib
import json
import shutil
import signal

import pytest

from support import Export, MiB, RpcError, free_port, wait_until
from support.control import HOST, NQN, UUID, address, entry, read_journal, snapshot, write_config
from support.keys import Key
from support.raw import Host, Identity, reservations

IDENTITY = Identity(HOST)


class Site:
    """A configuration with one of most things, whose disk has data and a reservation that persists."""

    def __init__(self, failures, make_target, directory):
        self.state, self.export = directory / "state", Export(NQN, "127.0.0.1", free_port())
        with (directory / "disk").open("wb") as file:
            file.write(b"kept" * (MiB // 4))
        config = write_config(
            directory / "config.json",
            entry("nvmf_set_crdt", crdt1=3),
            entry("keyring_file_add_key", name="key", path=str(Key(directory).path)),
            entry("bdev_aio_create", name="file", filename=file.name),
            entry("bdev_malloc_create", name="ram", num_blocks=64, block_size=512, uuid=UUID),
            entry("nvmf_create_transport", trtype="TCP"),
            entry("nvmf_create_subsystem", nqn=NQN),
            entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST),
            entry("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "file"}),
            entry("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(self.export.port)),
        )
        flags = ["--state-dir", self.state, "-c", config, "--metrics", f"127.0.0.1:{free_port()}"]
        # DPDK does not survive a failed malloc() while it starts.
        self.target = make_target(*flags, "--no-huge", env=failures.environment)
        self.shown, self.saved = self._show(), read_journal(self.state)
        self.registrants = 0

    def _show(self):
        shown = snapshot(self.target)
        shown["config"] = sorted(json.dumps(item) for section in shown["config"] for item in section)
        return shown

    def register(self):
        with Host(self.export, IDENTITY) as host:
            host.io.execute(
                *reservations.register(reservations.REGISTER, 0, 7, persistence=reservations.PERSIST)
            )
        self.registrants = 1

    def assert_whole(self):
        wait_until(lambda: not self.target.rpc("heddle_get_pending"), "all to be restored")
        assert self._show() == self.shown
        assert read_journal(self.state) == self.saved
        with Host(self.export, IDENTITY) as host:
            assert host.io.read(0) == b"kept" * 128
            assert len(reservations.report(host.io).keys) == self.registrants

    def try_start(self, point, *flags):
        """Whether it serves. If not, it must have ended with the cause."""
        earlier = len(self.target.log)
        self.target.status = None
        try:
            if flags:
                self.target.start(*flags)
            with point:
                if flags:
                    self.target.rpc("framework_start_init")
                else:
                    self.target.start()
        except (RpcError, OSError, AssertionError):
            if self.target.process and self._serves():
                return True
            log = self.target.log[earlier:]
            assert "Sanitizer" not in log and point.is_named_in(log.splitlines()[-1]), log
            assert self.target.status == 1, log
            return False
        return True

    def _serves(self):
        """The failure may have hit only the first request."""
        try:
            self.target.redial()
            with contextlib.suppress(RpcError):
                self.target.rpc("framework_start_init")
            return self.target.rpc("framework_wait_init")
        except (RpcError, OSError, AssertionError):
            if self.target.process:
                self.target.wait(1)
            return False


@pytest.fixture
def site(failures, make_target, tmp_path):
    return Site(failures, make_target, tmp_path)


def test_a_first_start_is_whole_or_saves_nothing(failures, site):
    def attempt(point):
        if site.target.process:
            site.target.stop()
        shutil.rmtree(site.state, ignore_errors=True)
        if site.try_start(point):
            site.assert_whole()
        else:
            assert read_journal(site.state) in ({}, site.saved)

    failures.sweep(attempt, sample=5)


@pytest.mark.parametrize("flags", [(), ("--wait-for-rpc",)], ids=["at_once", "framework_start_init"])
def test_a_later_start_is_whole_or_leaves_the_state_alone(failures, site, flags):
    site.register()
    files = {path: path.read_bytes() for path in site.state.iterdir()}

    def attempt(point):
        if site.target.process:
            site.target.stop()
        if site.try_start(point, *flags):
            site.assert_whole()
        assert {path: path.read_bytes() for path in site.state.iterdir()} == files

    failures.sweep(attempt, sample=3)


def test_the_end_is_clean_whatever_fails(failures, site):
    site.register()

    def attempt(point):
        with Host(site.export, IDENTITY) as host:
            host.io.write(0, b"kept" * 128)
            host.request_event()
            with point:
                site.target.stop(signal.SIGTERM)
        site.target.start()
        site.assert_whole()

    failures.sweep(attempt, sample=3)
