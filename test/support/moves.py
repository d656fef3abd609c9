"""Moving a target's I/O queues between its reactors."""

import itertools
import threading

from support.rpc import RpcClient, RpcError


def io_queues(rpc):
    return rpc("heddle_get_counters")["connections"]


def move(rpc, queue, core):
    """`queue` is an entry of io_queues()."""
    rpc("heddle_move_queue", nqn=queue["subnqn"], cntlid=queue["cntlid"], qid=queue["qid"], core=core)


def move_away(rpc, queue, cores):
    move(rpc, queue, next(core for core in cores if core != queue["core"]))


def gather(target, count):
    """Put all of `count` queues on the first reactor. Returns whether they are there."""
    queues = io_queues(target.rpc)
    try:
        for queue in queues:
            move(target.rpc, queue, target.cores[0])
    except RpcError:
        return False
    return len(queues) == count


def are_apart(target):
    return len({queue["core"] for queue in io_queues(target.rpc)}) > 1


class Mover:
    """Inside a `with` block a thread moves every queue in turn, also across restarts of the target."""

    def __init__(self, target, pause=0.0):
        self.moves = 0
        self._target, self._pause = target, pause
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _run(self):
        while not self._stopping.wait(0.002):
            try:
                with RpcClient(self._target.socket) as client:
                    self._move_all(client)
            except (OSError, RpcError, AssertionError):
                continue  # The target is down, or the queue has closed or did not drain.

    def _move_all(self, client):
        queues = io_queues(client)
        for queue in itertools.takewhile(lambda _: not self._stopping.wait(self._pause), queues):
            try:
                move_away(client, queue, self._target.cores)
                self.moves += 1
            except RpcError:
                continue
