"""Pools and volumes, made as a user would."""

import json

from support.net import free_port
from support.target import Export


def create_pool(target, name="tank", size="256M", *flags):
    """Returns the path of its file."""
    path = target.directory / f"{name}.pool"
    target.ctl("pool", "create", name, path, "--size", size, *flags)
    return path


def listed(target, noun):
    """The rows of `pool list` or `volume list`, by name."""
    return {row[noun]: row for row in json.loads(target.ctl(noun, "list", "--json").stdout)}


def export_volume(target, alias):
    port = free_port()
    target.ctl("export", alias, "--no-discovery", "--listen", f"127.0.0.1:{port}")
    return Export(listed(target, "volume")[alias]["nqn"], "127.0.0.1", port)
