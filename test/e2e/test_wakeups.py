"""With no idle spin a reactor sleeps between any two steps of an I/O, and something has to wake it."""

from pathlib import Path

import pytest

from support import BUILD, MiB, run
from support.backends import latencies, statistics
from support.perf import perf_command
from support.process import preloading

MODULES = BUILD / "test/e2e/modules"
HOUR = 3600


def make_stack(target):
    base, _ = target.create_bdev()
    part, _ = target.rpc("bdev_split_create", base_bdev=base, split_count=2)
    target.rpc("bdev_error_create", base_name=part)
    return target.rpc("bdev_delay_create", base_bdev_name=f"EE_{part}", name="slow", **latencies(5e-6, 5e-6))


def make_probe(target):
    """It ends I/O by timer, descriptor, worker and thread in turn. Its last blocks are special."""
    target.rpc("bdev_probe_join", settings={})
    return target.rpc("bdev_split_create", base_bdev=target.rpc("bdev_probe_create"), split_count=2)[0]


def make_remote(target, backend):
    disk = backend.export()
    target.rpc("bdev_nvme_set_options", keep_alive_timeout_ms=HOUR * 1000)
    return target.rpc("bdev_nvme_attach_controller", name="N", subnqn=disk.nqn, **disk.listen_address)[0]


@pytest.mark.parametrize(
    "count", [1000, pytest.param(1_000_000, marks=[pytest.mark.full, pytest.mark.timeout(HOUR)])]
)
@pytest.mark.parametrize("kind", ["null", "malloc", "aio", "uring", "nvme", "stacked", "module"])
def test_single_ios_never_stall(make_target, kind, count):
    environment = preloading(BUILD / "test/e2e/preload/libno_tick.so")
    flags = ["--idle-spin", "0", "--module", MODULES / "libprobe.so"]
    backend = make_target(*flags, env=environment) if kind == "nvme" else None
    target = make_target(*flags, env=environment)
    assert "libno_tick.so" in Path(f"/proc/{target.process.pid}/maps").read_text()
    if kind == "nvme":
        export = target.export_bdev(make_remote(target, backend))
    elif kind in ("stacked", "module"):
        export = target.export_bdev(make_stack(target) if kind == "stacked" else make_probe(target))
    else:
        export = target.export(kind, 4 * MiB)
    load = f"-q 1 -o 512 -w randrw -M 70 -d {count} -E -k {HOUR * 1000} {'--verify' * (kind != 'null')}"
    run(*perf_command(load, export), timeout=HOUR)

    done = statistics(target, export)
    assert done["num_read_ops"] + done["num_write_ops"] >= count
    for each in filter(None, (target, backend)):
        # An initiator gives a stalled command 30 s, and then connects anew.
        (group,) = each.rpc("nvmf_get_stats")["poll_groups"]
        assert group["io_qpairs"] == 1, "a command has stalled"
        assert each.rpc("heddle_get_counters")["reactors"][0]["sleeps"] > 0
