"""A node's certificate, which is reloaded when its files change.

Peers must present a certificate and clients need not, but gRPC for Python cannot make a client
certificate optional. So with TLS a node has two ports: the usual one for clients, and a second,
with mutual TLS, for peers.
"""

from dataclasses import dataclass
from pathlib import Path

import grpc

from tenure_cluster.errors import StartError
from tenure_cluster.security.reloading import Reloading, read
from tenure_cluster.settings import Settings, check_tls_for_peers
from tenure_proto._addresses import Address, split_address
from tenure_proto._serving import server_context


@dataclass(frozen=True, repr=False)
class _PemFiles:
    certificate: bytes
    key: bytes
    authorities: bytes | None

    def for_server(self) -> grpc.ServerCertificateConfiguration:
        pairs = [(self.key, self.certificate)]
        return grpc.ssl_server_certificate_configuration(pairs, self.authorities)


class Tls:
    def __init__(self, settings: Settings) -> None:
        certificate, key, authorities = settings.tls_cert, settings.tls_key, settings.tls_ca
        assert certificate is not None and key is not None
        self._settings = settings
        self._takes_peers = False

        def load() -> _PemFiles:
            pem = _load(certificate, key, authorities)
            if self._takes_peers:
                self._check_name(pem)
            return pem

        self._pem = Reloading([path for path in (certificate, key, authorities) if path], load)

    def take_peers(self, address: str) -> None:
        """Raise `StartError` unless a node at this address is fit for a cluster.

        A certificate that is reloaded later must be so too.
        """
        check_tls_for_peers(self._settings, address)
        self._check_name(self._pem.value)
        self._takes_peers = True

    def refresh(self) -> None:
        self._pem.refresh()

    def peer_address(self, address: str) -> str:
        """The address at which peers reach the node that serves clients at this one."""
        host, port = split_address(address)
        return str(Address(host, port + self._settings.peer_port_offset))

    def for_server(self, *, mutual: bool) -> grpc.ServerCredentials:
        """Return credentials for a port. New connections get a reloaded certificate."""
        in_use = self._pem.value

        def before_each_handshake() -> grpc.ServerCertificateConfiguration | None:
            nonlocal in_use
            if in_use is self._pem.value:
                return None
            in_use = self._pem.value
            return in_use.for_server()

        return grpc.dynamic_ssl_server_credentials(
            in_use.for_server(),
            before_each_handshake,  # type: ignore[arg-type]
            require_client_authentication=mutual,
        )

    def as_peer(self) -> grpc.ChannelCredentials:
        """Return the credentials with which this node dials its peers."""
        pem = self._pem.value
        return grpc.ssl_channel_credentials(pem.authorities, pem.key, pem.certificate)

    def _check_name(self, pem: _PemFiles) -> None:
        name, certificate = self._settings.name, self._settings.tls_cert
        if name not in _dns_names(pem.certificate):
            raise StartError(f"{certificate} must have the node's name, {name}, as a DNS name")


def _load(certificate: Path, key: Path, authorities: Path | None) -> _PemFiles:
    pem = _PemFiles(read(certificate), read(key), read(authorities) if authorities else None)
    try:
        context = server_context(certificate, key)
    except ValueError as error:
        raise StartError(str(error)) from None
    try:
        if authorities is not None:
            context.load_verify_locations(authorities)
    except OSError:
        raise StartError(f"{authorities} holds no PEM certificate") from None
    return pem


def _dns_names(certificate: bytes) -> list[str]:
    from cryptography import x509  # Slow to import, and only a cluster with TLS needs it.

    try:
        extensions = x509.load_pem_x509_certificate(certificate).extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return []
    return names.get_values_for_type(x509.DNSName)
