//! The Redis store. Nothing outside this folder knows fred.

mod cluster;
mod connection;
mod dialer;
mod erasures;
mod health;
mod lane;
mod room;
mod roster;
mod route;
mod sentinel;
mod settings;
mod tls;
mod url;
mod wire;

use std::sync::Arc;

use fred::types::config::ServerConfig;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use self::cluster::Cluster;
use self::dialer::{Dialer, over_tcp};
use self::erasures::Erasures;
use self::health::Health;
use self::lane::Lane;
pub use self::lane::Pending;
use self::roster::Roster;
use self::route::{Deployment, Route};
pub use self::settings::{RedisCredentials, RedisError, RedisSettings, RedisTls};
use self::url::{RedisUrl, Topology};
use super::Step;
use crate::telemetry::Metrics;

type Indices = SmallVec<[usize; 4]>;

pub struct RedisStore {
    main: Backend,
    per_second: Option<Backend>,
    roster: Arc<Roster>,
    health: Arc<Health>,
}

enum Backend {
    Primary(Lane),
    Cluster(Arc<Cluster>),
}

impl RedisStore {
    pub async fn open(
        settings: RedisSettings,
        per_second: Option<RedisSettings>,
        metrics: &Metrics,
    ) -> Result<Self, RedisError> {
        let health = Health::new(metrics);
        let (main, roster) = Backend::open(settings, health.clone(), metrics).await?;
        let per_second = match per_second {
            Some(settings) => Some(Backend::open(settings, health.clone(), metrics).await?.0),
            None => None,
        };
        Ok(Self { main, per_second, roster, health })
    }

    /// Splits the steps at `indices` into groups that one script call can serve.
    pub fn group_by_slot(&self, steps: &[Step], indices: Indices) -> SmallVec<[Indices; 1]> {
        let go_together = |a: &Step, b: &Step| {
            let backend = self.backend_for(a);
            std::ptr::eq(backend, self.backend_for(b)) && (matches!(backend, Backend::Primary(_)) || a.key == b.key)
        };
        let mut groups = SmallVec::<[Indices; 1]>::new();
        for index in indices {
            match groups.iter_mut().find(|group| go_together(&steps[group[0]], &steps[index])) {
                Some(group) => group.push(index),
                None => groups.push(smallvec![index]),
            }
        }
        groups
    }

    /// Sends one of those groups as a transaction.
    pub fn send(&self, steps: Vec<Step>, deadline: Instant) -> Pending {
        match steps.first().map_or(&self.main, |step| self.backend_for(step)) {
            Backend::Primary(lane) => lane.send(steps, deadline),
            Backend::Cluster(cluster) => cluster.send(steps, deadline),
        }
    }

    pub fn is_up_for(&self, step: &Step) -> bool {
        match self.backend_for(step) {
            Backend::Primary(lane) => lane.is_up(),
            Backend::Cluster(cluster) => cluster.is_up_for(step),
        }
    }

    fn backend_for(&self, step: &Step) -> &Backend {
        let is_per_second = step.foreign.as_ref().is_some_and(|foreign| foreign.is_per_second);
        self.per_second.as_ref().filter(|_| is_per_second).unwrap_or(&self.main)
    }

    pub fn is_up(&self) -> bool {
        self.health.is_sound()
    }

    pub fn replicas(&self) -> u32 {
        self.roster.replicas()
    }

    /// How often Redis, or a shard of it, has been found to have lost its data.
    pub fn losses(&self) -> u32 {
        self.roster.losses()
    }

    pub(super) fn erasures(&self) -> &Erasures {
        &self.roster.erasures
    }

    pub fn common_secret(&self) -> Option<Arc<String>> {
        self.roster.secret()
    }
}

impl Backend {
    async fn open(
        settings: RedisSettings,
        health: Arc<Health>,
        metrics: &Metrics,
    ) -> Result<(Self, Arc<Roster>), RedisError> {
        let url = RedisUrl::parse(&settings.url)?;
        if !url.is_tls && settings.tls != RedisTls::default() {
            return Err(RedisError::Url("there are TLS settings, so its scheme must begin with rediss"));
        }
        let tls = url.is_tls.then(|| settings.tls.clone());
        let RedisCredentials { user, password, password_file } = settings.credentials.clone();
        let credentials =
            RedisCredentials { user: user.or(url.user), password: password.or(url.password), password_file };
        let dialer = Dialer::new(credentials, tls.clone(), url.database)?;
        let roster = Arc::new(Roster::new(settings.replicas, metrics));
        let deployment =
            Arc::new(Deployment { settings, dialer, roster: roster.clone(), health, metrics: metrics.clone() });
        let address = match url.topology {
            Topology::Socket(path) => route::fixed(ServerConfig::Unix { path }),
            Topology::Single(server) => route::fixed(over_tcp(server)),
            Topology::Sentinel { sentinels, name } => {
                let dialer = Dialer::new(deployment.settings.sentinel_credentials.clone(), tls, None)?;
                sentinel::follow(sentinels, name, dialer, &deployment.health).await?
            }
            Topology::Cluster(seeds) => return Ok((Self::Cluster(Cluster::open(deployment, seeds).await?), roster)),
        };
        let mut lane = Lane::start(Route { deployment, address, shard: None });
        RedisError::among(lane.first_try().await)?;
        Ok((Self::Primary(lane), roster))
    }
}
