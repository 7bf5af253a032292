//! Requests a second through Envoy, with and without the rate limit filter.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use http::Request;
use serde_json::{Value, json};

use crate::driver::{Client, IN_FLIGHT, Until, closed_loop};
use crate::process::{DRIVER_CORE, Process, free_address, pinned};
use crate::server::{Product, Server};
use crate::work::{KEYS, Work};
use crate::{Options, median, print_head};

const TYPES: &str = "type.googleapis.com/envoy.extensions";

fn socket(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": "127.0.0.1", "port_value": address.port()}})
}

fn listener(address: SocketAddr, route: Value, mut filters: Vec<Value>) -> Value {
    filters
        .push(json!({"name": "router", "typed_config": {"@type": format!("{TYPES}.filters.http.router.v3.Router")}}));
    let manager = json!({
        "@type": format!("{TYPES}.filters.network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "bench",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        "http_filters": filters,
    });
    json!({"address": socket(address), "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]})
}

fn cluster(name: &str, address: SocketAddr) -> Value {
    let endpoints = json!([{"lb_endpoints": [{"endpoint": {"address": socket(address)}}]}]);
    json!({"name": name, "http2_protocol_options": {}, "load_assignment": {"cluster_name": name, "endpoints": endpoints}})
}

/// Envoy never limits a direct response, so the application is a second listener of the same Envoy.
fn configuration(entrance: SocketAddr, application: SocketAddr, limiter: Option<SocketAddr>) -> Value {
    let filter = json!({"name": "limit", "typed_config": {
        "@type": format!("{TYPES}.filters.http.ratelimit.v3.RateLimit"),
        "domain": "edge",
        "timeout": "10s",
        "failure_mode_deny": true,
        "rate_limit_service": {"grpc_service": {"envoy_grpc": {"cluster_name": "limiter"}}},
    }});
    let by_user = json!([{"actions": [{"request_headers": {"header_name": "x-user", "descriptor_key": "user"}}]}]);
    let forward = json!({"match": {"prefix": "/"}, "route": {"cluster": "application", "rate_limits": by_user}});
    let answer = json!({"match": {"prefix": "/"}, "direct_response": {"status": 200}});
    let clusters = [Some(cluster("application", application)), limiter.map(|address| cluster("limiter", address))];
    json!({"static_resources": {
        "listeners": [listener(entrance, forward, limiter.map(|_| filter).into_iter().collect()), listener(application, answer, vec![])],
        "clusters": clusters.into_iter().flatten().collect::<Vec<_>>(),
    }})
}

/// An Envoy, its limiter if it has one, and a client of it.
struct Site {
    name: String,
    limiter: Option<Server>,
    envoy: Process,
    client: Client,
}

impl Site {
    async fn start(case: Option<(Product, bool)>) -> Result<Self> {
        let (mut name, mut limiter) = ("none".into(), None);
        if let Some((product, on_redis)) = case {
            name = format!("{}{}", product.name(), if on_redis { " on Redis" } else { "" });
            limiter = Some(Server::start(&product, &Work::one_limit(on_redis)).await?);
        }
        let entrance = free_address()?;
        let configuration = configuration(entrance, free_address()?, limiter.as_ref().map(|server| server.address));
        let mut command = pinned(DRIVER_CORE, std::env::var("ENVOY_BIN").unwrap_or("envoy".into()));
        command.args(["--concurrency", "1", "--disable-hot-restart", "--config-yaml", &configuration.to_string()]);
        let envoy = Process::listening(&mut command, entrance).await?;
        Ok(Self { name, limiter, envoy, client: Client::connect(entrance).await? })
    }

    async fn load(&self, until: Until) -> Result<f64> {
        let get = async |turn: usize| {
            let request = Request::get("http://bench/").header("x-user", turn % KEYS).body(())?;
            self.client.send(request, None).await.map(drop)
        };
        Ok(closed_loop(IN_FLIGHT, until, get).await? as f64)
    }

    /// Microseconds so far, of Envoy and of the limiter with its Redis.
    fn cpu_times(&self) -> Result<[f64; 2]> {
        let [service, redis] = self.limiter.as_ref().map_or(Ok(Default::default()), Server::cpu_times)?;
        Ok([self.envoy.cpu_time()?, service + redis].map(|time| time.as_secs_f64() * 1e6))
    }
}

pub async fn run(options: &Options) -> Result<()> {
    let cases =
        [None, Some((Product::Floor(None), false)), Some((Product::Edgeward, false)), Some((Product::Edgeward, true))];
    let mut sites = Vec::new();
    for case in cases {
        let site = Site::start(case).await?;
        site.load(Until::Calls(1_000)).await?;
        sites.push((site, Vec::new()));
    }
    let (turns, time) = options.turns();
    for _ in 0..turns {
        for (site, samples) in &mut sites {
            let (before, started) = (site.cpu_times()?, Instant::now());
            let requests = site.load(Until::Time(time)).await?;
            let (rate, after) = (requests / started.elapsed().as_secs_f64(), site.cpu_times()?);
            samples.push([requests, rate, (after[0] - before[0]) / requests, (after[1] - before[1]) / requests]);
        }
    }
    print_head(
        "Through Envoy",
        &["Limiter", "Requests a second", "Envoy's CPU, us", "The limiter's and Redis's CPU, us"],
    );
    for (site, samples) in sites {
        let column = |index: usize| samples.iter().map(move |sample| sample[index]);
        if let Some(server) = site.limiter.filter(|server| server.product == Product::Edgeward) {
            let calls = server.metric("edgeward_calls_total{api=\"ratelimit\",result=\"admitted\"} ").await?;
            ensure!(calls as f64 >= column(0).sum(), "Envoy did not ask for every request");
        }
        let [rate, envoy, limiter] = [1, 2, 3].map(|index| median(column(index).collect()));
        println!("| {} | {rate:.0} | {envoy:.0} | {limiter:.1} |", site.name);
    }
    Ok(())
}
