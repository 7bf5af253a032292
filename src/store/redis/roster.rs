//! What replicas tell each other through Redis: how many they are, a secret to sign with, and what to erase.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arc_swap::ArcSwapOption;
use fred::error::Error;
use metrics::Gauge;
use parking_lot::Mutex;

use super::connection::Connection;
use super::erasures::Erasures;
use crate::telemetry::{Metrics, catalog};

/// Each further shard of a Cluster has a roster too, under this name and a number.
pub const MAIN_KEY: &str = "ew1:replicas";
/// After an outage the first replica back is alone for a moment, so a fall takes this many reports.
const REPORTS_BEFORE_A_FALL: usize = 6;

/// One hash holds the time of each replica's last report and of each erasure, and two values that the
/// first replica supplies: the secret, and an origin that changes only if the hash is lost.
const REPORT: &str = r"
local now, replicas, erasures = tonumber(redis.call('TIME')[1]), 0, {}
for i = 3, #ARGV do redis.call('HSET', KEYS[1], ARGV[i], now) end
redis.call('HSETNX', KEYS[1], 'secret', ARGV[1])
redis.call('HSETNX', KEYS[1], 'origin', ARGV[2])
redis.call('EXPIRE', KEYS[1], 3600)
local fields = redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  local name = fields[i]
  if name ~= 'secret' and name ~= 'origin' then
    local is_erasure = name:sub(1, 6) == 'erase:'
    if now - fields[i + 1] > (is_erasure and 30 or 5) then redis.call('HDEL', KEYS[1], name)
    elseif is_erasure then erasures[#erasures + 1] = name
    else replicas = replicas + 1 end
  end
end
return { replicas, redis.call('HGET', KEYS[1], 'secret'), redis.call('HGET', KEYS[1], 'origin'), erasures }
";

pub struct Roster {
    pub erasures: Erasures,
    name: String,
    replicas: AtomicU32,
    losses: AtomicU32,
    secret: ArcSwapOption<String>,
    seen: Mutex<HashMap<String, Seen>>,
    gauge: Gauge,
}

/// What was last read under one key.
struct Seen {
    origin: String,
    replicas: [u32; REPORTS_BEFORE_A_FALL],
}

fn random_hex() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Roster {
    pub fn new(expected_replicas: u32, metrics: &Metrics) -> Self {
        let gauge = metrics.gauge(&catalog::REPLICAS, &[]);
        gauge.set(expected_replicas);
        let (replicas, losses) = (AtomicU32::new(expected_replicas), AtomicU32::new(0));
        Self {
            erasures: Erasures::default(),
            name: random_hex(),
            replicas,
            losses,
            secret: ArcSwapOption::empty(),
            seen: Mutex::default(),
            gauge,
        }
    }

    pub fn replicas(&self) -> u32 {
        self.replicas.load(Ordering::Relaxed)
    }

    pub fn losses(&self) -> u32 {
        self.losses.load(Ordering::Acquire)
    }

    pub fn secret(&self) -> Option<Arc<String>> {
        self.secret.load_full()
    }

    /// This is a write, so it also tells whether Redis can count. The roster is under the first key.
    pub async fn report(&self, connection: &Connection, keys: &[&str]) -> Result<(), Error> {
        let key = keys.first().copied().unwrap_or_default();
        // Offering the secret in use keeps it over a restart of Redis.
        let offer = self.secret().map_or_else(random_hex, |secret| secret.to_string());
        let postings = if key == MAIN_KEY { self.erasures.take_postings() } else { Vec::new() };
        let mut arguments = vec![offer, random_hex(), self.name.clone()];
        arguments.extend(postings.iter().flat_map(|posting| posting.fields.iter().cloned()));
        let reply = connection.run(REPORT, keys, arguments).await?;
        let (replicas, secret, origin, erasures): (u32, String, String, Vec<String>) = reply.convert()?;
        if key == MAIN_KEY {
            self.secret.store(Some(Arc::new(secret)));
            self.erasures.receive(erasures);
            postings.into_iter().for_each(|posting| _ = posting.delivered.send(()));
        }
        let mut seen = self.seen.lock();
        let first = || Seen { origin: origin.clone(), replicas: [self.replicas(); REPORTS_BEFORE_A_FALL] };
        let seen = seen.entry(key.into()).or_insert_with(first);
        if seen.origin != origin {
            tracing::warn!("Redis has lost its data: rates start afresh, and login counts are written back");
            seen.origin = origin;
            self.losses.fetch_add(1, Ordering::Release);
        }
        seen.replicas.rotate_right(1);
        seen.replicas[0] = replicas;
        let replicas = seen.replicas.into_iter().fold(1, u32::max);
        self.replicas.store(replicas, Ordering::Relaxed);
        self.gauge.set(replicas);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_roster_is_under_the_prefix_of_all_keys() {
        assert!(super::MAIN_KEY.starts_with(crate::store::KEY_PREFIX));
    }
}
