"""scripts/check-layers on small trees."""

import pytest

from support import ROOT, run


def check(root, source, include, status):
    headers = ["util/list.h", "env/memory.h", "reactor/reactor.h", "host/queue.h", "target/target.h"]
    files = {f"lib/{header}": "" for header in headers} | {"include/heddle/heddle.h": ""}
    for name, text in (files | {source: f"#include <stdio.h>\n#include {include}\n"}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return run(ROOT / "scripts/check-layers", root, status=status).stdout


@pytest.mark.parametrize(
    ("source", "include"),
    [
        ("lib/target/transport/tcp.c", '"reactor/reactor.h"'),
        ("lib/host/queue.c", '"host/queue.h"'),
        ("app/perf/main.c", "<heddle/heddle.h>"),
    ],
)
def test_an_include_from_above_passes(tmp_path, source, include):
    assert check(tmp_path, source, include, status=0) == ""


@pytest.mark.parametrize(
    ("source", "include", "reason"),
    [
        ("lib/bdev/module/null.c", '"target/target.h"', "not in a row above"),
        ("lib/bdev/bdev.c", "<target/target.h>", "not in a row above"),
        ("lib/bdev/bdev.c", '"../target/target.h"', "not in a row above"),
        ("lib/nvme/status.c", '"env/memory.h"', "not in a row above"),
        ("include/heddle/more.h", '"util/list.h"', "not in a row above"),
        ("lib/host/queue.c", '"reactor/reactor.h"', "no reactor"),
        ("app/perf/main.c", '"host/queue.h"', "public API only"),
        ("app/rbd/io.c", '"util/list.h"', "installed headers only"),
    ],
)
def test_a_violation_is_named_with_its_line(tmp_path, source, include, reason):
    output = check(tmp_path, source, include, status=1)
    assert output.startswith(f"{source}:2: ")
    assert reason in output


def test_a_new_folder_needs_a_row(tmp_path):
    assert "lib/new has no row" in check(tmp_path, "lib/new/new.c", '"util/list.h"', status=1)
