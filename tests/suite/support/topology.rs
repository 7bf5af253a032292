//! Sentinels and Clusters of the test's own.

use std::fs;

use super::eventually;
use super::process::Port;
use super::redis::{Flavour, Launch, Redis};

pub const PRIMARY_NAME: &str = "main";

pub async fn replicate(replica: &Redis, primary: &Redis) {
    assert_eq!(replica.command(&["REPLICAOF", "127.0.0.1", &primary.port()]), "OK");
    wait_until_in_step(replica).await;
}

async fn wait_until_in_step(replica: &Redis) {
    eventually("the replica is in step", async || replica.info("master_link_status") == "up").await;
}

/// `settings` are further lines of its configuration.
pub async fn sentinel(launch: Launch, primary: &Redis, quorum: usize, settings: &str) -> Redis {
    let monitor = format!("sentinel monitor {PRIMARY_NAME} 127.0.0.1 {} {quorum}", primary.port());
    fs::write(launch.folder.path().join("sentinel.conf"), format!("{monitor}\n{settings}\n")).unwrap();
    Launch { arguments: [vec!["sentinel.conf".into(), "--sentinel".into()], launch.arguments].concat(), ..launch }
        .start()
        .await
}

/// The addresses of these servers, as a URL lists them.
pub fn hosts(servers: &[Redis]) -> String {
    servers.iter().map(|server| server.address().to_string()).collect::<Vec<_>>().join(",")
}

pub struct Cluster {
    /// The three primaries come first.
    pub nodes: Vec<Redis>,
    buses: Vec<Port>,
}

impl Cluster {
    pub async fn start(flavour: Flavour) -> Self {
        Self::start_with(flavour, |launch| launch).await
    }

    pub async fn start_with(flavour: Flavour, adjust: impl Fn(Launch) -> Launch) -> Self {
        let mut cluster = Self { nodes: Vec::new(), buses: Vec::new() };
        for (first, last) in [("0", "5460"), ("5461", "10922"), ("10923", "16383")] {
            let node = cluster.launch(flavour, &adjust).await;
            let slots: Vec<_> =
                (first.parse::<u16>().unwrap()..=last.parse().unwrap()).map(|n| n.to_string()).collect();
            let words: Vec<_> = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str)).collect();
            assert_eq!(node.command(&words), "OK");
            assert_eq!(node.command(&["CLUSTER", "SET-CONFIG-EPOCH", last]), "OK");
            cluster.join(node);
        }
        cluster.wait_until_agreed().await;
        cluster
    }

    /// Adds a node without slots, and tells its index.
    pub async fn add_node(&mut self) -> usize {
        let node = self.launch(Flavour::System, |launch| launch).await;
        self.join(node);
        self.wait_until_agreed().await;
        self.nodes.len() - 1
    }

    pub async fn add_replica_of(&mut self, primary: usize) -> usize {
        let replica = self.add_node().await;
        let id = self.id(replica);
        assert_eq!(self.nodes[replica].command(&["CLUSTER", "REPLICATE", &self.id(primary)]), "OK");
        wait_until_in_step(&self.nodes[replica]).await;
        let knows = |node: &Redis| {
            node.command(&["CLUSTER", "NODES"]).lines().any(|line| line.starts_with(&id) && line.contains("slave"))
        };
        eventually("all know of the replica", async || self.nodes.iter().all(knows)).await;
        replica
    }

    pub fn url(&self) -> String {
        format!("redis-cluster://{}", hosts(&self.nodes))
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].command(&["CLUSTER", "MYID"])
    }

    async fn launch(&mut self, flavour: Flavour, adjust: impl Fn(Launch) -> Launch) -> Redis {
        // Before Redis 7 the bus is always 10,000 ports up.
        let pair = |port: Port| Some((Port::reserve_number(port.number().checked_add(10_000)?)?, port));
        let (bus, port) = std::iter::repeat_with(Port::reserve).find_map(pair).unwrap();
        self.buses.push(bus);
        // No node is taken for dead until a test shortens the timeout.
        let settings = "--cluster-enabled yes --cluster-require-full-coverage no --cluster-replica-validity-factor 0";
        adjust(Launch { port, ..Launch::new(flavour) }.with(settings).with("--cluster-node-timeout 120000"))
            .start()
            .await
    }

    fn join(&mut self, node: Redis) {
        for other in &self.nodes {
            assert_eq!(node.command(&["CLUSTER", "MEET", "127.0.0.1", &other.port()]), "OK");
        }
        self.nodes.push(node);
    }

    async fn wait_until_agreed(&self) {
        let agrees = |node: &Redis| {
            let (state, nodes) = (node.command(&["CLUSTER", "INFO"]), node.command(&["CLUSTER", "NODES"]));
            let is_whole = state.contains("cluster_state:ok") && state.contains("cluster_slots_ok:16384");
            is_whole && nodes.lines().count() == self.nodes.len() && !nodes.contains("handshake")
        };
        eventually("the Cluster has formed", async || self.nodes.iter().all(agrees)).await;
    }
}
