"""Moving a target's I/O queues between its reactors."""

import contextlib
import threading

from support.rpc import RpcClient, RpcError

TURNS = 8  # Moves of one queue before the list of queues is read again.


def io_queues(rpc):
    return rpc("heddle_get_counters")["connections"]


def move_params(queue, core):
    return {"nqn": queue["subnqn"], "cntlid": queue["cntlid"], "qid": queue["qid"], "core": core}


def move(rpc, queue, core):
    """`queue` is an entry of io_queues()."""
    rpc("heddle_move_queue", **move_params(queue, core))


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
    """Inside a `with` block a thread moves every queue, also across restarts of the target."""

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
            # The target may be down.
            with contextlib.suppress(OSError, RpcError), RpcClient(self._target.socket) as client:
                self._move_all(client)

    def _move_all(self, client):
        """Each queue goes back and forth on its own, so that one which does not drain holds up no other."""
        moving = {}

        def send(queue, turns):
            queue["core"] = next(core for core in self._target.cores if core != queue["core"])
            moving[client.send("heddle_move_queue", **move_params(queue, queue["core"]))] = queue, turns

        for queue in io_queues(client):
            send(queue, TURNS)
        while moving:
            response = client.receive()
            queue, turns = moving.pop(response["id"])
            self.moves += "result" in response
            if "result" in response and turns > 1 and not self._stopping.wait(self._pause):
                send(queue, turns - 1)
