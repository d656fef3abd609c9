"""The JSON-RPC socket: framing, envelopes, limits, and its lock."""

import contextlib
import json
import socket
import stat

import pytest

from support import RpcClient, wait_until
from support.control import failed_start

LEVEL = {"jsonrpc": "2.0", "method": "log_get_level"}


@pytest.fixture
def client(target):
    with RpcClient(target.socket) as client:
        yield client


def send(client, *values, indent=None):
    client.socket.sendall("".join(json.dumps(value, indent=indent) for value in values).encode())


def test_requests_need_no_delimiter_and_keep_their_ids(client):
    ids = [1, "two", None, 4.5]
    send(client, LEVEL, *(LEVEL | {"id": id_, "params": None} for id_ in ids), indent=2)
    assert [client.receive() for _ in ids] == [
        {"jsonrpc": "2.0", "id": id_, "result": "NOTICE"} for id_ in ids
    ]


def test_a_waiting_call_is_overtaken(client):
    waiting = client.send("bdev_get_bdevs", name="late", timeout=600_000)
    assert client("bdev_null_create", name="late", num_blocks=8, block_size=512) == "late"
    response = client.receive()
    assert (response["id"], response["result"][0]["name"]) == (waiting, "late")


def test_a_batch_runs_in_order_and_is_answered_as_one(client):
    create = {"method": "bdev_null_create", "params": {"name": "a", "num_blocks": 8, "block_size": 512}}
    send(
        client,
        [LEVEL],
        [create, {"id": 1, "method": "bdev_get_bdevs"}, 7, {"id": 2, "method": "nothing"}],
        [],
    )
    answers = sorted([client.receive(), client.receive()], key=lambda answer: isinstance(answer, list))
    empty, (listed, invalid, unknown) = answers
    assert listed["result"][0]["name"] == "a"
    assert [answer["error"]["code"] for answer in (empty, invalid, unknown)] == [-32600, -32600, -32601]


@pytest.mark.parametrize(
    ("change", "word"),
    [({"jsonrpc": "1.0"}, "jsonrpc"), ({"id": []}, "id"), ({"params": 1}, "params"), ({"more": 1}, "more")],
)
def test_a_bad_envelope_is_named_and_the_connection_goes_on(client, change, word):
    send(client, LEVEL | {"id": 1} | change)
    error = client.receive()["error"]
    assert error["code"] == -32600
    assert word in error["message"]
    assert client("log_get_level") == "NOTICE"


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        (b'{\n"method": oops\n', "line 2"),
        (b'{"method": "\xff"}', "0xff"),
        (b"[" * 33, "at most 32 levels"),
        (b'{"method": "' + b"a" * 2_000_000, "at most 1048576 bytes"),
    ],
    ids=["syntax", "encoding", "nesting", "size"],
)
def test_a_bad_stream_is_refused_at_once_and_nobody_else_notices(target, client, stream, cause):
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        client.socket.sendall(stream)
    error = client.receive()["error"]
    assert error["code"] == -32700
    assert cause in error["message"]
    with pytest.raises(ConnectionError):
        client.receive()
    assert target.rpc("log_get_level") == "NOTICE"


def test_a_client_that_has_finished_sending_gets_its_answers(client):
    client.send("bdev_get_bdevs", name="none", timeout=30)
    client.socket.shutdown(socket.SHUT_WR)
    assert client.receive()["error"]["code"] == -19


def test_a_client_that_leaves_costs_nothing_and_its_calls_are_made(target):
    before = target.process.open_descriptors()
    with RpcClient(target.socket) as client:
        client.send("bdev_get_bdevs", name="none", timeout=600_000)
        for number in range(100):
            client.send("bdev_null_create", name=f"null{number}", num_blocks=8, block_size=512)
    target.rpc("bdev_get_bdevs", name="null99", timeout=60_000)
    wait_until(lambda: target.process.open_descriptors() <= before, "the socket to be closed")


def test_a_client_that_does_not_read_stalls_only_itself(target, client):
    send(client, *({"id": number, "method": "rpc_get_methods"} for number in range(2000)))
    assert target.rpc("log_get_level") == "NOTICE"
    assert [client.receive()["id"] for _ in range(2000)] == list(range(2000))


def test_one_client_too_many_is_told_so(target, cleanup):
    clients = [cleanup.enter_context(RpcClient(target.socket)) for _ in range(256)]
    assert "at most 256 clients" in clients[-1].receive()["error"]["message"]
    assert clients[-2]("log_get_level") == "NOTICE"


def test_the_socket_is_private_locked_and_removed(make_target, tmp_path):
    target = make_target(umask=0)
    assert stat.S_IMODE(target.socket.stat().st_mode) == 0o600
    assert "in use by another target" in failed_start(tmp_path, "-r", target.socket)
    assert target.ctl("log_get_level").stdout == '"NOTICE"\n'
    target.kill()
    target.start().stop()
    assert not list(target.socket.parent.iterdir())


def test_a_file_in_the_sockets_place_is_kept(tmp_path):
    (tmp_path / "rpc.sock").write_text("data")
    assert "is not a socket" in failed_start(tmp_path)
    assert (tmp_path / "rpc.sock").read_text() == "data"
