"""The README and the pages of doc/, taken apart: their blocks, commands, links and code in the text."""

import re
from functools import cached_property

from support.paths import ROOT

_OWN_RUN = "it is a stage of the run that this test is part of"
_PACKAGES = "it needs a machine of its own; long tests run it in a clean root"
_NVMETCLI = "the tests install no nvmetcli; test/vm/test_control_plane.py does the same through configfs"

# The commands that no test takes from its page, by a pattern for their start, each with the reason.
NOT_RUN = {
    r"scripts/(build|test|lint)\b|\.ci/run": _OWN_RUN,
    r"scripts/quickstart": "scripts/test runs it, and test_distributions.py on a bare machine",
    r"scripts/(fuzz|soak|coverage)\b": "it takes many minutes, in a build of its own",
    r"(sudo )?scripts/bench\b": "it measures for minutes; test_bench.py runs each part briefly",
    r"scripts/record-promises": "it rewrites the baselines, with the readers that test_promises.py runs",
    r"/usr/bin/python3 -m pytest ": "it is a test of this suite",
    r"scripts/package|sudo (apt|meson|ldconfig|systemd-sysusers)\b|journalctl ": _PACKAGES,
    r"sudo .*/srv/heddle": "it needs the service; test_packages.py exports a smaller file in a clean root",
    r"nvmetcli ": _NVMETCLI,
    r"modprobe -a mlx5_ib|ip .* eth2": "it needs a real NIC",
    r"nvme connect-all ": "Ceph does not run in the guest; the README's test runs this command",
}

_FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
_INDENTED = re.compile(r"(?m)(?<=\n\n)(?: {4}.*\n)+")
# A line with its continuations, and with its here-document.
_COMMAND = re.compile(r"(?m)^ *([^#\s](?:.*\\\n)*(?:.*<<(\w+)\n(?:.*\n)*?\2|.*))$")


def is_run(command):
    return not any(re.match(pattern, command) for pattern in NOT_RUN)


class Page:
    def __init__(self, path):
        self.path = path
        self.name = path.name
        self.text = path.read_text()
        self.prose = _FENCED.sub("", self.text)

    def blocks(self, language):
        return [text for found, text in _FENCED.findall(self.text) if found == language]

    @property
    def languages(self):
        """Of its blocks; empty for one that names none, as an indented one cannot."""
        return {found for found, _ in _FENCED.findall(self.text)} | {
            "" for _ in _INDENTED.findall(self.prose)
        }

    @property
    def commands(self):
        return [command for block in self.blocks("sh") for command, _ in _COMMAND.findall(block)]

    @property
    def spans(self):
        """What stands between backquotes in the text."""
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    @property
    def links(self):
        return re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`]+`", "", self.prose))

    @cached_property
    def anchors(self):
        """As GitHub makes them."""
        headings = re.findall(r"(?m)^#+ (.*)", self.prose)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md"))]}
