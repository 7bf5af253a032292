//! Reaching Redis in each of its forms, and each way in which it can refuse to count.

mod connecting;
mod errors;
mod locks;
mod topologies;

use crate::support::*;

/// Each path has a count of its own.
const THREE_AN_HOUR: &str = "domain: edge\nlimits: [{name: cap, key: path, rate: 3/hour}]";

/// Two replicas on the Redis at that URL.
async fn pair_on(url: &str, policy: &str) -> Service {
    let mut service = Service::with_policy(policy).redis_at(url).start().await;
    service.add_replica().await;
    service
}

async fn wait_until_degraded_is(service: &Service, replicas: u64) {
    let degraded = async || service.metric("edgeward_store_degraded", &[]).await == replicas;
    eventually("the replicas have noticed", degraded).await;
}

/// Under [`THREE_AN_HOUR`], what one replica admits is gone for the other.
async fn assert_counts_are_shared(service: &Service, path: &str) {
    let (facts, before) = (Facts::get(path), service.metric("edgeward_store_fallbacks_total", &[]).await);
    assert_eq!(service.replica(0).admitted(2, &facts).await, 2, "{path}");
    assert_eq!(service.replica(1).admitted(2, &facts).await, 1, "{path}");
    assert_eq!(service.metric("edgeward_store_fallbacks_total", &[]).await, before, "{path}");
}
