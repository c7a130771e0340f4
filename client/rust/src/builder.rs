//! A client's options, and their defaults from the environment.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::{Certificate, ClientTlsConfig};

use crate::net::nodes::Nodes;
use crate::{Client, Error, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The options of a [`Client`]. Those that are not given come from the environment.
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    address: Option<String>,
    token: Option<String>,
    tls: Option<bool>,
    tls_ca: Option<PathBuf>,
    timeout: Option<Duration>,
}

impl ClientBuilder {
    /// `HOST:PORT` of any node, or several with commas between. By default `TENURE_ADDRESS`, or
    /// else `localhost:7400`.
    pub fn address(self, address: impl Into<String>) -> Self {
        Self { address: Some(address.into()), ..self }
    }

    /// The bearer token for a secured cluster. By default `TENURE_TOKEN`.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// Whether to use TLS. Without [`tls_ca`](Self::tls_ca), it trusts the system's authorities.
    /// By default it is on if `TENURE_TLS` is true or there is a CA file.
    pub fn tls(self, tls: bool) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// A PEM file of the certificate authorities to trust. By default `TENURE_TLS_CA`.
    pub fn tls_ca(self, path: impl Into<PathBuf>) -> Self {
        Self { tls_ca: Some(path.into()), ..self }
    }

    /// How long a call keeps trying. By default 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Checks the options and reads the CA file. The client connects when it is first used.
    pub fn build(self) -> Result<Client> {
        let address = self.address.or_else(|| variable("TENURE_ADDRESS"));
        let token = self.token.or_else(|| variable("TENURE_TOKEN")).unwrap_or_default();
        let tls_ca = self.tls_ca.or_else(|| variable("TENURE_TLS_CA").map(PathBuf::from));
        let use_tls = match self.tls {
            Some(tls) => tls,
            None => switch("TENURE_TLS")? || tls_ca.is_some(),
        };
        let tls = use_tls.then(|| tls_config(tls_ca.as_deref())).transpose()?;
        let nodes = Nodes::new(address.as_deref().unwrap_or("localhost"), token.trim(), tls)?;
        Ok(Client::from_nodes(nodes, self.timeout.unwrap_or(DEFAULT_TIMEOUT)))
    }
}

/// Leaves out the token.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder").field("address", &self.address).finish_non_exhaustive()
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    let value = value.to_string_lossy().trim().trim_matches(['"', '\'']).to_owned();
    (!value.is_empty()).then_some(value)
}

fn switch(name: &str) -> Result<bool> {
    match variable(name).unwrap_or_default().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        other => Err(Error::InvalidArgument(format!("{name} is {other:?}; give true or false"))),
    }
}

fn tls_config(ca: Option<&Path>) -> Result<ClientTlsConfig> {
    let Some(path) = ca else {
        return Ok(ClientTlsConfig::new().with_native_roots());
    };
    let invalid = |why| Error::InvalidArgument(format!("the CA file {} {why}", path.display()));
    let pem = std::fs::read(path).map_err(|error| invalid(format!("cannot be read: {error}")))?;
    if !String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE-----") {
        return Err(invalid("holds no PEM certificate".into()));
    }
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}
