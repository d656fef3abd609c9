"""scripts/summarize gives the last line and the verdict of scripts/test."""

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
