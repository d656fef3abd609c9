"""The delay, error and split bdevs, and rate limits, as hosts and scripts see them."""

import os
import time

import pytest

from support import KiB, MiB, RpcError, wait_until
from support.backends import export_failing, latencies, saved_bdev_calls, set_write_latency
from support.raw import Load, Status

HOUR = 3600


def create_delay(target, base, seconds):
    return target.rpc("bdev_delay_create", name="slow", base_bdev_name=base, **latencies(seconds, seconds))


def names(target):
    return [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")]


def test_delay_holds_io_for_its_latency_which_can_change(target, connect):
    export = target.export_bdev(create_delay(target, target.create_bdev()[0], HOUR))
    io = connect(export).io
    start = time.monotonic()
    write = io.submit_write(0, b"x" * 512)
    set_write_latency(target, export, 0.05)
    io.wait(write)
    assert time.monotonic() - start >= 0.05
    (described,) = target.rpc("bdev_get_bdevs", name="slow")
    assert latencies(HOUR, 0.05).items() <= described["driver_specific"]["delay"].items()
    io.submit_read(0)  # It must not keep the target from exiting.
    io.write(0, b"y" * 512)
    target.stop()


def test_injected_errors_reach_the_host(target, connect):
    export = export_failing(target)
    io = connect(export).io

    def inject(io_type, error_type, **more):
        target.rpc(
            "bdev_error_inject_error", name=export.bdev, io_type=io_type, error_type=error_type, **more
        )

    inject("write", "failure", num=2)
    io.read(0)
    for status in (Status.INTERNAL_ERROR, Status.INTERNAL_ERROR, Status.SUCCESS):
        io.write(0, bytes(512), status=status)
    inject("all", "nvme_failure", nvme_sct=2, nvme_sc=0x81, num=100)
    io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    inject("clear", "failure")
    inject("read", "corrupt_data", corrupt_offset=3, corrupt_value=0x40)
    assert io.read(0) == b"\0\0\0\x40" + bytes(508)
    with pytest.raises(RpcError, match="corrupt_value"):
        inject("read", "corrupt_data")
    with pytest.raises(RpcError, match="nvme_sc"):
        inject("read", "nvme_failure")

    inject("write", "pending")
    write = io.submit_write(0, b"x" * 512)
    assert io.read(0) == bytes(512)
    assert not write.done
    target.rpc("bdev_error_resume_pending", name=export.bdev)
    io.wait(write)
    assert io.read(0) == b"x" * 512


def test_a_base_deleted_under_io_fails_only_its_own_namespace(target, connect):
    export = export_failing(target)
    target.add_namespace(export.nqn, target.create_bdev()[0])
    host = connect(export)
    target.rpc("bdev_error_inject_error", name=export.bdev, io_type="write", error_type="pending")
    stuck = host.io.submit_write(0, bytes(512))
    host.io.read(0)
    with Load(host.add_queue(), nsid=2) as load:
        target.rpc("bdev_malloc_delete", name=export.bdev.removeprefix("EE_"))
        host.io.wait(stuck, Status.ABORT_REQUESTED)
        load.advance()
    assert host.active_namespaces() == [2]
    assert len(names(target)) == 1


def test_the_parts_of_a_split_lie_one_after_the_other_and_claim_their_base(target, connect):
    base, path = target.create_bdev("aio")
    parts = target.rpc("bdev_split_create", base_bdev=base, split_count=2, split_size_mb=3)
    assert parts == [f"{base}p0", f"{base}p1"]
    with pytest.raises(RpcError, match=f"in use by bdev '{base}p0'"):
        target.export_bdev(base)
    data = os.urandom(4 * KiB)
    io = connect(target.export_bdev(parts[1])).io
    io.write(0, data)
    io.write(3 * MiB // 512, data, status=Status.LBA_OUT_OF_RANGE)
    assert path.read_bytes() == bytes(3 * MiB) + data + bytes(13 * MiB - len(data))
    target.rpc("bdev_split_delete", base_bdev=base)
    assert names(target) == [base]
    target.export_bdev(base)


def test_a_split_that_fails_halfway_has_freed_its_base_when_it_answers(target):
    for name in ("base", "basep1"):
        target.rpc("bdev_null_create", name=name, num_blocks=64, block_size=512)
    splits = [
        {"id": count, "method": "bdev_split_create", "params": {"base_bdev": "base", "split_count": count}}
        for count in (2, 1)
    ]
    refused, granted = target.rpc_batch(splits)
    assert "basep1" in refused["error"]["message"]
    assert granted.get("result") == ["basep0"], granted


def test_saved_layers_come_back_the_same_also_on_a_file_that_has_grown(make_target, tmp_path):
    target = make_target("--state-dir", tmp_path)
    base, path = target.create_bdev("uring")
    create_delay(target, f"EE_{base}p1", 1e-6)
    target.rpc("bdev_split_create", base_bdev=base, split_count=3)
    target.rpc("bdev_error_create", base_name=f"{base}p1")
    target.rpc("bdev_delay_update_latency", delay_bdev_name="slow", latency_type="p99_read", latency_us=7)
    target.export_bdev("slow")
    before = target.rpc("bdev_get_bdevs")[1:]
    assert len(before) == 5
    target.kill()
    os.truncate(path, 32 * MiB)
    target.start()
    wait_until(lambda: target.rpc("bdev_get_bdevs")[1:] == before, "the layers to come back")
    target.rpc("bdev_uring_delete", name=base)
    assert saved_bdev_calls(target) == []


def test_a_layer_waits_for_a_base_that_comes_later_as_in_files_saved_by_spdk(target):
    create_delay(target, "EE_disk", 1e-6)
    target.rpc("bdev_error_create", base_name="disk")
    target.rpc("bdev_error_create", base_name="mistyped")
    assert target.rpc("bdev_split_create", base_bdev="slow", split_count=2) == []
    with pytest.raises(RpcError, match="already waits"):
        target.rpc("bdev_error_create", base_name="disk")
    assert names(target) == []
    wait_until(lambda: "waits for bdev 'mistyped'" in target.log, "the notice")
    target.create_bdev(name="disk")
    assert names(target) == ["disk", "EE_disk", "slow", "slowp0", "slowp1"]
    assert "mistyped" in str(saved_bdev_calls(target))
    target.rpc("bdev_error_delete", name="EE_mistyped")
    assert "mistyped" not in str(saved_bdev_calls(target))


def test_a_method_of_one_module_leaves_the_bdevs_of_others_alone(target):
    name, _ = target.create_bdev()
    for method in ("delay_delete", "error_delete", "error_resume_pending", "uring_delete", "uring_rescan"):
        with pytest.raises(RpcError, match=name):
            target.rpc(f"bdev_{method}", name=name)
    assert names(target) == [name]


def test_a_rate_limit_is_shared_by_the_reactors_and_can_be_lifted_under_load(make_target, connect):
    target = make_target(cores=2)
    export = target.export("null")
    host = connect(export)
    queues = [host.io, host.add_queue()]
    start = time.monotonic()
    target.rpc("bdev_set_qos_limit", name=export.bdev, r_mbytes_per_sec=1)
    reads = [(queue, queue.submit_read(0, 128)) for _ in range(100) for queue in queues]
    for queue, read in reads[:6]:
        queue.wait(read)
    assert time.monotonic() - start >= 5 / 16
    target.rpc("bdev_set_qos_limit", name=export.bdev, r_mbytes_per_sec=0)
    for queue, read in reads:
        queue.wait(read)
