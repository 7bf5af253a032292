//! The Redis store. Nothing outside this folder knows fred.

mod connection;
mod lane;
mod roster;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use fred::error::ErrorKind;
use fred::prelude::Config;
use smallvec::SmallVec;
use tokio::time::Instant;

use self::lane::{Lane, Pending};
use self::roster::Roster;
use super::Step;
use crate::clock::Clock;
use crate::telemetry::Metrics;

#[derive(Clone)]
pub struct RedisSettings {
    /// May hold a password, so it is never shown.
    pub url: String,
    /// How long Redis may take over a command before it counts as down.
    pub timeout: Duration,
    /// Stands in for Redis's own clock, for tests.
    pub clock: Option<Clock>,
}

impl RedisSettings {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(250);

    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), timeout: Self::DEFAULT_TIMEOUT, clock: None }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    #[error("the Redis URL is not understood: write it as redis://[user:password@]host[:port][/database]")]
    Url,
    #[error("Redis refused the credentials ({0}): check the user and password")]
    Credentials(String),
}

pub struct RedisStore {
    lane: Lane,
    per_second: Option<Lane>,
    roster: Arc<Roster>,
}

impl RedisStore {
    pub async fn open(
        settings: RedisSettings,
        per_second: Option<RedisSettings>,
        metrics: &Metrics,
    ) -> Result<Self, RedisError> {
        let roster = Arc::new(Roster::new(metrics));
        let lane = open_lane(settings, roster.clone(), metrics).await?;
        let per_second = match per_second {
            Some(settings) => Some(open_lane(settings, Arc::new(Roster::new(metrics)), metrics).await?),
            None => None,
        };
        Ok(Self { lane, per_second, roster })
    }

    /// Splits the steps at `indices` into groups that one script call can serve.
    pub fn group_by_slot(&self, steps: &[Step], indices: SmallVec<[usize; 4]>) -> SmallVec<[SmallVec<[usize; 4]>; 1]> {
        let (main, other) =
            indices.into_iter().partition(|&index| std::ptr::eq(self.lane_for(&steps[index]), &self.lane));
        [main, other].into_iter().filter(|group: &SmallVec<_>| !group.is_empty()).collect()
    }

    /// Sends one of those groups as a transaction.
    pub fn send(&self, steps: Vec<Step>, deadline: Instant) -> Pending {
        steps.first().map_or(&self.lane, |step| self.lane_for(step)).send(steps, deadline)
    }

    fn lane_for(&self, step: &Step) -> &Lane {
        let is_per_second = step.foreign.as_ref().is_some_and(|foreign| foreign.is_per_second);
        self.per_second.as_ref().filter(|_| is_per_second).unwrap_or(&self.lane)
    }

    pub fn is_up(&self) -> bool {
        self.lane.is_up() && self.per_second.as_ref().is_none_or(Lane::is_up)
    }

    pub fn replicas(&self) -> u32 {
        self.roster.replicas()
    }

    pub fn common_secret(&self) -> Option<Arc<String>> {
        self.roster.secret()
    }
}

async fn open_lane(settings: RedisSettings, roster: Arc<Roster>, metrics: &Metrics) -> Result<Lane, RedisError> {
    let config = Config::from_url(&settings.url).map_err(|_| RedisError::Url)?;
    match Lane::open(config, settings, roster, metrics).await {
        (_, Some(error)) if *error.kind() == ErrorKind::Auth => Err(RedisError::Credentials(error.details().into())),
        (lane, _) => Ok(lane),
    }
}
