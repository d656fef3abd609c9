"""The kernel's NVMe target, through configfs."""

import contextlib
import itertools
from pathlib import Path

from support.guest.kernel import modprobe, ram_disk, write_attributes
from support.net import address_family, free_port
from support.target import Export
from support.units import MiB

CONFIG = Path("/sys/kernel/config/nvmet")

_numbers = itertools.count(1)


class Nvmet(contextlib.ExitStack):
    """Leaving a `with` block removes all that was made, except what the test removed itself."""

    def _make(self, directory):
        directory.mkdir()
        self.callback(lambda: directory.exists() and directory.rmdir())
        return directory

    def _link(self, directory, to):
        link = directory / to.name
        link.symlink_to(to)
        self.callback(link.unlink, missing_ok=True)

    def subsystem(self, nqn):
        """A subsystem's configfs directory."""
        return CONFIG / "subsystems" / nqn

    def port(self, export):
        """The configfs directory of an Export's port."""
        return CONFIG / "ports" / str(export.port)

    def export(self, size=64 * MiB, block_size=512, trtype="TCP", address="127.0.0.1", path=None, **port):
        """A new subsystem, open to any host, with one namespace. For RDMA pass address=rdma.address.

        `port` holds attributes such as param_inline_data_size.
        """
        modprobe("nvmet")
        nqn = f"nqn.2016-06.io.example:nvmet{next(_numbers)}"
        write_attributes(self._make(self.subsystem(nqn)), attr_allow_any_host=1)
        path = self.add_namespace(nqn, 1, size, block_size, path)
        export = self.listen(nqn, address, trtype, **port)
        export.size, export.block_size, export.path = size, block_size, path
        return export

    def add_namespace(self, nqn, nsid, size=64 * MiB, block_size=512, path=None, **attributes):
        """Serve `path`, or a new RAM disk. Returns the backing device."""
        path = path or self.enter_context(ram_disk(size, block_size))
        directory = self._make(self.subsystem(nqn) / "namespaces" / str(nsid))
        write_attributes(directory, device_path=path, **attributes, enable=1)
        return path

    def remove_namespace(self, nqn, nsid):
        (self.subsystem(nqn) / "namespaces" / str(nsid)).rmdir()

    def listen(self, nqn, address="127.0.0.1", trtype="TCP", **attributes):
        """Offer a subsystem on a new port. Returns an Export that leads to it."""
        modprobe(f"nvmet-{trtype.lower()}")
        export = Export(nqn, address, free_port(), trtype)
        write_attributes(
            self._make(self.port(export)),
            addr_trtype=trtype.lower(),
            addr_adrfam=address_family(address).lower(),
            addr_traddr=address,
            addr_trsvcid=export.port,
            **attributes,
        )
        self.open(export)
        return export

    def open(self, export):
        self._link(self.port(export) / "subsystems", self.subsystem(export.nqn))

    def shut(self, export):
        """Close an Export's port, and its connections with it, until open()."""
        (self.port(export) / "subsystems" / export.nqn).unlink()

    def allow_only(self, nqn, host_nqn, **attributes):
        """Close a subsystem to all but this host. Attributes are the host's, such as dhchap_key."""
        host = CONFIG / "hosts" / host_nqn
        write_attributes(host if host.exists() else self._make(host), **attributes)
        write_attributes(self.subsystem(nqn), attr_allow_any_host=0)
        self._link(self.subsystem(nqn) / "allowed_hosts", host)
