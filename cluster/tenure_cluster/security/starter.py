"""`tenure-server init-security`: certificates and a token for a cluster that has no CA yet.

It writes these files:

common/ca.pem        the CA's certificate, for nodes and clients
common/tokens.toml   the tokens' hashes, for every node
NODE/node.pem, .key  one node's certificate and key
@web/web.pem, .key   the gateway's certificate and key; no node's name can have an @
ca.key               signs certificates; no node needs it
admin.token          a token that grants everything
"""

import ipaddress
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tenure_cluster.errors import StartError
from tenure_cluster.security import keyring
from tenure_cluster.security.access import EVERY_STREAM
from tenure_cluster.settings import node_name

_AUTHORITY_VALIDITY = timedelta(days=3650)
_CERTIFICATE_VALIDITY = timedelta(days=730)
_AUTHORITY_NAME = "Tenure starter CA"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RESERVED_NAMES = (".", "..", "common", "ca.key", "admin.token")
_GATEWAY_CERTIFICATE = "@web/web.pem"
_GATEWAY_HOST = "web"
"""Its name on the network of the compose files."""
_NODE_USES = (ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH)
_GATEWAY_USES = (ExtendedKeyUsageOID.SERVER_AUTH,)
"""Without CLIENT_AUTH, its holder cannot connect to the port for peers."""
_PEM = serialization.Encoding.PEM

_Key = ec.EllipticCurvePrivateKey


def create(directory: Path, nodes: Sequence[str], hosts: Sequence[str]) -> Iterator[str]:
    """Make what is missing, renew the certificates, and yield a line for each file."""
    for node in nodes:
        if node in _RESERVED_NAMES:
            raise StartError(f"a node named {node!r} can have no directory of its own here")
    try:
        names = {
            node: _names(node_name(node), hosts or _hosts_of(directory / node / "node.pem"))
            for node in nodes
        }
        gateway_names = _gateway_names(directory, nodes, hosts)
    except ValueError as error:
        raise StartError(str(error)) from None
    ca, ca_key = directory / "common/ca.pem", directory / "ca.key"
    if ca_key.exists() and not ca.exists():
        raise StartError(f"{ca} is missing; put it back, or remove {ca_key} for a new authority")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("common", *nodes):
        (directory / name).mkdir(exist_ok=True)
    if not ca.exists():
        new_key = ec.generate_private_key(ec.SECP256R1())
        _write(_authority(new_key), new_key, ca, ca_key, key_mode=0o600)
        yield f"{ca}: the authority, for --tls-ca and TENURE_TLS_CA."
    authority, signer = _read_authority(ca, ca_key)
    if _lacks_key_usage(authority, signer):
        authority = _authority(signer)
        _replace(ca, authority.public_bytes(_PEM), 0o644)
        yield f"{ca}: renewed with the same key, so that strict verifiers accept it."
    for node in nodes:
        certificate, key = directory / node / "node.pem", directory / node / "node.key"
        _write(*_issue(node, names[node], _NODE_USES, authority, signer), certificate, key)
        yield f"{certificate} and {key.name}: --tls-cert and --tls-key of node {node}."
    certificate = directory / _GATEWAY_CERTIFICATE
    key = certificate.with_suffix(".key")
    _make_own_directory(certificate.parent)
    issued = _issue("Tenure gateway", gateway_names, _GATEWAY_USES, authority, signer)
    _write(*issued, certificate, key)
    yield f"{certificate} and {key.name}: --tls-cert and --tls-key of `tenure web`."
    tokens = directory / "common/tokens.toml"
    if not tokens.exists():
        token = keyring.add_token(tokens, "admin", {"admin": [EVERY_STREAM]})
        _replace(directory / "admin.token", f"{token}\n".encode(), 0o600)
        yield f"{tokens}: for --tokens."
        yield f"{directory / 'admin.token'}: a token that grants everything, for TENURE_TOKEN."


def _make_own_directory(path: Path) -> None:
    """Docker makes a missing directory that it is to mount, as root. Replace such an empty one."""
    if path.is_dir() and path.stat().st_uid != os.getuid() and not any(path.iterdir()):
        path.rmdir()
    path.mkdir(exist_ok=True)


def _hosts_of(path: Path) -> list[str]:
    """Return the hosts in a current certificate.

    A renewal keeps them: the node reloads it at once, and clients of a dropped host would fail.
    """
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (FileNotFoundError, ValueError, x509.ExtensionNotFound):
        return []
    return [str(name.value) for name in names]


def _names(node: str, hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    """Peers check a node's name as a DNS name, so it is one even if it looks like an IP address."""
    names = [x509.DNSName(node), *map(_name, (node, *_LOOPBACK, *hosts))]
    return x509.SubjectAlternativeName(dict.fromkeys(names))


def _gateway_names(
    directory: Path, nodes: Sequence[str], hosts: Sequence[str]
) -> x509.SubjectAlternativeName:
    """Leave out every node's name, under which the gateway could answer that node's peers."""
    certificates = sorted(directory.glob("*/node.pem"))
    hosts = (
        hosts
        or _hosts_of(directory / _GATEWAY_CERTIFICATE)
        or [host for path in certificates for host in _hosts_of(path)]
    )
    taken = {node.lower() for node in (*nodes, *(path.parent.name for path in certificates))}
    kept = [host for host in (_GATEWAY_HOST, *_LOOPBACK, *hosts) if host.lower() not in taken]
    return x509.SubjectAlternativeName(dict.fromkeys(map(_name, kept)))


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if ":" in host or not host.isascii():
            raise ValueError(f"{host!r} is not a host name or an address") from None
        return x509.DNSName(host)


def _builder(
    name: str, key: _Key, validity: timedelta, *, is_authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + validity)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _authority(key: _Key) -> x509.Certificate:
    builder = _builder(_AUTHORITY_NAME, key, _AUTHORITY_VALIDITY, is_authority=True)
    return builder.issuer_name(_subject(_AUTHORITY_NAME)).sign(key, hashes.SHA256())


def _lacks_key_usage(authority: x509.Certificate, key: _Key) -> bool:
    """Whether version 0.1.0 made this authority, and so left out an extension of RFC 5280's.

    A new certificate with the same name and key vouches for all that the old one does, and the
    other way round, so copies of either go on working.
    """
    return (
        authority.subject == _subject(_AUTHORITY_NAME)
        and authority.public_key() == key.public_key()
        and not any(isinstance(each.value, x509.KeyUsage) for each in authority.extensions)
    )


def _issue(
    subject: str,
    names: x509.SubjectAlternativeName,
    uses: Sequence[x509.ObjectIdentifier],
    authority: x509.Certificate,
    signer: _Key,
) -> tuple[x509.Certificate, _Key]:
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    builder = _builder(subject, key, _CERTIFICATE_VALIDITY, is_authority=False)
    builder = builder.issuer_name(authority.subject)
    for extension in (names, x509.ExtendedKeyUsage(uses), issuer):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(signer, hashes.SHA256()), key


def _read_authority(path: Path, key_path: Path) -> tuple[x509.Certificate, _Key]:
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        key = serialization.load_pem_private_key(key_path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, _Key):
        raise StartError(f"{path} and {key_path} are not ones that this command made")
    return certificate, key


def _write(
    certificate: x509.Certificate, key: _Key, path: Path, key_path: Path, *, key_mode: int = 0o640
) -> None:
    """By default the key's group can read it, since that is how a container's user does."""
    form, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    _replace(key_path, key.private_bytes(_PEM, form, plain), key_mode)
    _replace(path, certificate.public_bytes(_PEM), 0o644)


def _replace(path: Path, content: bytes, mode: int) -> None:
    """Replace a file atomically, with `mode` in force from its first byte."""
    temporary = path.with_name(f"{path.name}.new")
    temporary.unlink(missing_ok=True)
    with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
    temporary.replace(path)
