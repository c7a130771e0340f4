"""The commands that make certificates and tokens."""

import os
import shutil
import subprocess

import pytest
from cryptography import x509

from tenure_cluster.security.keyring import MAX_TOKENS
from tenure_cluster.security.tls import Tls
from tenure_cluster.settings import Settings
from tests.commands import tenure_server

GATEWAY = "@web/web.pem"
LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def test_the_key_of_an_authority_is_never_replaced(tmp_path):
    assert tenure_server("init-security", tmp_path).status == 0
    key = (tmp_path / "ca.key").read_bytes()
    (tmp_path / "common").rename(tmp_path / "moved")
    assert "ca.pem is missing" in tenure_server("init-security", tmp_path).complaint()
    assert (tmp_path / "ca.key").read_bytes() == key


def hosts_in(certificate):
    extensions = x509.load_pem_x509_certificate(certificate.read_bytes()).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


@pytest.mark.parametrize(("certificate", "own"), [("b/node.pem", "b"), (GATEWAY, "web")])
def test_a_renewal_keeps_the_hosts_unless_it_is_given_others(tmp_path, certificate, own):
    def hosts_after(*options):
        assert tenure_server("init-security", tmp_path, *options).status == 0
        return hosts_in(tmp_path / certificate) - {own, *LOOPBACK}

    assert hosts_after("--hosts", "old.example,10.0.0.1") == {"old.example", "10.0.0.1"}
    assert hosts_after() == {"old.example", "10.0.0.1"}
    assert hosts_after("--hosts", "new.example") == {"new.example"}


@pytest.mark.parametrize("node", ["common", ".."])
def test_no_key_is_written_outside_a_directory_of_its_own(tmp_path, node):
    assert node in tenure_server("init-security", tmp_path / "files", "--nodes", node).complaint()
    assert list(tmp_path.iterdir()) == []


def test_a_full_tokens_file_is_left_as_it_is(tmp_path):
    path = tmp_path / "tokens.toml"
    text = "format = 1" + "".join(f'\n[t{n}]\nsha256 = "{n:064}"' for n in range(MAX_TOKENS))
    path.write_text(text)
    assert "limit" in tenure_server("add-token", "x", "--tokens", path, "--admin=*").complaint()
    assert path.read_text() == text


def test_a_node_that_is_named_by_an_address_accepts_its_certificate(tmp_path):
    node = "127.0.0.9"
    assert tenure_server("init-security", tmp_path, "--nodes", node).status == 0
    files = {"tls_cert": tmp_path / node / "node.pem", "tls_key": tmp_path / node / "node.key"}
    Tls(Settings(node=node, peers={node: "127.0.0.1:1", "b": "127.0.0.1:2"}, **files))


def verifies_strictly(authority, certificate, purpose="sslserver"):
    command = ["openssl", "verify", "-x509_strict", "-purpose", purpose, "-CAfile", authority]
    return subprocess.run([*command, certificate], capture_output=True).returncode == 0


@pytest.mark.parametrize("purpose", ["sslserver", "sslclient"])
def test_a_strict_verifier_accepts_the_certificates(tmp_path, purpose):
    assert tenure_server("init-security", tmp_path).status == 0
    assert verifies_strictly(tmp_path / "common/ca.pem", tmp_path / "a/node.pem", purpose)


def test_a_renewal_mends_an_older_authority_and_old_copies_still_work(tmp_path):
    ca, node = tmp_path / "common/ca.pem", tmp_path / "a/node.pem"
    add = x509.CertificateBuilder.add_extension

    def add_as_0_1_0(builder, extension, critical):
        return (
            builder if isinstance(extension, x509.KeyUsage) else add(builder, extension, critical)
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(x509.CertificateBuilder, "add_extension", add_as_0_1_0)
        assert tenure_server("init-security", tmp_path).status == 0
    old_ca, old_node = (shutil.copy(each, f"{each}.old") for each in (ca, node))
    assert not verifies_strictly(ca, node)

    assert "renewed with the same key" in tenure_server("init-security", tmp_path).out

    assert verifies_strictly(ca, node)
    assert verifies_strictly(ca, old_node)
    subprocess.run(["openssl", "verify", "-CAfile", old_ca, node], check=True)
    assert "ca.pem" not in tenure_server("init-security", tmp_path).out


def test_the_gateways_certificate_is_for_a_server_alone(tmp_path):
    assert tenure_server("init-security", tmp_path).status == 0
    assert verifies_strictly(tmp_path / "common/ca.pem", tmp_path / GATEWAY, "sslserver")
    assert not verifies_strictly(tmp_path / "common/ca.pem", tmp_path / GATEWAY, "sslclient")


def test_the_gateways_certificate_has_no_nodes_name(tmp_path):
    assert tenure_server("init-security", tmp_path, "--nodes=WEB,b").status == 0
    assert tenure_server("init-security", tmp_path, "--nodes=c", "--hosts=b,c,d").status == 0
    assert hosts_in(tmp_path / GATEWAY) == {"d", *LOOPBACK}
    assert "not a node name" in tenure_server("init-security", tmp_path, "--nodes=@web").complaint()


def test_older_files_gain_a_gateways_certificate_though_docker_made_its_directory(
    tmp_path, monkeypatch
):
    assert tenure_server("init-security", tmp_path, "--hosts=queue.example").status == 0
    directory = (tmp_path / GATEWAY).parent
    shutil.rmtree(directory)
    directory.mkdir(mode=0o555)
    monkeypatch.setattr(os, "getuid", lambda: directory.parent.stat().st_uid + 1)

    assert tenure_server("init-security", tmp_path).status == 0
    assert directory.stat().st_mode & 0o200
    assert hosts_in(tmp_path / GATEWAY) == {"web", "queue.example", *LOOPBACK}
