//! Descriptors that go to the tree, answered as envoyproxy/ratelimit answers them.

mod hits;
mod judge;
mod plan;

use std::sync::Arc;

use moka::sync::Cache;

pub use self::hits::{HitSink, Hits};
use crate::store::{Key, Store};

/// About what one remembered key takes.
const BYTES_PER_KEY: u64 = 200;

/// The reference's switches, with its defaults.
#[derive(Clone)]
pub struct DescriptorSettings {
    pub key_prefix: String,
    /// Admits every call, though its statuses tell the truth.
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub stop_increment_when_over: bool,
    /// For remembering keys that are over, which are then refused without being counted.
    pub local_cache_bytes: u64,
    pub jitter_seconds: u32,
    pub near_limit_ratio: f32,
    /// The names of the headers for the limit, what remains, and the reset.
    pub headers: Option<[String; 3]>,
    pub dynamic_metadata: bool,
    pub calendar_month: bool,
    pub sink: Option<Arc<dyn HitSink>>,
}

impl Default for DescriptorSettings {
    fn default() -> Self {
        Self {
            key_prefix: String::new(),
            shadow_mode: false,
            quota_mode: false,
            stop_increment_when_over: false,
            local_cache_bytes: 0,
            jitter_seconds: 300,
            near_limit_ratio: 0.8,
            headers: None,
            dynamic_metadata: false,
            calendar_month: false,
            sink: None,
        }
    }
}

pub struct Descriptors {
    pub settings: DescriptorSettings,
    /// A key names its window, so an old entry is never found again and needs no expiry.
    known_over: Option<Cache<Key, ()>>,
}

impl Descriptors {
    pub fn new(settings: DescriptorSettings, store: &Store) -> Self {
        let keys = settings.local_cache_bytes.div_ceil(BYTES_PER_KEY);
        let cache = || Cache::builder().max_capacity(keys).eviction_policy(moka::policy::EvictionPolicy::lru()).build();
        let known_over = (keys > 0).then(cache);
        if let Some(known) = known_over.clone() {
            store.on_erasure(move |key| known.invalidate(&key));
        }
        Self { known_over, settings }
    }

    pub fn forget(&self, key: Key) {
        self.known_over.iter().for_each(|known| known.invalidate(&key));
    }
}
