"""What heddle-perf and the fio engine share: one address syntax, and going on past what they cannot use."""

import pytest

from support import MiB, run
from support.crowd import descriptors_left
from support.fio import Fio, attach, filename
from support.perf import perf_command, perf_json

ONE_READ = "-q 1 -o 512 -w read -d 1"


@pytest.fixture
def fio(tmp_path):
    return Fio(tmp_path)


@pytest.mark.parametrize(
    ("address", "name"), [("127.0.0.1", "nqn.2016-06.io.spdk:a:b"), ("::1", "my disk/2")]
)
def test_one_uri_serves_perf_fio_and_the_library(target, fio, initiator, address, name):
    export = target.export("aio", size=MiB, address=address, nqn=name, namespace={"nsid": 3})
    other = target.export("aio", size=MiB)
    (job,) = fio.verify(filename=f"{export.uri}:{other.uri}")
    assert job["write"]["io_bytes"] == 2 * MiB
    assert initiator.connect(export.uri).info.subsystem_nqn == name
    (job,) = perf_json(ONE_READ, f"{export.uri}?priority=3")["jobs"]
    assert job["name"].endswith(f"subnqn:{name}) NSID 3")


@pytest.mark.parametrize("name", [filename, lambda export: export.uri], ids=["keys", "uri"])
def test_fio_replays_its_own_log(target, fio, name):
    export = target.export("aio", size=MiB)
    fio.run(filename=name(export), rw="randwrite", number_ios=10, write_iolog="io.log")
    (job,) = fio.run(read_iolog="io.log", replay_no_stall=1)
    assert job["write"]["total_ios"] == 10
    assert target.rpc("bdev_get_iostat", name=export.bdev)["bdevs"][0]["num_write_ops"] == 20


def test_perf_goes_on_past_a_namespace_and_a_subsystem(target):
    export = target.export("null")
    target.add_namespace(export.nqn, target.create_bdev("null", block_size=4096)[0])
    closed = "nqn.2016-06.io.spdk:closed"
    target.rpc("nvmf_create_subsystem", nqn=closed, allow_any_host=True, min_cntlid=1, max_cntlid=1)
    target.listen(closed, port=export.port)
    target.rpc("bdev_nvme_attach_controller", name="Only", subnqn=closed, **export.listen_address)
    result = run(*perf_command(ONE_READ, export.discovery_trid))
    assert "NSID 2: -o 512 is not a multiple of its block size" in result.stderr
    assert f"skipping: {closed}" in result.stderr
    assert "NSID 1" in result.stdout and "NSID 2" not in result.stdout


def test_fio_goes_on_past_entries_and_leaves_out_what_they_use(target, fio):
    export = target.export("aio", size=MiB)
    target.add_namespace(export.nqn, target.create_bdev("null", block_size=4096)[0])
    base, path = target.create_bdev("aio", size=MiB)
    target.add_namespace(export.nqn, base)
    config = fio.config(
        {"method": "iscsi_set_options", "params": {"max_sessions": 128}},
        {"method": "sock_impl_set_options", "params": {"impl_name": "posix", "enable_zerocopy_send": True}},
        attach("A", export),
        {"method": "bdev_crypto_create", "params": {"name": "Secret", "base_bdev_name": "An3"}},
        {"method": "nvmf_create_transport", "params": {"trtype": "TCP"}},
    )
    with fio.start(spdk_json_conf=config, filename="*", rw="write", bs=512, iodepth=16) as process:
        process.wait()
        output = process.output
    for words in (
        "iscsi_set_options is skipped",
        "bdev_crypto_create is skipped",
        "An2 is left",
        "An3 is left",
    ):
        assert output.count(words) == 1
    assert fio.report()[0]["write"]["io_bytes"] == MiB
    assert path.read_bytes() == bytes(MiB)


def test_perf_trims(target):
    export = target.export("null")
    assert perf_json("-q 4 -o 4k -w randtrim -d 20", export)["total"]["ios"] == 20
    (counts,) = target.rpc("bdev_get_iostat", name=export.bdev)["bdevs"]
    assert (counts["bytes_unmapped"], counts["num_write_ops"]) == (20 * 4096, 0)


def test_a_target_without_descriptors_is_not_said_to_need_tls(target):
    export = target.export("null")
    with descriptors_left(target, 40):
        output = run(*perf_command(f"{ONE_READ} -n 64", export), status=1).stderr
    assert "short of descriptors or memory" in output and "TLS" not in output
