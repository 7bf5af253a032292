//! Where counts live. One call, [`Store::execute`], serves every layer.

mod fallback;
mod key;
mod l1;
mod ledger;
mod memory;
mod operator;
mod redis;
mod shared;
mod state;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::key::{KEY_PREFIX, Key, KeyMaker, KeyParts};
pub use self::operator::Inspected;
pub use self::redis::{RedisCredentials, RedisError, RedisSettings, RedisTls};
use self::shared::SharedStore;
pub use self::state::{StateError, StateFile, StateSettings};
pub use self::transaction::{ForeignKey, Group, Outcomes, Placement, Step};
// The two halves without the L1, for the test that holds them equal.
#[doc(hidden)]
pub use self::{memory::MemoryStore, redis::RedisStore};
use crate::clock::Clock;
use crate::telemetry::Metrics;

pub const DEFAULT_MAX_KEYS: usize = 1_000_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct StoreSettings {
    pub max_keys: usize,
    pub redis: Option<RedisSettings>,
    /// For the reference's per-second limits.
    pub per_second_redis: Option<RedisSettings>,
    /// Opened beside the store, with [`StateFile::open`].
    pub state: Option<StateSettings>,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self { max_keys: DEFAULT_MAX_KEYS, redis: None, per_second_redis: None, state: None }
    }
}

pub struct Executed {
    /// One for each step, in order.
    pub outcomes: Outcomes,
    /// Redis did not answer for some step.
    pub degraded: bool,
}

pub struct Store {
    memory: Arc<MemoryStore>,
    shared: Option<SharedStore>,
}

impl Store {
    /// Returns once the first try to reach Redis has ended. Only a fault of configuration is an error.
    pub async fn open(settings: StoreSettings, clock: Clock, metrics: &Metrics) -> Result<Self, RedisError> {
        let memory = Arc::new(MemoryStore::new(settings.max_keys, clock.clone(), metrics));
        let swept = Arc::downgrade(&memory);
        tokio::spawn(async move {
            while swept.upgrade().map(|memory| memory.sweep()).is_some() {
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        });
        let shared = match settings.redis {
            Some(redis) => Some(SharedStore::new(
                RedisStore::open(redis, settings.per_second_redis, metrics).await?,
                clock,
                metrics,
            )),
            None => None,
        };
        let store = Self { memory, shared };
        store.on_erasure(store.local_eraser());
        Ok(store)
    }

    pub fn has_redis(&self) -> bool {
        self.shared.is_some()
    }

    /// Whether every Redis in use is answering.
    pub fn is_redis_up(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.redis.is_up())
    }

    /// Those last seen on the same Redis, this one included.
    pub fn replicas(&self) -> u32 {
        self.shared.as_ref().map_or(1, |shared| shared.redis.replicas())
    }

    /// Frees some expired keys, as happens anyway once a second.
    pub fn sweep(&self) {
        self.memory.sweep();
    }

    pub fn keys_in_memory(&self) -> usize {
        self.memory.key_count()
    }

    /// A secret that all replicas on this Redis hold, once it has been reached.
    pub fn common_secret(&self) -> Option<Arc<String>> {
        self.shared.as_ref().and_then(|shared| shared.redis.common_secret())
    }

    /// Runs the steps all or nothing, and answers by `deadline` whatever Redis does.
    pub async fn execute(&self, steps: &[Step], deadline: Instant) -> Executed {
        match &self.shared {
            Some(shared) if steps.iter().any(|step| !step.placement.local) => {
                // Boxed, so that a call that stays in memory does not carry this future's size.
                Box::pin(shared.execute(&self.memory, steps, deadline)).await
            }
            _ => Executed { outcomes: self.memory.execute(steps).0, degraded: false },
        }
    }
}
