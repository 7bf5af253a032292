//! What replicas tell each other through Redis: how many they are, and a secret to sign with.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arc_swap::ArcSwapOption;
use fred::error::Error;
use metrics::Gauge;

use super::connection::Connection;
use crate::store::KEY_PREFIX;
use crate::telemetry::{Metrics, catalog};

/// One hash holds each replica's last report and the secret, which the first replica supplies.
const REPORT: &str = r"
local now, replicas = tonumber(redis.call('TIME')[1]), 0
redis.call('HSET', KEYS[1], ARGV[1], now)
redis.call('HSETNX', KEYS[1], 'secret', ARGV[2])
redis.call('EXPIRE', KEYS[1], 3600)
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  if fields[i] ~= 'secret' then
    if now - fields[i + 1] > 5 then redis.call('HDEL', KEYS[1], fields[i]) else replicas = replicas + 1 end
  end
end
return { replicas, redis.call('HGET', KEYS[1], 'secret') }
";

pub struct Roster {
    name: String,
    replicas: AtomicU32,
    secret: ArcSwapOption<String>,
    gauge: Gauge,
}

fn random_hex() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Roster {
    pub fn new(metrics: &Metrics) -> Self {
        let gauge = metrics.gauge(&catalog::REPLICAS, &[]);
        Self { name: random_hex(), replicas: AtomicU32::new(1), secret: ArcSwapOption::empty(), gauge }
    }

    pub fn replicas(&self) -> u32 {
        self.replicas.load(Ordering::Relaxed)
    }

    pub fn secret(&self) -> Option<Arc<String>> {
        self.secret.load_full()
    }

    /// This is a write, so it also tells whether Redis can count.
    pub async fn report(&self, connection: &Connection) -> Result<(), Error> {
        // Offering the secret in use keeps it over a restart of Redis.
        let offer = self.secret().map_or_else(random_hex, |secret| secret.to_string());
        let reply = connection.run(REPORT, &format!("{KEY_PREFIX}replicas"), vec![self.name.clone(), offer]).await?;
        let (replicas, secret): (u32, String) = reply.convert()?;
        self.replicas.store(replicas, Ordering::Relaxed);
        self.gauge.set(replicas);
        self.secret.store(Some(Arc::new(secret)));
        Ok(())
    }
}
