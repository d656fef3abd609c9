"""Exports whose backend is slow or fails on request, and what the target says of its connections."""

from support.process import wait_until
from support.raw.nvme import Status, command

SECOND = 1_000_000  # The delay device counts microseconds.


def latencies(read=0, write=0):
    """The parameters of bdev_delay_create, from seconds."""
    return {
        f"{rank}_{way}_latency": round(seconds * SECOND)
        for way, seconds in (("read", read), ("write", write))
        for rank in ("avg", "p99")
    }


def export_slow(target, read=0, write=0, **options):
    """A RAM disk behind a delay device, with latencies in seconds."""
    base, _ = target.create_bdev()
    target.rpc("bdev_delay_create", base_bdev_name=base, name=f"slow_{base}", **latencies(read, write))
    return target.export_bdev(f"slow_{base}", **options)


def set_write_latency(target, export, seconds):
    """It applies also to the writes that the delay device holds already."""
    for kind in ("avg_write", "p99_write"):
        change = {"latency_type": kind, "latency_us": round(seconds * SECOND)}
        target.rpc("bdev_delay_update_latency", delay_bdev_name=export.bdev, **change)


def put_in_backend(queue):
    """Submit a write of one block of "x" to block 0, and return it once the target has passed it on."""
    write = queue.submit_write(0, b"x" * 512)
    queue.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)  # Commands are taken in their order.
    return write


def export_failing(target, **options):
    """A RAM disk behind an error device; see fail_next()."""
    base, _ = target.create_bdev()
    target.rpc("bdev_error_create", base_name=base)
    return target.export_bdev(f"EE_{base}", **options)


def fail_next(target, export, io_type):
    target.rpc("bdev_error_inject_error", name=export.bdev, io_type=io_type, error_type="failure", num=1)


def controller_ids(target, export):
    return [entry["cntlid"] for entry in target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)]


def wait_until_gone(target, host):
    wait_until(lambda: host.cntlid not in controller_ids(target, host.export), "the controller to go")


def saved_bdev_calls(target):
    return target.rpc("framework_get_config", name="bdev")


def statistics(target, export):
    return target.rpc("bdev_get_iostat", name=export.bdev)["bdevs"][0]
