//! Starts one product for one piece of work, with a Redis of its own where the work wants one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::driver::Client;
use crate::floor::Errand;
use crate::process::{DRIVER_CORE, Process, SERVER_CORE, free_address, number_after, pinned};
use crate::work::{TIGHT_LIMIT, Work, descriptor_rules, limitador_limits, tight_request};

#[derive(Clone, PartialEq)]
pub enum Product {
    Floor(Option<Errand>),
    Edgeward,
    Limitador(PathBuf),
    Reference(PathBuf),
}

impl Product {
    pub fn is_floor(&self) -> bool {
        matches!(self, Self::Floor(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Floor(_) => "floor",
            Self::Edgeward => "edgeward",
            Self::Limitador(_) => "Limitador",
            Self::Reference(_) => "envoyproxy/ratelimit",
        }
    }
}

pub struct Server {
    pub product: Product,
    pub address: SocketAddr,
    pub process: Process,
    pub redis: Option<(Process, SocketAddr)>,
    pub policy_file: PathBuf,
    http: SocketAddr,
    _folder: TempDir,
}

impl Server {
    pub async fn start(product: &Product, work: &Work) -> Result<Self> {
        let (folder, address, http) = (TempDir::new()?, free_address()?, free_address()?);
        let mut redis = None;
        if work.on_redis && !product.is_floor() {
            let (address, mut command) = (free_address()?, pinned(DRIVER_CORE, "redis-server"));
            command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
            redis = Some((Process::listening(&mut command, address).await?, address));
        }
        let redis_address = redis.as_ref().map(|(_, address)| address.to_string());
        let redis_url = redis_address.as_ref().map(|address| format!("redis://{address}"));
        let policy_file = folder.path().join("rules/config/policy.yaml");
        std::fs::create_dir_all(folder.path().join("rules/config"))?;
        let [port, http_port, spare_port] = [address, http, free_address()?].map(|address| address.port().to_string());

        let program = match product {
            Product::Floor(_) => std::env::current_exe()?,
            Product::Edgeward => env!("CARGO_BIN_EXE_edgeward").into(),
            Product::Limitador(path) | Product::Reference(path) => path.clone(),
        };
        let mut command = pinned(SERVER_CORE, program);
        match product {
            Product::Floor(errand) => {
                command.args(["--serve-floor", &address.to_string()]);
                command.args(errand.iter().map(|errand| format!("--errand={}", serde_json::json!(errand))));
            }
            Product::Edgeward => {
                std::fs::write(&policy_file, &work.policy)?;
                command.args(["serve", "--max-keys", "4000000", "--redis-timeout", "5s", "--policy"]).arg(&policy_file);
                command.args(["--listen", &address.to_string(), "--http", &http.to_string()]);
                command.envs(redis_url.map(|url| ("EDGEWARD_REDIS", url)));
                command.envs(work.is_watched.then_some(("EDGEWARD_ADMIN_TOKEN", "only-for-the-benchmark")));
            }
            Product::Limitador(_) => {
                std::fs::write(&policy_file, limitador_limits(work.limits))?;
                command.args(["-b", "127.0.0.1", "-p", &port, "-B", "127.0.0.1", "-P", &http_port]).arg(&policy_file);
                match redis_url {
                    Some(url) => command.args(["redis", &url]),
                    None => command.args(["memory", "--cache", "4000000"]),
                };
            }
            Product::Reference(_) => {
                std::fs::write(&policy_file, descriptor_rules(false, 0))?;
                command.envs(["HOST", "GRPC_HOST", "DEBUG_HOST"].map(|name| (name, "127.0.0.1")));
                command.envs([("GRPC_PORT", port), ("PORT", http_port), ("DEBUG_PORT", spare_port)]);
                command.envs([("USE_STATSD", "false"), ("REDIS_SOCKET_TYPE", "tcp"), ("RUNTIME_WATCH_ROOT", "false")]);
                command.env("RUNTIME_ROOT", folder.path()).env("RUNTIME_SUBDIRECTORY", "rules");
                command.envs(redis_address.map(|address| ("REDIS_URL", address)));
            }
        }
        let process = Process::listening(&mut command, address).await?;
        let server = Self { product: product.clone(), address, process, redis, policy_file, http, _folder: folder };
        server.prove_that_it_limits(work).await?;
        Ok(server)
    }

    /// A server that admitted everything would be quick too.
    async fn prove_that_it_limits(&self, work: &Work) -> Result<()> {
        if !self.product.is_floor() {
            // Some peers listen before they have read their rules.
            tokio::time::sleep(Duration::from_millis(300)).await;
            let (client, mut admitted) = (Client::connect(self.address).await?, 0);
            for _ in 0..2 * TIGHT_LIMIT {
                admitted += u32::from(client.is_admitted(tight_request(work.limits)).await?);
            }
            ensure!(
                admitted == TIGHT_LIMIT,
                "{} admitted {admitted} under a limit of {TIGHT_LIMIT}",
                self.product.name()
            );
        }
        Ok(())
    }

    /// Of the service and of its Redis.
    pub fn cpu_times(&self) -> Result<[Duration; 2]> {
        Ok([self.process.cpu_time()?, self.redis.as_ref().map_or(Ok(Duration::ZERO), |(redis, _)| redis.cpu_time())?])
    }

    pub async fn metric(&self, name: &str) -> Result<u64> {
        number_after(&exchange(self.http, "GET /metrics HTTP/1.0\r\n\r\n").await?, name)
    }

    /// Fails if edgeward answered from memory what it should have asked Redis.
    pub async fn ensure_exact(&self) -> Result<()> {
        if self.product == Product::Edgeward && self.redis.is_some() {
            ensure!(self.metric("edgeward_store_fallbacks_total ").await? == 0, "edgeward fell back to memory");
        }
        Ok(())
    }
}

/// Sends text and reads until the server hangs up.
pub async fn exchange(address: SocketAddr, request: &str) -> Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(request.as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    Ok(reply)
}
