"""Loaded modules, built as their authors build them: against the installed header alone."""

import errno
import json
import os
import re

import pytest

from support import BUILD, NVMF_TGT, ROOT, KiB, RpcError, run, wait_until
from support.backends import saved_bdev_calls
from support.raw import Load, Status


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder in which `meson install` has put heddle/module.h."""
    root = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", BUILD, "--destdir", root, "--no-rebuild", "--tags", "devel")
    return next(root.rglob("heddle/module.h")).parents[1]


@pytest.fixture(scope="module")
def build(installed):
    def compile_module(source):
        module = installed / f"{source.stem}.so"
        if not module.exists():
            flags = ["-std=gnu11", "-Wall", "-Werror", "-shared", "-fPIC", "-fvisibility=hidden"]
            run("cc", *flags, "-I", installed, "-o", module, source)
        return module

    return compile_module


@pytest.fixture
def guard(build):
    return build(ROOT / "doc/examples/guard.c")


@pytest.fixture
def probe(build):
    return build(ROOT / "test/e2e/modules/probe.c")


def create_probe(target, **params):
    target.rpc("bdev_probe_join", settings={"monitor": "here"}, key="top secret", pin="top secret")
    return target.rpc("bdev_probe_create", **params)


def test_the_daemon_exports_what_the_header_declares_and_nothing_else(installed):
    declared = re.findall(r"HEDDLE_API [^;(]*\b(heddle_\w+)\(", (installed / "heddle/module.h").read_text())
    symbols = run("nm", "--dynamic", "--defined-only", NVMF_TGT).stdout
    assert set(re.findall(r" T ((?:heddle|rte)_\w+)", symbols)) == set(declared)


def test_the_example_is_exported_and_driven_by_heddlectl(make_target, connect, guard):
    target = make_target("--module", guard, cores=2)
    base, path = target.create_bdev("aio")
    assert "Guard0" in target.ctl("bdev_guard_create", "Guard0", base).stdout
    with pytest.raises(RpcError, match="in use by bdev 'Guard0'"):
        target.export_bdev(base)
    host = connect(target.export_bdev("Guard0"))
    with Load(host.io) as load, Load(host.add_queue(), lba=1024):
        pass
    assert path.read_bytes()[: 4 * KiB] == load.acknowledged[0]

    target.ctl("bdev_guard_set", "Guard0", "--protect")
    host.io.write(0, bytes(512), status=Status.WRITE_PROTECTED)
    assert host.io.read(0, 8) == load.acknowledged[0]
    assert saved_bdev_calls(target)[-1] == {
        "method": "bdev_guard_create",
        "params": {"name": "Guard0", "base_bdev_name": base, "protect": True},
    }
    os.truncate(path, 2 * path.stat().st_size)
    target.rpc("bdev_aio_rescan", name=base)
    assert host.namespace().nsze * 512 == path.stat().st_size
    target.rpc("bdev_aio_delete", name=base)
    assert host.active_namespaces() == []
    assert target.rpc("bdev_get_bdevs") == []


def test_a_modules_methods_are_listed_and_checked_like_the_rest(make_target, guard, probe):
    target = make_target("--module", guard, "--module", probe)
    assert {"bdev_guard_set", "bdev_probe_create"} <= set(target.rpc("rpc_get_methods"))
    assert "Refuse writes." in target.ctl("bdev_guard_set", "--help").stdout
    with pytest.raises(RpcError, match="base_bdev_name"):
        target.rpc("bdev_guard_create", name="a")
    with pytest.raises(RpcError, match="protect"):
        target.rpc("bdev_guard_set", name="a", protect="yes")
    create_probe(target)
    with pytest.raises(RpcError, match="already exists"):
        target.rpc("bdev_guard_create", name="probe", base_bdev_name="probe")
    for method in ("bdev_guard_delete", "bdev_guard_set"):
        with pytest.raises(RpcError, match="probe"):
            target.rpc(method, name="probe")
    target.rpc("bdev_guard_create", name="a", base_bdev_name="probe")
    target.rpc("bdev_guard_delete", name="a")
    assert not target.rpc("bdev_get_bdevs", name="probe")[0]["claimed"]


def test_io_ends_by_timer_descriptor_worker_or_thread_and_is_split_for_the_module(
    make_target, connect, probe
):
    target = make_target("--module", probe, cores=2)
    host = connect(target.export_bdev(create_probe(target)))
    with Load(host.io), Load(host.add_queue(), lba=1024):
        pass
    for _ in range(4):
        host.io.read(0)  # One at a time, so each way has to wake the reactor by itself.
    host.io.write(2047, bytes(512), status=Status.CAPACITY_EXCEEDED)
    host.io.submit_read(2046)  # The module holds this one until it is told to expedite.
    host.io.read(0)
    target.stop()
    assert "the probe has stopped" in target.log


def test_compare_and_write_on_a_shared_disk_is_the_modules_own(make_target, connect, probe):
    target = make_target("--module", probe)
    io = connect(target.export_bdev(create_probe(target))).io
    for status, new in [(Status.SUCCESS, b"a"), (Status.COMPARE_FAILURE, b"b")]:
        compare, write = io.submit_pair(5, bytes(512), new * 512)
        io.wait(compare, status)
        io.wait(write, status=None)
    assert io.read(5) == b"a" * 512


def test_a_configuration_is_checked_without_running_the_module(guard, probe, tmp_path):
    calls = [
        {"method": "bdev_probe_create", "params": {"name": "disk"}},  # It would fail: there is no cluster.
        {"method": "bdev_split_create", "params": {"base_bdev": "disk", "split_count": 2}},
        {"method": "bdev_guard_create", "params": {"name": "top", "base_bdev_name": "diskp1"}},
    ]
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}))
    check = [NVMF_TGT, "--check", "-c", config, "--module", probe]
    assert "is valid" in run(*check, "--module", guard).stdout
    assert "bdev_guard_create" in run(*check, status=1).stderr


def test_a_modules_objects_are_restored_in_order_and_without_secrets(make_target, guard, probe, tmp_path):
    target = make_target("--module", probe, "--module", guard, "--state-dir", tmp_path)
    create_probe(target, image="pool/image")
    target.rpc("bdev_guard_create", name="top", base_bdev_name="probe")
    before = target.rpc("bdev_get_bdevs")
    assert before[0]["product_name"] == "Probe disk"
    assert before[0]["driver_specific"] == {"probe": {"monitor": "here"}}
    target.kill()
    assert "restoring a probe" not in target.log
    assert "bdev_probe_join" in target.log and "top secret" not in target.log
    assert not any(b"top secret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    target.start()
    wait_until(lambda: target.rpc("bdev_get_bdevs") == before, "the bdevs to come back")
    wait_until(lambda: "restoring a probe" in target.log, "the module to see the restore")
    assert target.rpc("bdev_probe_get_cluster") == {"monitor": "here"}

    with pytest.raises(RpcError, match="the cluster has disks"):
        target.rpc("bdev_probe_leave", name="cluster0")
    target.rpc("bdev_probe_delete", name="probe")
    target.rpc("bdev_probe_leave", name="cluster0")
    assert target.rpc("bdev_probe_get_cluster") is None
    assert saved_bdev_calls(target) == []


def test_a_string_of_the_call_may_be_passed_to_the_creation(make_target, probe):
    target = make_target("--module", probe)
    create_probe(target, name="disk")
    (by_name,) = target.rpc("bdev_get_bdevs")
    target.rpc("bdev_probe_delete", name="disk")
    target.rpc("bdev_probe_create", image="disk")
    assert target.rpc("bdev_get_bdevs")[0]["uuid"] == by_name["uuid"]


WRONG_SIZES = (0, 8, 39, 0xA5A5A5A5)


@pytest.fixture
def careless(make_target, build):
    """A target, the file below, and a function that makes the layer "top" with a mistake."""
    target = make_target("--module", build(ROOT / "test/e2e/modules/careless.c"))
    base, path = target.create_bdev("aio")

    def create(mistake, size=0):
        return target.rpc("bdev_careless_create", name="top", base_bdev_name=base, mistake=mistake, size=size)

    return target, path, create


def test_a_description_of_a_size_that_no_version_has_is_refused(careless):
    _, _, create = careless
    for mistake in ("get_info", "info", "ops", "options"):
        for size in WRONG_SIZES:
            with pytest.raises(RpcError, match="bad size"):
                create(mistake, size)
    assert create("none") == "top"


def test_a_write_whose_request_is_not_filled_in_fails(careless, connect):
    target, path, create = careless
    mistakes = [(mistake, size) for mistake in ("io_get", "submit") for size in WRONG_SIZES]
    for mistake, size in [*mistakes, ("no_op", 0), ("none", 0)]:
        io = connect(target.export_bdev(create(mistake, size))).io
        io.write(0, b"x" * 512, status=Status.SUCCESS if mistake == "none" else Status.INVALID_FIELD)
        with path.open("rb") as file:
            assert file.read(512) == (b"x" * 512 if mistake == "none" else bytes(512))
        target.rpc("bdev_careless_delete", name="top")


def test_a_positive_errno_from_a_check_refuses(careless):
    target, _, create = careless
    create("check")
    with pytest.raises(RpcError, match="the module refuses") as refusal:
        target.rpc("bdev_careless_delete", name="top")
    assert refusal.value.code == -errno.EBUSY
    assert target.rpc("bdev_get_bdevs", name="top")


def test_a_channel_that_fails_with_a_positive_errno_is_not_used(careless):
    target, _, create = careless
    with pytest.raises(RpcError, match="memory"):
        target.export_bdev(create("open"))


TAKEN = 'static const struct heddle_method m[] = { { "bdev_get_bdevs", "", .run = run }, { 0 } };'
FAULTY = {
    "empty": ("", "defines no HEDDLE_MODULE"),
    "nameless": ("HEDDLE_MODULE(.name = 0);", "its name must consist of"),
    "short": (
        'const struct heddle_module heddle_module = { 16, 56, 32, "x" };',
        "does not use HEDDLE_MODULE",
    ),
    "cramped": (
        'const struct heddle_module heddle_module = { 32, 8, 8, "x" };',
        "does not use HEDDLE_MODULE",
    ),
    "taken": (
        f'static void run(struct heddle_call *c) {{}} {TAKEN} HEDDLE_MODULE(.name = "x", .methods = m);',
        "bdev_get_bdevs",
    ),
    "newer": (
        'void heddle_to_come(void); HEDDLE_MODULE(.name = "x", .stop = heddle_to_come);',
        "heddle_to_come",
    ),
}


@pytest.mark.parametrize("fault", [*FAULTY, "missing"])
def test_a_module_that_cannot_be_loaded_stops_the_start_with_its_cause(build, tmp_path, fault):
    module, cause = tmp_path / "missing.so", "No such file"
    if fault in FAULTY:
        code, cause = FAULTY[fault]
        (tmp_path / f"{fault}.c").write_text(f"#include <heddle/module.h>\n{code}\n")
        module = build(tmp_path / f"{fault}.c")
    errors = run(NVMF_TGT, "-r", "rpc.sock", "--module", module, status=1, cwd=tmp_path).stderr
    assert str(module) in errors
    assert cause in errors
