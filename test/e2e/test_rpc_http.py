"""JSON-RPC over HTTP and HTTPS: nothing happens without the password, and no client holds up another."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import NVMF_TGT, MiB, RpcError, run, wait_until
from support.http_rpc import PASSWORD, USER, HttpRpc, basic, make_certificate, write_private
from support.upgrade import upgrade

LIMIT = 256


def request(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


CREATE = json.dumps(request("bdev_null_create", name="made", num_blocks=8, block_size=512))
WAIT = json.dumps(request("bdev_get_bdevs", name="late", timeout=60_000))


@pytest.fixture
def web(tmp_path, request):
    return HttpRpc(tmp_path, secure=getattr(request, "param", False))


@pytest.fixture
def target(make_target, web):
    return make_target(*web.flags)


both_schemes = pytest.mark.parametrize("web", [False, True], ids=["http", "https"], indirect=True)


def start_waiting(web, cleanup):
    """A connection whose call has begun, and waits for the bdev "late"."""
    connection = cleanup.enter_context(contextlib.closing(web.connect()))
    connection.request("POST", "/", f"[{CREATE}, {WAIT}]", basic())
    assert web("bdev_get_bdevs", name="made", timeout=60_000)
    return connection


@both_schemes
def test_results_errors_batches_and_chunks_share_one_connection(target, web, cleanup):
    connection = cleanup.enter_context(contextlib.closing(web.connect()))
    connection.connect()
    first = connection.sock

    def post(body, path="/"):
        connection.request("POST", path, body, basic())
        response = connection.getresponse()
        data = response.read()
        assert (response.status, connection.sock) == (200 if data else 204, first)
        return data and json.loads(data)

    assert post(iter([CREATE[:20].encode(), CREATE[20:].encode()]), "/any/path")["result"] == "made"
    assert "File exists" in post(CREATE)["error"]["message"]
    batch = post(json.dumps([request("bdev_get_bdevs", 7), request("nothing", "é")]))
    assert [answer["id"] for answer in batch] == [7, "é"]
    assert batch[0]["result"] == target.rpc("bdev_get_bdevs") and batch[1]["error"]["code"] == -32601
    assert post(b'\xef\xbb\xbf {"method": "bdev_null_delete", "params": {"name": "made"}}\r\n') == b""
    for body in ("", CREATE[:-1], CREATE + CREATE, CREATE + "x", "[" * 100):
        assert post(body)["error"]["code"] == -32700
    assert target.rpc("bdev_get_bdevs") == []
    assert post(CREATE.ljust(MiB))["result"] == "made"


def test_a_request_without_the_password_or_beyond_a_limit_changes_nothing(target, web):
    wrong = [basic(password=text) for text in ("", PASSWORD[:-1], PASSWORD + "x", PASSWORD + "x" * 300)]
    wrong += [{}, basic(user="other"), {"Authorization": "Basic !"}, {"Authorization": "Bearer x"}]
    for headers in wrong:
        response = web.post(CREATE, headers)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, 'Basic realm="Heddle"')
    assert web.post(CREATE, basic() | {"Origin": "http://example.org"}).status == 403
    assert web.post(CREATE, method="PUT").status == 405
    assert web.post(CREATE.ljust(MiB + 1)).status == 413
    assert web.post(None, basic() | {"Content-Length": str(1 << 40)}).status == 413
    with socket.create_connection(("127.0.0.1", web.port)) as garbage:
        garbage.sendall(os.urandom(4096))
    assert web("bdev_get_bdevs") == []
    assert target.log.count("127.0.0.1") >= len(wrong) - 1 and PASSWORD[:-1] not in target.log


def test_rpcs_allowed_holds_over_http(make_target, web):
    make_target(*web.flags, "--rpcs-allowed", "rpc_get_methods,bdev_get_bdevs")
    assert web("bdev_get_bdevs") == []
    with pytest.raises(RpcError, match="--rpcs-allowed"):
        web("bdev_null_create", name="made", num_blocks=8, block_size=512)


def test_a_slow_call_and_a_crowd_without_the_password_hold_up_nobody(target, web, cleanup):
    waiting = start_waiting(web, cleanup)
    crowd = [
        cleanup.enter_context(socket.create_connection(("127.0.0.1", web.port))) for _ in range(LIMIT + 9)
    ]
    web("bdev_null_create", name="late", num_blocks=8, block_size=512)
    assert json.loads(waiting.getresponse().read())[1]["result"][0]["name"] == "late"
    assert crowd[0].recv(1) == b""


def test_clients_with_the_password_are_limited_too(target, web, cleanup):
    for _ in range(LIMIT):
        connection = cleanup.enter_context(contextlib.closing(web.connect()))
        connection.request("POST", "/", json.dumps(request("spdk_get_version")), basic())
        assert connection.getresponse().read()
    with pytest.raises(ConnectionError):
        web("spdk_get_version")
    assert f"at most {LIMIT} may be connected to --rpc-http" in target.log


@both_schemes
def test_a_client_may_leave_during_its_call(target, web, cleanup):
    descriptors = len(os.listdir(f"/proc/{target.pid}/fd"))
    waiting = start_waiting(web, cleanup)
    waiting.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    waiting.close()
    web("bdev_null_create", name="late", num_blocks=8, block_size=512)
    wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/fd")) == descriptors, "its socket to be closed")


@both_schemes
def test_a_stop_answers_a_call_that_waits(target, web, cleanup):
    waiting = start_waiting(web, cleanup)
    target.stop()
    assert "error" in json.loads(waiting.getresponse().read())[1]


@pytest.mark.parametrize("web", [True], indirect=True)
def test_https_takes_no_clear_text_and_no_old_tls(target, web):
    old = run(
        *f"openssl s_client -tls1_1 -cipher ALL@SECLEVEL=0 -connect 127.0.0.1:{web.port}".split(),
        input="",
        status=1,
    )
    assert "no peer certificate" in old.stdout
    with (
        pytest.raises(ssl.SSLCertVerificationError),
        socket.create_connection(("127.0.0.1", web.port)) as raw,
    ):
        ssl.create_default_context().wrap_socket(raw, server_hostname="127.0.0.1")
    with (
        socket.create_connection(("127.0.0.1", web.port)) as plain,
        contextlib.suppress(ConnectionResetError),
    ):
        plain.sendall(b"POST / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert b"HTTP" not in plain.recv(100)
    assert web("bdev_get_bdevs") == []


def test_a_failed_allocation_or_system_call_costs_one_request_at_most(make_target, web, failures):
    target = make_target(*web.flags, "--no-huge", env=failures.environment)
    version = web("spdk_get_version")

    def attempt(point):
        with point, contextlib.suppress(ConnectionError, http.client.HTTPException):
            response = web.post(json.dumps(request("spdk_get_version")))
            answer = json.loads(response.data) if response.status == 200 else {"error": response.status}
            assert answer.get("result") == version or (point.error and "error" in answer)
        assert web("spdk_get_version") == version

    failures.sweep(attempt, target.process)


def test_a_credentials_file_from_an_editor_works(make_target, web):
    write_private(web.credentials, f"\ufeff{USER}:{PASSWORD}\r\n\r\n")
    make_target(*web.flags)
    assert web("bdev_get_bdevs") == []


def test_a_start_without_a_good_password_or_certificate_fails_and_says_why(web, tmp_path):
    def refusal(*flags, status=1):
        message = run(NVMF_TGT, "-r", tmp_path / "s", "--no-huge", *flags, status=status).stderr
        assert "hunter2" not in message
        return message

    assert "needs a password" in refusal(*web.flags[:2], status=2)
    assert "need a port" in refusal(*web.flags[2:], status=2)
    (certificate, key), (_, other_key) = make_certificate(tmp_path), make_certificate(tmp_path, "other")
    secure = [*web.flags, "--rpc-http-cert", certificate]
    assert "needs both" in refusal(*secure, status=2)
    assert "belong together" in refusal(*secure, "--rpc-http-key", other_key)
    key.chmod(0o644)
    assert "chmod 600" in refusal(*secure, "--rpc-http-key", key)
    for text in ("hunter2\n", ":hunter2", "user:\n", "a:hunter2\nb:c\n", "a:hunter2".encode("utf-16")):
        write_private(web.credentials, text)
        assert "USER:PASSWORD" in refusal(*web.flags)
    write_private(web.credentials, "a:hunter2 \n")
    assert "space" in refusal(*web.flags)
    web.credentials.chmod(0o640)
    assert "chmod 600" in refusal(*web.flags)


@both_schemes
def test_no_call_fails_across_an_upgrade_and_none_can_start_one(target, web, cleanup):
    with pytest.raises(RpcError, match="only on the Unix socket"):
        web("heddle_upgrade")
    idle = cleanup.enter_context(contextlib.closing(web.connect()))
    idle.request("POST", "/", CREATE, basic())
    idle.getresponse().read()
    stop, pids = threading.Event(), set()

    def keep_calling():
        while not stop.is_set():
            pids.add(web("framework_get_reactors")["pid"])

    with ThreadPoolExecutor(1) as caller:
        calling = caller.submit(keep_calling)
        try:
            wait_until(lambda: pids, "a call")
            pid = upgrade(target)["pid"]
            wait_until(lambda: pid in pids or calling.done(), "a call of the new process")
        finally:
            stop.set()
    calling.result()
    assert len(pids) == 2 and idle.sock.recv(1) == b""


@pytest.mark.parametrize("web", [True], indirect=True)
def test_an_upgrade_is_refused_while_a_file_of_the_port_is_bad(target, web, tmp_path):
    web.credentials.chmod(0o644)
    with pytest.raises(RpcError, match=r"runs as before.*chmod 600"):
        upgrade(target)
    web.credentials.chmod(0o600)
    make_certificate(tmp_path, "other")[1].rename(tmp_path / "tls.key")
    with pytest.raises(RpcError, match=r"runs as before.*belong together"):
        upgrade(target)
    assert web("framework_get_reactors")["pid"] == target.pid
