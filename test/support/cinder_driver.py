"""Runs Cinder's own SPDK driver, in the environment of get-cinder. Its argument is a cinder.conf.

Each line of input is [method, argument...], and each line of output its result. A volume is {"id", "size"},
and a snapshot {"id", "volume"}.
"""

import json
import sys

from cinder import context, objects

objects.register_all()

from cinder.volume import configuration, driver  # noqa: E402
from cinder.volume.drivers import spdk  # noqa: E402
from oslo_config import cfg  # noqa: E402


def convert(argument):
    if argument == "context":
        return context.get_admin_context()
    if not isinstance(argument, dict):
        return argument
    if "volume" not in argument:
        return objects.Volume(_name_id=None, **argument)
    volume = convert(argument["volume"])
    return objects.Snapshot(id=argument["id"], volume=volume, volume_size=volume.size)


def main():
    cfg.CONF(["--config-file", sys.argv[1]], project="cinder")
    backend = spdk.SPDKDriver(configuration=configuration.Configuration(driver.volume_opts, "heddle"))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(backend, method)(*map(convert, arguments))), flush=True)


main()
