"""scripts/check-layers on small trees."""

import pytest

from support import ROOT, run


def check(root, source, include, status):
    headers = ["util/list.h", "env/memory.h", "reactor/reactor.h", "host/loop.h", "nvmf/target.h"]
    files = {f"lib/{header}": "" for header in headers} | {"include/heddle/heddle.h": ""}
    for name, text in (files | {source: f"#include <stdio.h>\n#include {include}\n"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return run(ROOT / "scripts/check-layers", root, status=status).stdout


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("lib/nvmf/transport/tcp.c", '"reactor/reactor.h"'),
        ("lib/host/loop.c", '"host/loop.h"'),
        ("app/perf/main.c", "<heddle/heddle.h>"),
    ],
)
def test_an_include_from_above_passes(tmp_path, source, include):
    assert check(tmp_path, source, include, status=0) == ""


@pytest.mark.parametrize(
    ("source", "include", "reason"),
    [
        ("lib/bdev/queue/null.c", '"nvmf/target.h"', "not in a row above"),
        ("lib/bdev/bdev.c", "<nvmf/target.h>", "not in a row above"),
        ("lib/bdev/bdev.c", '"../nvmf/target.h"', "not in a row above"),
        ("lib/nvme/status.c", '"env/memory.h"', "not in a row above"),
        ("include/heddle/more.h", '"util/list.h"', "not in a row above"),
        ("lib/host/loop.c", '"reactor/reactor.h"', "no reactor"),
        ("app/perf/main.c", '"host/loop.h"', "public API only"),
        ("app/rbd/io.c", '"util/list.h"', "installed headers only"),
    ],
)
def test_a_violation_is_named_with_its_line(tmp_path, source, include, reason):
    output = check(tmp_path, source, include, status=1)
    assert output.startswith(f"{source}:2: ")
    assert reason in output


def test_a_new_folder_needs_a_row(tmp_path):
    assert "lib/new has no row" in check(tmp_path, "lib/new/new.c", '"util/list.h"', status=1)


def check_files(root, files, status):
    for name, text in files.items():
        (root / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "lib" / name).write_text(text)
    return run(ROOT / "scripts/check-layers", root, status=status).stdout


def test_the_initiators_layers_depend_one_way(tmp_path):
    files = {"host/loop.h": "", "host/path/path.h": '#include "host/loop.h"\n', "host/api/context.h": ""}
    assert check_files(tmp_path, files, status=0) == ""
    output = check_files(tmp_path, {"host/path/scan.c": '\n#include "host/api/context.h"\n'}, status=1)
    assert output.startswith("lib/host/path/scan.c:2: it may not use lib/host/api/context.h")


def test_a_call_of_a_public_function_is_a_dependency(tmp_path):
    files = {
        "host/api/io.c": "int heddle_queue_poll(void)\n{\n}\n",
        "host/path/path.c": "/* Not\n * heddle_queue_poll() */\nvoid f(void)\n{\n}\n",
    }
    assert check_files(tmp_path, files, status=0) == ""
    output = check_files(tmp_path, {"host/loop.c": "void g(void)\n{\n\theddle_queue_poll();\n}\n"}, status=1)
    assert output.startswith("lib/host/loop.c:3: it may not use lib/host/api/io.c")


def test_a_new_subfolder_of_the_initiator_needs_a_layer(tmp_path):
    assert "it is in no layer" in check_files(tmp_path, {"host/new/new.c": ""}, status=1)


@pytest.mark.parametrize("folder", ["util", "host/path", "rpc"])
def test_a_circle_is_named_with_each_of_its_includes(tmp_path, folder):
    files = {f"{folder}/{name}.h": "" for name in "abc"}
    files |= {f"{folder}/a.c": '#include "a.h"\n#include "b.h"\n', f"{folder}/b.h": '#include "c.h"\n'}
    assert check_files(tmp_path, files, status=0) == ""
    output = check_files(tmp_path, {f"{folder}/c.c": '#include "a.h"\n'}, status=1)
    assert "has a circle" in output
    for place, used in [("a.c:2", "b"), ("b.h:1", "c"), ("c.c:1", "a")]:
        assert f"lib/{folder}/{place} uses lib/{folder}/{used}" in output


@pytest.mark.parametrize("declarer", ["util/shared.h", "util/caller.c"])
def test_a_function_is_declared_in_the_header_of_its_own_file(tmp_path, declarer):
    declaration = "struct list *find(int a,\n\t\t  int b);\n"
    files = {"util/own.c": "struct list *find(int a,\n\t\t  int b)\n{\n}\n", "util/own.h": declaration}
    assert check_files(tmp_path, files, status=0) == ""
    output = check_files(tmp_path, {declarer: declaration}, status=1)
    assert output.startswith(f"lib/{declarer}:1: declare find() in the header of lib/util/own.c")


def test_the_files_of_a_transport_are_one_unit(tmp_path):
    files = {
        "host/transport/tcp.h": "void flush(void);\n",
        "host/transport/tcp_io.c": '#include "tcp.h"\nvoid flush(void)\n{\n}\n',
    }
    assert check_files(tmp_path, files, status=0) == ""
