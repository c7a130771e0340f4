//! The addresses at which the cluster may be reached, and how to connect to one.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint, Uri};
use tonic::{Request, Status};

use super::failure::{Failure, root_cause};
use crate::proto::{StatusRequest, StatusResponse};
use crate::proto::{admin_client::AdminClient, broker_client::BrokerClient};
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
const FOREIGN: &str = "it belongs to another cluster";

pub struct Nodes {
    seeds: Vec<String>,
    discovered: Mutex<Discovered>,
    avoid_until: Mutex<HashMap<String, Instant>>,
    token: Token,
    tls: Option<ClientTlsConfig>,
}

/// What the nodes have said of each other in `Admin.Status`.
#[derive(Default)]
struct Discovered {
    /// Those of the latest status and of the newest.
    addresses: Vec<String>,
    /// The status with the highest placement version.
    newest: StatusResponse,
    /// The seeds that have been among the addresses. One that no longer is has been retired.
    listed_seeds: HashSet<String>,
}

impl Discovered {
    fn is_retired(&self, seed: &str) -> bool {
        self.listed_seeds.contains(seed) && !self.lists(seed)
    }

    fn lists(&self, address: &str) -> bool {
        self.addresses.iter().any(|each| each == address)
    }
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
    ///
    /// A retired seed is a last resort: if its machine is off, each try takes `CONNECT_TIMEOUT`.
    pub fn nth(&self, n: usize, is_long_search: bool) -> String {
        let known = lock(&self.discovered);
        let seeds: Vec<_> =
            self.seeds.iter().filter(|&seed| is_long_search || !known.is_retired(seed)).collect();
        let discovered: Vec<_> = known.addresses.iter().filter(|each| !self.avoids(each)).collect();
        match (seeds.len(), discovered.len()) {
            (_, 0) => self.seeds[n % self.seeds.len()].clone(),
            (0, count) => discovered[n % count].clone(),
            (count, _) if n.is_multiple_of(2) => seeds[n / 2 % count].clone(),
            (_, count) => discovered[n / 2 % count].clone(),
        }
    }

    /// Takes a node's list of the nodes. An older one than the newest takes no address away, since
    /// its sender may lag. Nor is it ignored, since the cluster may have been restored.
    ///
    /// The client moves to a new cluster only at a seed that is not retired, since the address of a
    /// node that was removed may go to another cluster.
    pub fn learn(&self, sender: &str, status: &StatusResponse) -> Result<(), Status> {
        let mut known = lock(&self.discovered);
        let is_live_seed =
            self.seeds.iter().any(|seed| seed == sender) && !known.is_retired(sender);
        let Discovered { addresses, newest, listed_seeds } = &mut *known;
        if !(is_live_seed || ["", &status.cluster_id].contains(&newest.cluster_id.as_str())) {
            return Err(Status::unavailable(FOREIGN));
        }
        let lags = status.cluster_id == newest.cluster_id
            && status.placement_version < newest.placement_version;
        if !status.cluster_id.is_empty() && !lags {
            newest.clone_from(status);
        }
        addresses.clear();
        for address in status.nodes.iter().chain(&newest.nodes).flat_map(|node| &node.addresses) {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        listed_seeds.extend(self.seeds.iter().filter(|seed| addresses.contains(seed)).cloned());
        Ok(())
    }

    /// Whether the cluster has stopped listing the node since the connection was made.
    pub fn has_removed(&self, connection: &Connection) -> bool {
        connection.was_listed && !lock(&self.discovered).lists(&connection.address)
    }

    pub fn has_discovered(&self) -> bool {
        !lock(&self.discovered).addresses.is_empty()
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
        let mut connection = Connection { address: address.into(), was_listed: false, service };
        let status =
            connection.admin().status(StatusRequest {}).await.map_err(|status| {
                match (status.details().is_empty() && self.tls.is_none(), status.into()) {
                    (true, Failure::Interrupted(cause)) => Failure::Interrupted(format!(
                        "{cause} (is this a gateway, or a node that uses TLS?)"
                    )),
                    (_, Failure::Final(_))
                        if lock(&self.discovered).is_retired(&connection.address) =>
                    {
                        Failure::Interrupted(FOREIGN.into())
                    }
                    (_, failure) => failure,
                }
            })?;
        self.learn(&connection.address, status.get_ref())?;
        connection.was_listed = lock(&self.discovered).lists(&connection.address);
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
    was_listed: bool,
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
    use std::collections::BTreeSet;

    use super::*;
    use crate::proto::NodeStatus;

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
    fn only_the_newest_status_takes_an_address_away() {
        let nodes = Nodes::new("seed:1", "", None).unwrap();
        for (cluster_id, placement_version, listed, expected) in [
            ("ours", 1, "a:1", vec!["a:1", "seed:1"]),
            ("ours", 5, "b:1", vec!["b:1", "seed:1"]),
            ("ours", 1, "a:1", vec!["a:1", "b:1", "seed:1"]),
            ("", 0, "unformed:1", vec!["b:1", "seed:1", "unformed:1"]),
            ("ours", 5, "b:1", vec!["b:1", "seed:1"]),
            ("restored", 0, "c:1", vec!["c:1", "seed:1"]),
        ] {
            nodes.learn("seed:1", &status(cluster_id, placement_version, listed)).unwrap();
            assert_eq!(tried(&nodes, false), expected);
        }
    }

    #[test]
    fn a_retired_seed_is_tried_only_in_a_long_search() {
        let nodes = Nodes::new("a:1", "", None).unwrap();
        nodes.learn("a:1", &status("ours", 1, "a:1")).unwrap();
        nodes.learn("b:1", &status("ours", 2, "b:1")).unwrap();
        assert_eq!(tried(&nodes, false), ["b:1"]);
        assert_eq!(tried(&nodes, true), ["a:1", "b:1"]);
    }

    #[test]
    fn only_a_live_seed_leads_to_another_cluster() {
        let nodes = Nodes::new("retired:1,balancer:1", "", None).unwrap();
        nodes.learn("retired:1", &status("ours", 1, "retired:1")).unwrap();
        nodes.learn("listed:1", &status("ours", 2, "listed:1")).unwrap();
        for sender in ["retired:1", "listed:1"] {
            assert!(nodes.learn(sender, &status("theirs", 3, "theirs:1")).is_err());
            nodes.learn(sender, &status("ours", 2, "listed:1")).unwrap();
        }
        assert_eq!(tried(&nodes, false), ["balancer:1", "listed:1"]);
        nodes.learn("balancer:1", &status("theirs", 1, "theirs:1")).unwrap();
        assert_eq!(tried(&nodes, false), ["balancer:1", "theirs:1"]);
    }

    #[tokio::test]
    async fn a_node_counts_as_removed_only_if_it_was_listed() {
        let nodes = Nodes::new("a:1", "", None).unwrap();
        let connection = |was_listed| {
            let channel = nodes.endpoint("a:1").unwrap().connect_lazy();
            let service = InterceptedService::new(channel, nodes.token.clone());
            Connection { address: "a:1".into(), was_listed, service }
        };
        for (version, listed, is_removed) in [(1, "a:1", false), (2, "b:1", true)] {
            nodes.learn(listed, &status("ours", version, listed)).unwrap();
            assert_eq!(nodes.has_removed(&connection(true)), is_removed);
            assert!(!nodes.has_removed(&connection(false)));
        }
    }

    fn status(cluster_id: &str, placement_version: u64, address: &str) -> StatusResponse {
        let (cluster_id, addresses) = (cluster_id.into(), vec![address.into()]);
        let nodes = vec![NodeStatus { addresses, ..Default::default() }];
        StatusResponse { cluster_id, placement_version, nodes, ..Default::default() }
    }

    fn tried(nodes: &Nodes, is_long_search: bool) -> Vec<String> {
        BTreeSet::from_iter((0..8).map(|n| nodes.nth(n, is_long_search))).into_iter().collect()
    }

    #[test]
    fn a_malformed_token_is_refused_without_being_shown() {
        let error = Token::new("secret\nline").err().unwrap();
        assert!(!error.to_string().contains("secret"));
    }
}
