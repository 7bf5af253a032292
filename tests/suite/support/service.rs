//! Replicas of edgeward in this process, started as `serve` starts them.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;

use edgeward::app::{App, Settings};
use edgeward::clock::{Clock, ManualClock};
use edgeward::reload::PolicySource;
use edgeward::store::RedisSettings;

use super::grpc::Client;
use super::metrics::Scrape;
use super::redis::Redis;
use super::{Millis, PATIENCE};

/// Where the clock starts: 2100-01-01 00:00 UTC, when every window up to a day begins too.
pub const START: Millis = 4_102_444_800_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreKind {
    Memory,
    Redis,
}

/// Changes the settings of the replica with that index.
type Adjust = Box<dyn Fn(usize, &mut Settings)>;

pub struct Builder {
    policy: Box<dyn Fn() -> PolicySource>,
    store: StoreKind,
    replicas: usize,
    adjustments: Vec<Adjust>,
}

impl Builder {
    pub fn store(self, store: StoreKind) -> Self {
        Self { store, ..self }
    }

    /// That many replicas on one Redis.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, store: StoreKind::Redis, ..self }
    }

    /// On a Redis that the test has started itself.
    pub fn redis_at(self, url: &str) -> Self {
        let url = url.to_owned();
        self.adjust(move |_, settings| {
            let clock = Some(settings.clock.clone());
            settings.store.redis = Some(RedisSettings { timeout: PATIENCE, clock, ..RedisSettings::new(&url) });
        })
    }

    pub fn adjust(mut self, adjust: impl Fn(usize, &mut Settings) + 'static) -> Self {
        self.adjustments.push(Box::new(adjust));
        self
    }

    /// The system's clock, and Redis's own.
    pub fn real_clock(self) -> Self {
        self.adjust(|_, settings| {
            settings.clock = Clock::system();
            settings.store.redis.iter_mut().for_each(|redis| redis.clock = None);
        })
    }

    pub async fn start(self) -> Service {
        let clock = ManualClock::at(START);
        let redis = if self.store == StoreKind::Redis { Some(Redis::start().await) } else { None };
        let mut service = Service { replicas: Vec::new(), clock, redis, builder: self };
        for _ in 0..service.builder.replicas {
            service.add_replica().await;
        }
        service
    }
}

/// Calls made on it go to its first replica.
pub struct Service {
    pub replicas: Vec<Replica>,
    /// Stands still until it is told to move, for the replicas and for Redis's counters.
    pub clock: ManualClock,
    redis: Option<Redis>,
    builder: Builder,
}

impl Service {
    pub async fn start(store: StoreKind, policy: &str) -> Self {
        Self::with_policy(policy).store(store).start().await
    }

    pub fn with_policy(text: &str) -> Builder {
        let text = text.to_owned();
        Self::builder(move || PolicySource::Text(text.clone()))
    }

    pub fn with_policy_at(path: &Path) -> Builder {
        let path = path.to_owned();
        Self::builder(move || PolicySource::Path(path.clone()))
    }

    pub async fn add_replica(&mut self) {
        let mut settings = Settings::on_loopback((self.builder.policy)());
        settings.clock = self.clock.clock();
        settings.store.redis = self.redis.as_ref().map(|redis| {
            let mut shared = RedisSettings::new(redis.url());
            (shared.timeout, shared.clock) = (PATIENCE, Some(self.clock.clock()));
            shared
        });
        self.builder.adjustments.iter().for_each(|adjust| adjust(self.replicas.len(), &mut settings));
        let app = App::start(settings).await.unwrap();
        self.replicas.push(Replica { client: Client::new(app.grpc_address()), app });
    }

    pub fn redis(&mut self) -> &mut Redis {
        self.redis.as_mut().expect("this service counts in memory")
    }

    /// The replicas in turn.
    pub fn replica(&self, turn: usize) -> &Replica {
        &self.replicas[turn % self.replicas.len()]
    }

    pub fn grpc_addresses(&self) -> Vec<SocketAddr> {
        self.replicas.iter().map(|replica| replica.app.grpc_address()).collect()
    }

    /// Summed over the replicas, and over the series that have these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let mut sum = 0;
        for replica in &self.replicas {
            sum += replica.scrape().await.sum(name, labels);
        }
        sum
    }

    fn builder(policy: impl Fn() -> PolicySource + 'static) -> Builder {
        Builder { policy: Box::new(policy), store: StoreKind::Memory, replicas: 1, adjustments: Vec::new() }
    }
}

impl Deref for Service {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replicas[0]
    }
}

pub struct Replica {
    pub app: App,
    client: Client,
}

impl Replica {
    pub async fn scrape(&self) -> Scrape {
        Scrape::of(self.app.http_address()).await
    }

    pub async fn stop(self) {
        drop(self.client);
        self.app.stop().await;
    }
}

impl Deref for Replica {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
