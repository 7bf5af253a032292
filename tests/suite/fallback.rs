//! The site stays up, and limited, when Redis does not.

use std::time::Duration;

use crate::algorithms::limit;
use crate::support::*;

async fn wait_until_degraded_is(service: &Service, replicas: u64) {
    let degraded = async || service.metric("edgeward_store_degraded", &[]).await == replicas;
    eventually("the replicas have noticed", degraded).await;
}

#[tokio::test]
async fn limits_hold_from_memory_while_redis_is_down_and_return_to_it() {
    let mut service =
        Service::start(StoreKind::Redis, "domain: edge\nlimits: [{name: cap, key: principal, rate: 3/hour}]").await;
    service.redis().kill();
    assert_eq!(service.admitted(5, &Facts::get("/").user("alice")).await, 3);
    wait_until_degraded_is(&service, 1).await;
    assert!(service.metric("edgeward_store_fallbacks_total", &[]).await > 0);
    assert_eq!(Request::get("/readyz").send(service.app.http_address()).await.status, 200);

    service.redis().restart().await;
    wait_until_degraded_is(&service, 0).await;
    service.add_replica().await;
    assert_eq!(service.replica(0).admitted(2, &Facts::get("/").user("bob")).await, 2);
    assert_eq!(service.replica(1).admitted(2, &Facts::get("/").user("bob")).await, 1);
}

#[tokio::test]
async fn a_policy_chooses_what_a_failure_of_redis_means() {
    for (policy, expected) in [
        (limit("rate: 3/hour, fallback: 1/hour"), 1),
        (limit("rate: 3/hour") + "on_store_failure: allow", 5),
        (limit("rate: 3/hour") + "on_store_failure: deny", 0),
    ] {
        let mut service = Service::start(StoreKind::Redis, &policy).await;
        service.redis().kill();
        assert_eq!(service.admitted(5, &Facts::get("/")).await, expected, "{policy}");
    }
}

#[tokio::test]
async fn a_closed_connection_is_noticed_without_waiting_for_a_timeout() {
    let mut service = Service::with_policy(&limit("rate: 3/hour"))
        .store(StoreKind::Redis)
        .adjust(|_, settings| settings.store.redis.as_mut().unwrap().timeout = Duration::from_millis(HOUR))
        .start()
        .await;
    service.redis().kill();
    wait_until_degraded_is(&service, 1).await;
}

#[tokio::test]
async fn a_redis_that_hangs_is_given_up_on() {
    let mut service = Service::with_policy(&limit("rate: 3/hour"))
        .store(StoreKind::Redis)
        .adjust(|_, settings| settings.store.redis.as_mut().unwrap().timeout = Duration::from_millis(250))
        .start()
        .await;
    service.redis().process.signal("STOP");
    assert_eq!(service.admitted(5, &Facts::get("/")).await, 3);
    wait_until_degraded_is(&service, 1).await;
    service.redis().process.signal("CONT");
    wait_until_degraded_is(&service, 0).await;
}

#[tokio::test]
async fn a_lock_holds_when_redis_goes_down() {
    let mut service = Service::start(StoreKind::Redis, BUILT_IN).await;
    let login = Check::login("bob@example.com");
    for _ in 0..5 {
        service.attempt(&login, 401).await;
    }
    service.redis().kill();
    assert_eq!(service.check(&login).await.code(), "locked_out");
}
