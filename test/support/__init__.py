"""What the pytest tests share. The most used names are here; the rest is in the modules."""

from support.net import free_port
from support.paths import BUILD, HEDDLE_PERF, HEDDLECTL, NVMF_TGT, ROOT, SANITIZED, spdk_rpc
from support.process import Process, run, wait_until
from support.rpc import RpcClient, RpcError
from support.target import DISCOVERY_NQN, Export, Target
from support.units import GiB, KiB, MiB

__all__ = [
    "BUILD",
    "DISCOVERY_NQN",
    "HEDDLECTL",
    "HEDDLE_PERF",
    "NVMF_TGT",
    "ROOT",
    "SANITIZED",
    "Export",
    "GiB",
    "KiB",
    "MiB",
    "Process",
    "RpcClient",
    "RpcError",
    "Target",
    "free_port",
    "run",
    "spdk_rpc",
    "wait_until",
]
