//! One of the two services, with Redis servers of its own. Everything listens on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use fred::prelude::{ClientLike, Config, LuaInterface};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tonic::transport::{Channel, Endpoint};

use crate::case::Case;

const PATIENCE: Duration = Duration::from_secs(30);
/// Leaves out edgeward's own keys, such as its list of replicas.
const DUMP: &str = "local all = {}
    for _, key in ipairs(redis.call('KEYS', '*')) do
      if key:find(ARGV[1], 1, true) ~= 1 then all[key] = {redis.call('GET', key), redis.call('TTL', key)} end
    end
    return cjson.encode(all)";

pub type Answer = Result<RateLimitResponse, (tonic::Code, String)>;
/// By server and key: the value, and the seconds that it has left.
pub type Counters = BTreeMap<(usize, String), (String, i64)>;

struct Process(Child);

impl Process {
    /// False if it ends first.
    async fn listens_on(&mut self, port: &Port) -> Result<bool> {
        for _ in 0..PATIENCE.as_millis() / 10 {
            if self.0.try_wait()?.is_some() {
                return Ok(false);
            } else if TcpStream::connect(port.address()).await.is_ok() {
                return Ok(true);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("nothing listens on {}", port.address())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Bound but not listening, which keeps the port for a server that binds it by number.
struct Port(#[expect(dead_code, reason = "held, not read")] TcpSocket, u16);

impl Port {
    fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let number = socket.local_addr()?.port();
        Ok(Self(socket, number))
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.1)
    }
}

struct Redis {
    client: fred::prelude::Client,
    port: Port,
    _process: Process,
}

impl Redis {
    async fn start(folder: &Path) -> Result<Self> {
        let port = Port::reserve()?;
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.1.to_string(), "--save", ""]);
        let mut process = Process(command.current_dir(folder).stdout(Stdio::null()).spawn().context("redis-server")?);
        anyhow::ensure!(process.listens_on(&port).await?, "redis-server did not start");
        let client =
            fred::prelude::Client::new(Config::from_url(&format!("redis://{}", port.address()))?, None, None, None);
        client.init().await?;
        Ok(Self { client, port, _process: process })
    }

    async fn run(&self, script: &str) -> Result<String> {
        Ok(self.client.eval(script, Vec::<String>::new(), edgeward::store::KEY_PREFIX).await?)
    }
}

pub struct Side {
    program: PathBuf,
    arguments: &'static [&'static str],
    service: Option<(Process, RateLimitServiceClient<Channel>)>,
    /// The main one, and the one for limits per second.
    redis: [Redis; 2],
    folder: TempDir,
}

impl Side {
    pub async fn new(program: &Path, arguments: &'static [&'static str]) -> Result<Self> {
        let folder = TempDir::new()?;
        let redis = [Redis::start(folder.path()).await?, Redis::start(folder.path()).await?];
        Ok(Self { program: program.to_owned(), arguments, service: None, redis, folder })
    }

    /// Starts afresh, and tells whether the rules loaded.
    pub async fn start(&mut self, case: &Case) -> Result<bool> {
        self.service = None;
        for redis in &self.redis {
            redis.run("return redis.call('FLUSHALL')").await?;
        }
        let rules = self.folder.path().join("ratelimit/config");
        _ = fs::remove_dir_all(&rules);
        fs::create_dir_all(&rules)?;
        for (number, text) in case.files.iter().enumerate() {
            fs::write(rules.join(format!("{number}.yaml")), text)?;
        }

        let [grpc, http, debug] = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let log = fs::File::create(self.folder.path().join("log"))?;
        let mut command = Command::new(&self.program);
        command.args(self.arguments).env_clear().envs(case.environment.clone()).stdout(log.try_clone()?).stderr(log);
        command.envs(["HOST", "GRPC_HOST", "DEBUG_HOST"].map(|name| (name, "127.0.0.1")));
        command.envs(
            [("GRPC_PORT", &grpc), ("PORT", &http), ("DEBUG_PORT", &debug)]
                .map(|(name, port)| (name, port.1.to_string())),
        );
        command.envs([("USE_STATSD", "false"), ("RUNTIME_SUBDIRECTORY", "ratelimit"), ("RUNTIME_WATCH_ROOT", "false")]);
        // On a busy machine edgeward would otherwise answer from memory.
        command.env("EDGEWARD_REDIS_TIMEOUT", "20s").env("RUNTIME_ROOT", self.folder.path());
        for (prefix, redis) in ["REDIS", "REDIS_PERSECOND"].iter().zip(&self.redis) {
            command.env(format!("{prefix}_SOCKET_TYPE"), "tcp").env(format!("{prefix}_URL"), redis.port.address());
        }
        let mut process = Process(command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?);
        if !process.listens_on(&grpc).await? {
            return Ok(false);
        }
        let channel = Endpoint::from_shared(format!("http://{}", grpc.address()))?.connect().await?;
        self.service = Some((process, RateLimitServiceClient::new(channel)));
        let probe = RateLimitRequest { domain: "probe".into(), descriptors: vec![Default::default()], hits_addend: 0 };
        Ok(self.ask(&probe).await?.is_ok())
    }

    pub async fn ask(&mut self, request: &RateLimitRequest) -> Result<Answer> {
        let (_, client) = self.service.as_mut().context("the service is not running")?;
        let mut request = tonic::Request::new(request.clone());
        request.set_timeout(PATIENCE);
        let answer = client.should_rate_limit(request).await;
        Ok(answer.map(tonic::Response::into_inner).map_err(|status| (status.code(), status.message().to_owned())))
    }

    pub async fn counters(&self) -> Result<Counters> {
        let mut counters = Counters::new();
        for (server, redis) in self.redis.iter().enumerate() {
            let found: BTreeMap<String, (String, i64)> = serde_json::from_str(&redis.run(DUMP).await?)?;
            counters.extend(found.into_iter().map(|(key, counter)| ((server, key), counter)));
        }
        Ok(counters)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}
