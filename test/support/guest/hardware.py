"""What a test file can ask of its guest: pytestmark = pytest.mark.guest(**TWO_SSDS)."""

from dataclasses import astuple, dataclass, field

# The set that files share if they need an SSD or two nodes. The second SSD has one I/O queue.
TWO_SSDS = {"nvme": 2, "iommu_bits": 39, "numa": 2, "nvme_options": "max_ioqpairs=1", "switch": True}


@dataclass(frozen=True)
class Hardware:
    """Files whose hardware compares equal share a boot."""

    nvme: int = 0  # Controllers behind an IOMMU, each with a 512 and a 4096 byte namespace of 256 MiB.
    nvme_options: str = ""  # QEMU's properties for the last controller, such as "max_ioqpairs=1".
    switch: bool = False  # A PCIe switch with three slots. Two hold SSDs that differ only in serial number.
    iommu_bits: int = 48  # 48 or 39; 0 for no IOMMU.
    numa: int = 1  # Nodes; the processors and the memory are divided among them.
    cpus: int = 2
    hugepages: int = field(default=0, compare=False)  # Of 2 MiB. Set before each test, so it costs no boot.

    @classmethod
    def of(cls, item):
        """From all guest marks of a test; the closest one wins."""
        options = {}
        for mark in item.iter_markers("guest"):
            options = mark.kwargs | options
        return cls(**options)

    @property
    def boot_name(self):
        return "guest-" + "-".join(str(value) for value in astuple(self)[:-1])

    @property
    def flags(self):
        """For test/vm/guest-run."""
        return [
            *(
                "--nvme",
                str(self.nvme),
                "--nvme-options",
                self.nvme_options,
                "--switch",
                str(int(self.switch)),
            ),
            *("--iommu-bits", str(self.iommu_bits), "--numa", str(self.numa), "--cpus", str(self.cpus)),
        ]
