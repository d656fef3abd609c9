"""Where the sources, the build under test (HEDDLE_BUILD, or build/) and the downloaded tools are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEDDLE_BUILD", ROOT / "build")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "heddle"

NVMF_TGT = BUILD / "app/nvmf_tgt/nvmf_tgt"
HEDDLECTL = BUILD / "app/heddlectl/heddlectl"
HEDDLE_PERF = BUILD / "app/perf/heddle-perf"

_commands = BUILD / "compile_commands.json"
SANITIZED = _commands.exists() and b"-fsanitize=address" in _commands.read_bytes()
THREAD_SANITIZED = _commands.exists() and b"-fsanitize=thread" in _commands.read_bytes()


def spdk_rpc():
    """The path of SPDK's own client. Skips the calling test where it is not installed."""
    path = CACHE / "venv/bin/spdk-rpc"
    if not path.exists():
        import pytest

        pytest.skip("SPDK's client is missing: scripts/test installs it")
    return path
