//! The addresses at which the cluster may be reached, and how to connect to one.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Uri};
use tonic::{Request, Status};

use super::failure::{Failure, root_cause};
use crate::proto::{StatusRequest, admin_client::AdminClient, broker_client::BrokerClient};
use crate::{Error, MIB, Result, lock};

const DEFAULT_PORT: u16 = 7400;
const MAX_MESSAGE_BYTES: usize = 40 * MIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// An idle connection that has died is dropped after these, well before its session can end. A
/// write that went into it later than that would have an unknown outcome.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a discovered address is passed over after a connection to it has timed out.
const AVOID_FOR: Duration = Duration::from_secs(5);

pub struct Nodes {
    seeds: Vec<String>,
    /// The addresses in the latest `Admin.Status`.
    discovered: Mutex<Vec<String>>,
    avoid_until: Mutex<HashMap<String, Instant>>,
    token: Token,
    tls: Option<ClientTlsConfig>,
}

impl Nodes {
    pub fn new(addresses: &str, token: &str, tls: Option<ClientTlsConfig>) -> Result<Self> {
        let seeds = addresses.split(',').map(str::trim).filter(|seed| !seed.is_empty());
        let nodes = Self {
            seeds: seeds.map(with_port).collect::<Result<_>>()?,
            discovered: Mutex::default(),
            avoid_until: Mutex::default(),
            token: Token::new(token)?,
            tls,
        };
        let Some(seed) = nodes.seeds.first() else {
            return Err(Error::InvalidArgument("the address is empty; give HOST:PORT".into()));
        };
        nodes.endpoint(seed).map_err(|error| {
            let cause = root_cause(&error).unwrap_or_default();
            Error::InvalidArgument(format!("cannot set up TLS for {seed}: {cause}"))
        })?;
        Ok(nodes)
    }

    /// The address for a search's nth try. Every other one is a seed, since the discovered ones
    /// may all be out of reach, as they are from behind a load balancer.
    pub fn nth(&self, n: usize) -> String {
        let mut discovered = lock(&self.discovered).clone();
        discovered.retain(|address| !self.avoids(address));
        match discovered.len() {
            0 => self.seeds[n % self.seeds.len()].clone(),
            _ if n.is_multiple_of(2) => self.seeds[n / 2 % self.seeds.len()].clone(),
            count => discovered.swap_remove(n / 2 % count),
        }
    }

    pub fn avoids(&self, address: &str) -> bool {
        let mut avoid_until = lock(&self.avoid_until);
        avoid_until.retain(|_, until| *until > Instant::now());
        avoid_until.contains_key(address)
    }

    /// Opens a new connection, and learns from it where the other nodes are.
    pub async fn connect(&self, address: &str) -> Result<Connection, Failure> {
        timeout(CONNECT_TIMEOUT, self.connect_and_discover(address)).await.unwrap_or_else(|_| {
            lock(&self.avoid_until).insert(address.into(), Instant::now() + AVOID_FOR);
            Err(Failure::silence())
        })
    }

    async fn connect_and_discover(&self, address: &str) -> Result<Connection, Failure> {
        let endpoint = self
            .endpoint(address)?
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        let channel = endpoint.connect().await?;
        let service = InterceptedService::new(channel, self.token.clone());
        let connection = Connection { address: address.into(), service };
        let status =
            connection.admin().status(StatusRequest {}).await.map_err(|status| {
                match (status.details().is_empty() && self.tls.is_none(), status.into()) {
                    (true, Failure::Interrupted(cause)) => Failure::Interrupted(format!(
                        "{cause} (is this a gateway, or a node that uses TLS?)"
                    )),
                    (_, failure) => failure,
                }
            })?;
        let nodes = status.into_inner().nodes;
        *lock(&self.discovered) = nodes.into_iter().flat_map(|node| node.addresses).collect();
        Ok(connection)
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint, tonic::transport::Error> {
        let Some(tls) = self.tls.clone() else {
            return Endpoint::from_shared(format!("http://{address}"));
        };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let tls = tls.domain_name(host.trim_matches(['[', ']']));
        Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls)
    }
}

fn with_port(address: &str) -> Result<String> {
    let uri = format!("http://{address}").parse::<Uri>().unwrap_or_default();
    match (uri.host().filter(|host| !host.is_empty()), uri.port_u16()) {
        (Some(host), None) if host == address => Ok(format!("{host}:{DEFAULT_PORT}")),
        (Some(host), Some(port @ 1..)) if format!("{host}:{port}") == address => Ok(address.into()),
        _ => Err(Error::InvalidArgument(format!("the address {address:?} is not HOST:PORT"))),
    }
}

type Service = InterceptedService<Channel, Token>;

pub struct Connection {
    pub address: String,
    service: Service,
}

impl Connection {
    pub fn admin(&self) -> AdminClient<Service> {
        AdminClient::new(self.service.clone())
    }

    pub fn broker(&self) -> BrokerClient<Service> {
        BrokerClient::new(self.service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

/// Adds the bearer token, if there is one, to each call.
#[derive(Clone)]
pub struct Token(Option<AsciiMetadataValue>);

impl Token {
    fn new(token: &str) -> Result<Self> {
        let header = AsciiMetadataValue::try_from(format!("Bearer {token}"));
        let mut header = header.ok().filter(|_| token.is_ascii()).ok_or_else(|| {
            Error::InvalidArgument("the token holds characters that no token has".into())
        })?;
        header.set_sensitive(true);
        Ok(Self((!token.is_empty()).then_some(header)))
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port() {
        assert_eq!(with_port("queue").unwrap(), "queue:7400");
        assert_eq!(with_port("[::1]").unwrap(), "[::1]:7400");
        assert_eq!(with_port("10.0.0.1:81").unwrap(), "10.0.0.1:81");
    }

    #[test]
    fn only_host_and_port_make_an_address() {
        for address in ["http://queue:1", "queue:0", "queue:65536", "queue:", ":1", "a@b:1", "a b"]
        {
            assert!(matches!(with_port(address), Err(Error::InvalidArgument(_))), "{address}");
        }
    }

    #[test]
    fn a_malformed_token_is_refused_without_being_shown() {
        let error = Token::new("secret\nline").err().unwrap();
        assert!(!error.to_string().contains("secret"));
    }
}
