"""Three nodes with TLS and tokens."""

import contextlib
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import grpc

import tenure
from tenure_cluster.local import LocalCluster
from tenure_cluster.security import keyring
from tenure_proto._addresses import split_address
from tests.cluster.wire import OPTIONS
from tests.waiting import PATIENCE, until

DENIALS = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


@dataclass
class Secured:
    files: Path
    nodes: LocalCluster

    @property
    def admin_token(self):
        return (self.files / "admin.token").read_text().strip()

    def client(self, token=None):
        ca = self.files / "common/ca.pem"
        return tenure.Client(self.nodes.address, tls_ca=ca, token=token or self.admin_token)

    def grant(self, name, **rights):
        """Add a token, and wait until every node knows it."""
        token = keyring.add_token(self.files / "common/tokens.toml", name, rights)
        self.wait_for(token)
        return token

    def edit_tokens(self, pattern, replacement):
        file = self.files / "common/tokens.toml"
        draft = file.with_suffix(".new")
        draft.write_text(re.sub(pattern, replacement, file.read_text()))
        draft.replace(file)

    def revoke(self, name, token):
        """Remove a token, and wait until every node refuses it."""
        self.edit_tokens(rf'(?ms)^\["?{name}"?\]$.*?(?=^\[|\Z)', "")
        for node in self.nodes.names:
            until(lambda node=node: self.code(node, "/tenure.v1.Admin/Status", token) in DENIALS)

    def wait_for(self, token):
        for node in self.nodes.names:
            until(
                lambda node=node: self.code(node, "/tenure.v1.Admin/Status", token) not in DENIALS
            )

    def options(self):
        return ["--address", self.nodes.address, "--tls-ca", self.files / "common/ca.pem"]

    def code(self, node, method, token=None, *, peer_port=False, identity=None, request=b""):
        """Send one message to an RPC, of whatever kind, and return how the call ends."""
        host, port = split_address(self.nodes.addresses[node])
        pair = [(identity / name).read_bytes() for name in ("node.key", "node.pem") if identity]
        trust = grpc.ssl_channel_credentials((self.files / "common/ca.pem").read_bytes(), *pair)
        with grpc.secure_channel(f"{host}:{port + 1000 * peer_port}", trust, OPTIONS) as channel:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            call = channel.stream_stream(method)(iter([request]), PATIENCE, metadata)
            with contextlib.suppress(grpc.RpcError):
                if next(call, None) is not None:
                    return grpc.StatusCode.OK
            return call.code()


@contextlib.contextmanager
def secured_cluster(directory):
    files = directory / "files"
    command = [sys.executable, "-m", "tenure_cluster", "init-security", files]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    with LocalCluster(directory, security=files, options=["--log-level=debug"]) as nodes:
        yield Secured(files, nodes)
    said = printed + "".join(nodes.log_file(name).read_text() for name in nodes.names)
    assert [word for word in ("tenure_", "PRIVATE KEY", "Traceback") if word in said] == []
