"""Exports whose backend is slow or fails on request, and what the target says of its connections."""

from support.process import wait_until

SECOND = 1_000_000  # The delay device counts microseconds.


def export_slow(target, read=0, write=0, **options):
    """A RAM disk behind a delay device, with latencies in seconds."""
    base, _ = target.create_bdev()
    latencies = {"avg_read_latency": read, "p99_read_latency": read}
    latencies |= {"avg_write_latency": write, "p99_write_latency": write}
    latencies = {name: int(seconds * SECOND) for name, seconds in latencies.items()}
    target.rpc("bdev_delay_create", base_bdev_name=base, name=f"slow_{base}", **latencies)
    return target.export_bdev(f"slow_{base}", **options)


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
