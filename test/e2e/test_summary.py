"""The last line and the verdict of scripts/test."""

import sys

import pytest

from support import ROOT, run


@pytest.mark.parametrize(
    ("cases", "failed_stages", "line", "status"),
    [
        (["", "", "<skipped/>"], [], "2 passed, 0 failed, 1 skipped", 0),
        (["", "<failure/>", "<error/>"], ["unit tests"], "1 passed, 2 failed, 0 skipped", 1),
        ([""], ["unit tests"], "1 passed, 1 failed, 0 skipped", 1),
        ([""], ["lint"], "1 passed, 1 failed, 0 skipped", 1),
        ([], [], "0 passed, 0 failed, 0 skipped", 1),
    ],
    ids=["all well", "tests fail", "a runner crashes", "a linter fails", "nothing ran"],
)
def test_every_failure_counts_once(tmp_path, cases, failed_stages, line, status):
    body = "".join(f'<testcase name="case">{case}</testcase>' for case in cases)
    (tmp_path / "unit tests.xml").write_text(f"<testsuites><testsuite>{body}</testsuite></testsuites>")
    output = run(ROOT / "scripts/summarize", tmp_path, *failed_stages, status=status).stdout
    assert output.splitlines()[-1] == line


@pytest.mark.parametrize(("required", "status", "line"), [("", 0, "2 skipped"), ("1", 1, "2 errors")])
def test_in_ci_a_missing_prerequisite_is_a_failure(tmp_path, required, status, line):
    """Both tests find an empty build: one skips itself, and the other is marked."""
    tests = ["test/e2e/test_fio.py::test_the_engine_exports_one_name_and_does_its_io_through_the_library"]
    tests += ["test/e2e/test_rbd.py::test_the_daemon_does_not_link_ceph"]
    environment = {"HEDDLE_BUILD": str(tmp_path), "HEDDLE_NO_SKIPS": required}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    output = run(*command, env=environment, cwd=ROOT, status=status).stdout
    assert line in output.splitlines()[-1], output
