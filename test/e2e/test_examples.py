"""An installed copy, as applications use it: pkg-config, the headers and the examples of doc/examples."""

import pytest

from support import ROOT, MiB, run
from support.fio import Fio, filename
from support.installed import Installed

pytestmark = pytest.mark.xdist_group("installed")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("installed"))


@pytest.mark.parametrize("header", ["heddle.h", "module.h"])
@pytest.mark.parametrize(("compiler", "standard", "suffix"), [("cc", "c11", "c"), ("c++", "c++11", "cc")])
def test_a_header_stands_alone_and_links(installed, tmp_path, header, compiler, standard, suffix):
    source = tmp_path / f"version.{suffix}"
    source.write_text(f"#include <heddle/{header}>\nint main(void) {{ return heddle_version()[0] == 0; }}\n")
    run(installed.build(source, compiler, standard))


def test_a_block_is_written_and_read_in_under_50_lines(installed, target):
    assert len((ROOT / "doc/examples/write_read.c").read_text().splitlines()) < 50
    export = target.export("aio")
    program = installed.example("write_read")
    assert run(program, export.trid).stdout == "Read back: Hello, NVMe\n"
    assert export.path.read_bytes().startswith(b"Hello, NVMe\0")
    assert f"{export.nqn}x" in run(program, f"{export.trid}x", status=1).stderr


def test_an_epoll_loop_serves_several_queues(installed, target):
    exports = [target.export() for _ in range(3)]
    output = run(installed.example("event_loop"), *(export.trid for export in exports)).stdout
    assert output.splitlines() == [f"Disk {index}: read {MiB} bytes" for index in range(3)]


def test_each_thread_has_its_queue(installed, target):
    export = target.export("aio", size=4 * MiB)
    assert run(installed.example("threads"), export.trid).stdout.count("verified") == 4
    assert export.path.read_bytes() == b"".join(letter * MiB for letter in (b"A", b"B", b"C", b"D"))


def test_the_installed_engine_finds_the_installed_library(installed, target, tmp_path):
    fio = Fio(tmp_path)
    fio.verify(ioengine=installed.find("libheddle-fio.so"), filename=filename(target.export(size=MiB)))
