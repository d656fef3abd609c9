"""The records of a state sample that need RDMA, an SSD or Ceph.

They are a target's own, with addresses that lead nowhere. test/vm/test_state_sample.py and
test/e2e/test_rbd.py check that a target with the real thing writes exactly these.
"""

import json

from support.control import read_journal

NQN = "nqn.2016-06.io.heddle:rdma"
SSDS = ["ffff:ff:1e.0", "ffff:ff:1f.0"]
CEPH_IDENTITY = "00000000-0000-4000-8000-00000000000c/1/rbd_data.10ab"

HARDWARE = {
    "transport\tRDMA": {
        "method": "nvmf_create_transport",
        "params": {"trtype": "RDMA", "max_srq_depth": 256},
    },
    (
        "controller\tFar\tpath\ttrtype:RDMA adrfam:IPv4 traddr:127.0.0.1 trsvcid:10005"
        " subnqn:nqn.2016-06.io.heddle:peer"
    ): {
        "method": "bdev_nvme_attach_controller",
        "params": {
            "name": "Far",
            "trtype": "RDMA",
            "traddr": "127.0.0.1",
            "adrfam": "IPv4",
            "trsvcid": "10005",
            "subnqn": "nqn.2016-06.io.heddle:peer",
            "hostnqn": "nqn.2016-06.io.example:keyholder",
            "uuid_source": "nguid",
            "namespaces": [
                {
                    "nsid": 1,
                    "identity": "uuid=0000000000004000800000000000000A "
                    "nguid=0000000000004000800000000000000A block_size=512",
                    "uuid": "00000000-0000-4000-8000-00000000000a",
                    "nguid": "0000000000004000800000000000000A",
                    "eui64": "0000000000000000",
                }
            ],
        },
    },
    "controller\tSsd\tpath\ttrtype:PCIe traddr:ffff:ff:1e.0": {
        "method": "bdev_nvme_attach_controller",
        "params": {
            "name": "Ssd",
            "trtype": "PCIe",
            "traddr": "ffff:ff:1e.0",
            "serial_number": "lab2",
            "uuid_source": "nguid",
        },
    },
    "controller\tTwin\tpath\ttrtype:PCIe traddr:ffff:ff:1f.0": {
        "method": "bdev_nvme_attach_controller",
        "params": {
            "name": "Twin",
            "trtype": "PCIe",
            "traddr": "ffff:ff:1f.0",
            "serial_number": "lab3",
            "duplicate_ids": [
                {"nsid": 1, "uuid": True, "eui64": True},
                {"nsid": 2, "uuid": True, "eui64": True},
            ],
            "uuid_source": "nguid",
        },
    },
    "subsystem\tnqn.2016-06.io.heddle:rdma": {
        "method": "nvmf_create_subsystem",
        "params": {"nqn": "nqn.2016-06.io.heddle:rdma", "serial_number": "RDMA", "allow_any_host": True},
    },
    "subsystem\tnqn.2016-06.io.heddle:rdma\tnamespace\t1": {
        "method": "nvmf_subsystem_add_ns",
        "params": {"nqn": "nqn.2016-06.io.heddle:rdma", "namespace": {"bdev_name": "Ssdn1", "nsid": 1}},
    },
    "subsystem\tnqn.2016-06.io.heddle:rdma\tlistener\tRDMA 127.0.0.1:10001": {
        "method": "nvmf_subsystem_add_listener",
        "params": {
            "nqn": "nqn.2016-06.io.heddle:rdma",
            "listen_address": {"trtype": "RDMA", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": "10001"},
        },
    },
}
CEPH = {
    "rbd cluster\tceph": {
        "method": "bdev_rbd_register_cluster",
        "params": {
            "name": "ceph",
            "user_id": "gateway",
            "config_param": {"rbd_cache": "false"},
            "config_file": "/proc/self/cwd/ceph.conf",
            "key_file": "/proc/self/cwd/keyring",
        },
    },
    "bdev\tCeph0": {
        "method": "bdev_rbd_create",
        "params": {
            "name": "Ceph0",
            "pool_name": "disks",
            "rbd_name": "image",
            "block_size": 512,
            "cluster_name": "ceph",
            "uuid": "00000000-0000-4000-8000-00000000000b",
            "identity": "00000000-0000-4000-8000-00000000000c/1/rbd_data.10ab",
            "single_gateway": True,
        },
    },
}


def check_written(directory, replacements, expected):
    """The order of the members counts too."""
    __tracebackhide__ = True
    text = json.dumps(read_journal(directory))
    for real, stand_in in replacements.items():
        text = text.replace(real, stand_in)
    assert text == json.dumps(expected), f"the target wrote: {text}"
