"""heddlectl pool and heddlectl volume: what they do, what they refuse, and how a full pool shows."""

import json
import os
import shutil
import signal

import pytest

from support import BUILD, HEDDLECTL, MiB, Process, run, wait_until
from support.backends import latencies
from support.metrics import Metrics
from support.observe import findings
from support.pools import create_pool, export_volume, listed
from support.process import preloading


@pytest.fixture
def metrics():
    return Metrics()


@pytest.fixture
def target(make_target, metrics, tmp_path):
    return make_target("--state-dir", tmp_path / "state", *metrics.flags)


@pytest.fixture
def ctl(target, tmp_path):
    return lambda line: target.ctl(*line.split(), cwd=tmp_path).stdout


@pytest.fixture
def refusal(target, tmp_path):
    """The message of a command that fails and changes nothing."""

    def refusal(line, status=1):
        def state():
            volumes = [(each["alias"], each["size"]) for each in target.rpc("bdev_lvol_get_lvols")]
            return target.rpc("framework_get_config", name="bdev"), volumes

        before = state(), sorted(tmp_path.iterdir())
        message = target.ctl(*line.split(), cwd=tmp_path, status=status).stderr
        assert (state(), sorted(tmp_path.iterdir())) == before
        return message

    return refusal


@pytest.fixture
def host(target, ctl, connect):
    """Connected to tank/a."""
    create_pool(target)
    ctl("volume create tank/a 64M")
    return connect(export_volume(target, "tank/a"))


def test_clones_and_a_group_of_snapshots_hold_the_data_of_their_moment_across_a_kill(
    target, ctl, host, connect
):
    ctl("volume create tank/b 0.5G")
    host.io.write(0, b"1" * 512)
    assert ctl("volume snapshot tank/a,tank/b one") == "tank/a@one\ntank/b@one\n"
    host.io.write(0, b"2" * 512)
    ctl("volume clone tank/a@one old")
    ctl("volume clone tank/a tank/new")
    host.io.write(0, b"3" * 512)
    exports = [export_volume(target, alias) for alias in ("tank/old", "tank/new")]
    volumes = listed(target, "volume")
    assert (volumes["tank/new"]["parent"], volumes["tank/a@new"]["type"]) == ("a@new", "snapshot")
    assert (volumes["tank/b"]["size"], volumes["tank/b"]["used"]) == (512 * MiB, 0)
    ctl("volume delete tank/a@one")
    ctl("volume delete tank/a@new")
    target.kill()
    target.start()
    assert [connect(export).io.read(0)[:1] for export in exports] == [b"1", b"2"]
    assert ctl("volume snapshot tank/b").startswith("tank/b@20")


def test_revert_waits_for_the_hosts_to_leave_and_keeps_the_identity(target, ctl, refusal, host):
    host.io.write(0, b"1" * 512)
    ctl("volume snapshot tank/a one")
    host.io.write(0, b"2" * 512)
    before = listed(target, "volume")["tank/a"]
    assert "may have tank/a mounted" in refusal("volume revert tank/a one")
    assert host.io.read(0) == b"2" * 512
    ctl("volume revert tank/a one --force")
    after = listed(target, "volume")["tank/a"]
    assert (host.io.read(0), after["bdev"], after["nqn"]) == (b"1" * 512, before["bdev"], before["nqn"])


def test_slips_are_named_and_lose_nothing(target, ctl, refusal, host, tmp_path):
    (tmp_path / "data.img").write_bytes(data := bytes(65536) + b"btrfs" + bytes(32 * MiB))
    for line, words in {
        "pool create other data.img": "holds data",
        "pool create other missing.img": "--size creates",
        "pool create other tiny.img --size 1M": "too few",
        "pool create tank second.img --size 64M": "exists",
        f"pool create other {'./' * 200}data.img": "holds data",
        "pool attach data.img": "holds no pool",
        "pool grow tank 100M": "would lose data",
        "pool delete tank --force": "tank/a is exported",
        "pool detach tank": "tank/a is exported",
        "volume create b 1G": "POOL/b",
        "volume create tnak/b 1G": "did you mean 'tank'",
        "volume create tank/b 20": "give a unit",
        "volume create tank/a 1G": "exists",
        "volume create tank/b 1G --thick": "No space left",
        "volume resize a 1G": "did you mean 'tank/a'",
        "volume resize tank/a 32M": "--shrink",
        "volume snapshot tank/a tank/b": "commas",
        "volume snapshot tank/a,tank/missing one": "tank/missing",
        "volume clone tank/a other/b": "must be in pool tank",
        "volume clone tank/a a": "exists",
        "volume revert tank/a never": "tank/a@never",
        "volume delete tank/a": "unexport",
        "volume backup tank/a a.img": "volume snapshot",
    }.items():
        assert words in refusal(line), line
    assert "no size" in refusal("volume create tank/b 20X", status=2)
    assert "'volume snapshot'" in refusal("volume snapshto tank/a", status=2)
    assert (tmp_path / "data.img").read_bytes() == data
    ctl("unexport tank/a --force")
    assert "has 1 volume" in refusal("pool delete tank")


def test_a_pool_moves_with_its_file_and_is_never_formatted_over(target, ctl, refusal, make_target, tmp_path):
    ctl("pool create tank tank.pool --size 64M")
    ctl("volume create tank/a 8M --thick")
    before = listed(target, "volume")
    ctl("pool detach tank")
    assert target.rpc("bdev_get_bdevs") == []
    assert "holds the pool tank" in refusal("pool create new tank.pool --force")
    other = make_target()
    other.ctl("pool", "attach", shutil.move(tmp_path / "tank.pool", tmp_path / "moved.pool"))
    assert listed(other, "volume") == before
    other.ctl("pool", "delete", "tank", "--force")
    assert other.rpc("bdev_get_bdevs") == []
    assert "holds no pool" in refusal("pool attach moved.pool")


def test_attach_takes_a_pool_that_was_copied_onto_a_former_export(target, ctl, tmp_path):
    ctl("pool create tank tank.pool --size 16M")
    ctl("pool detach tank")
    ctl("export old.img --size 16M")
    ctl("unexport old.img")
    (tmp_path / "old.img").write_bytes((tmp_path / "tank.pool").read_bytes())
    assert "tank" in ctl("pool attach old.img")
    ctl("pool detach tank")
    assert not target.rpc("heddle_get_pending")
    target.create_bdev("aio", path=tmp_path / "old.img")
    target.rpc("bdev_wait_for_examine")
    assert "tank" in ctl("pool list")


def test_a_pool_on_a_bdev_leaves_the_bdev(target, ctl):
    target.create_bdev(size=32 * MiB, name="ram")
    ctl("pool create tank ram --cluster-size 1M")
    assert target.rpc("bdev_lvol_get_lvstores")[0]["cluster_size"] == MiB
    ctl("pool delete tank")
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == ["ram"]


def test_a_bdev_with_data_becomes_a_pool_only_by_force(target, ctl, refusal, tmp_path):
    (path := tmp_path / "data.img").write_bytes(data := bytes(MiB - 1) + b"1" + bytes(15 * MiB))
    target.create_bdev("aio", path=path, name="disk")
    assert "holds data" in refusal("pool create tank disk")
    assert path.read_bytes() == data
    ctl("pool create tank disk --force")


def test_a_volume_whose_data_lies_in_a_deleted_snapshot_is_not_taken_for_empty(ctl, refusal, host):
    host.io.write(0, b"1" * 512)
    ctl("volume clone tank/a b")
    ctl("volume delete tank/a@b")
    ctl("volume create tank/empty 64M")
    ctl("volume snapshot tank/empty one")
    assert "may hold data" in refusal("volume backup tank/empty@one tank/b")
    ctl("volume create tank/new 64M")
    ctl("volume backup tank/empty@one tank/new")


def test_a_volume_that_holds_a_pool_neither_shrinks_nor_goes(target, ctl, refusal):
    create_pool(target)
    ctl("volume create tank/a 32M")
    ctl("pool create inner tank/a")
    for line in (
        "volume resize tank/a 16M --shrink",
        "volume delete tank/a",
        "pool delete tank --force",
        "pool detach tank",
    ):
        assert "in use by" in refusal(line), line
    ctl("volume resize tank/a 64M")
    ctl("pool delete inner")
    ctl("volume delete tank/a")


def test_the_names_that_snapshots_get_fit_behind_those_of_cinder(target, ctl):
    first, second = (f"volume-{digit * 36}" for digit in "12")
    create_pool(target)
    ctl(f"volume create tank/{first} 4M")
    assert ctl(f"volume snapshot tank/{first}").startswith(f"tank/{first}@20")
    ctl(f"volume clone tank/{first} {second}")
    assert listed(target, "volume")[f"tank/{second}"]["parent"] == f"{first}@{second}"[:63]


def test_status_doctor_and_the_metrics_follow_a_pool_that_fills_and_grows(target, ctl, metrics, connect):
    create_pool(target, size="44M")
    ctl("volume create tank/a 100M")
    ctl("pool warn tank 50")
    io = connect(export_volume(target, "tank/a")).io
    size = listed(target, "pool")["tank"]["size"]
    clusters = size // (4 * MiB)

    def shown():
        (row,) = json.loads(ctl("status --json"))["pools"]
        found = {name.split("{")[0]: value for name, value in metrics().items() if 'pool="tank"' in name}
        assert (found["heddle_pool_free_bytes"], found["heddle_pool_size_bytes"]) == (
            row["free"],
            row["size"],
        )
        assert found["heddle_volume_allocated_bytes"] == row["used"]
        assert (found["heddle_pool_provisioned_bytes"], found["heddle_pool_warning_ratio"]) == (
            100 * MiB,
            0.5,
        )
        assert row["state"] in ctl("status")
        return row["state"], findings(target)["pools"][0][0], found["heddle_pool_refused_writes_total"]

    def write(cluster):
        return io.wait(io.submit_write(cluster * 8192, b"x" * 4096), status=None).status

    assert shown() == ("ok", "ok", 0)
    assert not any(map(write, range(clusters - 2)))
    assert shown() == ("above warning level", "PROBLEM", 0)
    assert not any(map(write, range(clusters))) and write(clusters)
    assert shown() == ("full", "PROBLEM", 1)
    ctl("pool grow tank 256M")
    assert not write(clusters)
    assert shown() == ("ok", "ok", 1)
    ctl("volume resize tank/a 200M")
    io.write(150 * 2048, b"y" * 512)
    assert "200 MiB -> 204 MiB" in ctl("resize tank/a +4M")


def test_a_backup_copies_only_the_changes_and_only_onto_the_right_image(target, ctl, refusal, host, tmp_path):
    image, model = tmp_path / "a.img", bytearray(64 * MiB)

    def write(offset, data):
        host.io.write(offset // 512, data)
        model[offset : offset + len(data)] = data

    for offset in range(0, 16 * MiB, MiB):
        write(offset, os.urandom(65536))
    ctl("volume snapshot tank/a one")
    ctl("volume backup tank/a@one a.img")
    assert image.read_bytes() == model and image.stat().st_blocks * 512 < 20 * MiB

    write(40 * MiB, os.urandom(8192))
    write(MiB, bytes(4096))
    ctl("volume snapshot tank/a two")
    changes = [line.split()[:2] for line in ctl("volume changes tank/a@two --since one").splitlines()]
    assert changes == [[str(MiB), "4096"], [str(40 * MiB), "8192"]]
    assert "another snapshot" in refusal("volume backup tank/a@two a.img --since two")
    # A block that a whole copy would put back, changed without a trace.
    times = image.stat()
    with image.open("r+b") as file:
        file.write(b"mark")
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "since tank/a@one" in ctl("volume backup tank/a@two a.img")
    assert image.read_bytes() == b"mark" + model[4:]

    with image.open("r+b") as file:
        file.seek(50 * MiB)
        file.write(b"stray")
    os.utime(image, (1, 1))
    assert "has changed" in refusal("volume backup tank/a@two a.img")
    ctl("volume backup tank/a@two a.img --force")
    assert image.read_bytes() == model
    ctl("volume delete tank/a@two")
    assert "is gone" in refusal("volume backup tank/a@one a.img")
    os.removexattr(image, "user.heddle.snapshot")
    assert "holds data" in refusal("volume backup tank/a@one a.img")
    ctl("volume snapshot tank/a three")
    write(3 * MiB, os.urandom(4096))
    ctl("volume snapshot tank/a four")
    before = image.read_bytes()
    assert "does not hold snapshot" in refusal("volume backup tank/a@one a.img --since one")
    assert image.read_bytes() == before
    ctl("volume backup tank/a@four a.img --since three")
    assert image.read_bytes() == model and [path.name for path in tmp_path.glob("a.img*")] == ["a.img"]


def test_an_interrupted_backup_leaves_no_bdev_and_the_earlier_backup_whole(
    target, ctl, refusal, connect, tmp_path
):
    ram, _ = target.create_bdev(size=64 * MiB)
    target.rpc("bdev_delay_create", name="slow", base_bdev_name=ram, **latencies())
    ctl("pool create tank slow")
    ctl("volume create tank/a 32M")
    io = connect(export_volume(target, "tank/a")).io
    ctl("volume snapshot tank/a empty")
    ctl("volume backup tank/a@empty a.img")
    for number in range(32):
        io.write(number * 2048, b"x" * 4096)
    ctl("volume snapshot tank/a one")
    bdevs = len(target.rpc("bdev_get_bdevs"))

    def set_read_latency(microseconds):
        for kind in ("avg_read", "p99_read"):
            target.rpc(
                "bdev_delay_update_latency",
                delay_bdev_name="slow",
                latency_type=kind,
                latency_us=microseconds,
            )

    set_read_latency(60_000_000)
    with Process(
        HEDDLECTL, "-s", target.socket, "volume", "backup", "tank/a@one", tmp_path / "a.img"
    ) as backup:
        wait_until(lambda: target.log.count("heddle_lvol_start_copy_changes") == 2, "the copy to start")
        backup.send_signal(signal.SIGINT)
        wait_until(lambda: len(target.rpc("bdev_get_bdevs")) == bdevs, "the image's bdev to go")
        set_read_latency(0)
        backup.wait(1)
        assert "incomplete" in backup.output
    assert [path.read_bytes() for path in tmp_path.glob("a.img*")] == [bytes(32 * MiB)]
    assert "Only the changes" in ctl("volume backup tank/a@one a.img")
    assert (tmp_path / "a.img").read_bytes() == (b"x" * 4096).ljust(MiB, b"\0") * 32


@pytest.mark.full
@pytest.mark.parametrize("finisher", ["volume finish-backup a.img", "volume backup tank/a@two a.img"])
def test_a_backup_that_is_killed_while_it_changes_the_image_is_finished(
    target, ctl, host, tmp_path, finisher
):
    image, models = tmp_path / "a.img", []
    for name in ("one", "two"):
        models.append(b"".join(os.urandom(4096).ljust(MiB, b"\0") for _ in range(4)).ljust(64 * MiB, b"\0"))
        for offset in range(0, 4 * MiB, MiB):
            host.io.write(offset // 512, models[-1][offset : offset + 4096])
        ctl(f"volume snapshot tank/a {name}")
    ctl("volume backup tank/a@one a.img")
    command = [HEDDLECTL, "-s", target.socket, "volume", "backup", "tank/a@two", image]
    run(*command, env=preloading(BUILD / "test/e2e/preload/libsendfile_kill.so"), status=-signal.SIGKILL)
    assert image.read_bytes() not in models
    if "finish" in finisher:
        target.stop()
    ctl(finisher)
    assert [path.read_bytes() for path in tmp_path.glob("a.img*")] == models[1:]


def test_a_pool_that_a_host_has_written_is_not_loaded_from_its_backup(target, ctl, host, tmp_path):
    ctl("pool create inner inner.pool --size 16M")
    ctl("pool detach inner")
    data = (tmp_path / "inner.pool").read_bytes()
    for offset in range(0, 4 * MiB, 65536):
        host.io.write(offset // 512, data[offset : offset + 65536])
    ctl("volume snapshot tank/a one")
    ctl("volume backup tank/a@one a.img")
    before = target.log.count("inner")
    ctl("volume backup tank/a@one a.img --force")
    assert target.log.count("inner") == before and (tmp_path / "a.img").read_bytes()[: 16 * MiB] == data


@pytest.mark.parametrize("image_is", ["incomplete", "unrecorded"])
def test_a_backup_overwrites_a_pool_only_by_force_unless_its_snapshot_holds_that(
    target, ctl, refusal, host, tmp_path, image_is
):
    image = tmp_path / "a.img"
    options = "" if image_is == "incomplete" else "--since one --no-verify"

    def make_pool(name, size):
        path = tmp_path / f"{name}.pool"
        ctl(f"pool create {name} {path.name} --size {size}")
        ctl(f"pool detach {name}")
        return path

    def reset_record():
        os.setxattr(image, "user.heddle.snapshot", b"11111111-1111-1111-1111-111111111111 incomplete")
        if image_is == "unrecorded":
            os.removexattr(image, "user.heddle.snapshot")

    host.io.write(0, make_pool("inner", "16M").read_bytes()[:4096])
    ctl("volume snapshot tank/a one")
    host.io.write(2048, b"2" * 4096)
    ctl("volume snapshot tank/a two")
    for size in ("16M", "64M"):
        make_pool(f"other{size}", size).rename(image)
        reset_record()
        before = image.read_bytes()
        assert "holds a volume store, which --force" in refusal(f"volume backup tank/a@two a.img {options}")
        assert image.read_bytes() == before
    ctl("volume backup tank/a@one a.img --force")
    reset_record()
    ctl(f"volume backup tank/a@two a.img {options}")
    assert image.read_bytes()[MiB:][:4096] == b"2" * 4096


def test_a_backup_goes_to_another_target(target, ctl, refusal, host, make_target, connect):
    far = make_target().export(size=64 * MiB)
    target.rpc("bdev_nvme_attach_controller", name="far", subnqn=far.nqn, **far.listen_address)
    host.io.write(0, b"1" * 4096)
    ctl("volume snapshot tank/a one")
    host.io.write(8, b"2" * 4096)
    ctl("volume snapshot tank/a two")
    assert "--force" in refusal("volume backup tank/a@one farn1")
    ctl("volume backup tank/a@one farn1 --force")
    assert "does not hold snapshot" in refusal("volume backup tank/a@two farn1 --since two")
    target.rpc("bdev_reset_iostat")
    ctl("volume backup tank/a@two farn1 --since one")
    assert target.rpc("bdev_get_iostat", name="farn1")["bdevs"][0]["bytes_written"] == 4096
    assert connect(far).io.read(0, 16) == b"1" * 4096 + b"2" * 4096
