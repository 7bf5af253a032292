//! An outage, or a Redis that comes back empty, gives a guesser no fresh start.

use super::*;

const POLICY: &str = "domain: edge
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 3, lock_for: 60s, max_lock: 600s, forget_after: 30m}
    unlocked_by: {paths: [/auth/reset]}
";

async fn fail(replica: &service::Replica, times: usize, login: &Check) {
    for _ in 0..times {
        replica.attempt(login, 401).await;
    }
}

async fn refuse_writes(service: &mut Service, refuses: bool) {
    assert_eq!(service.redis().command(&["CONFIG", "SET", "maxmemory", if refuses { "1" } else { "0" }]), "OK");
    wait_until_degraded_is(service, if refuses { 2 } else { 0 }).await;
}

async fn restart_empty(service: &mut Service) {
    service.redis().kill();
    wait_until_degraded_is(service, 2).await;
    service.redis().restart().await;
    wait_until_degraded_is(service, 0).await;
}

#[tokio::test]
async fn a_lock_earned_in_an_outage_reaches_every_replica_and_ends_on_time() {
    let (mut service, bob) = (Service::with_policy(POLICY).replicas(2).start().await, Check::login("bob"));
    refuse_writes(&mut service, true).await;
    fail(&service, 3, &bob).await;
    service.clock.advance(20 * SECOND);
    refuse_writes(&mut service, false).await;
    eventually("the lock is written back", async || service.redis().counters() == 1).await;
    assert_eq!(service.replica(1).check(&bob).await.retry_after(), Some(40));

    service.clock.advance(40 * SECOND);
    fail(service.replica(1), 1, &bob).await;
    assert_eq!(service.check(&bob).await.retry_after(), Some(120));
}

#[tokio::test]
async fn locks_and_counts_outlive_a_redis_that_comes_back_empty() {
    let mut service = Service::with_policy(POLICY).replicas(2).start().await;
    let (bob, eve) = (Check::login("bob"), Check::login("eve"));
    fail(&service, 3, &bob).await;
    fail(&service, 1, &eve).await;
    fail(service.replica(1), 1, &eve).await;
    restart_empty(&mut service).await;
    assert_eq!(service.check(&bob).await.code(), "locked_out");
    assert_eq!(service.replica(1).check(&bob).await.code(), "locked_out");
    fail(service.replica(1), 1, &eve).await;
    assert_eq!(service.check(&eve).await.retry_after(), Some(60));
    assert!(service.redis().lifetimes().iter().all(|&left| left > 0));
}

#[tokio::test]
async fn a_known_source_is_written_back_with_the_lock_on_strangers() {
    let mut service = Service::with_policy(&format!("{POLICY}    known_sources: 30d")).replicas(2).start().await;
    let (owner, stranger) = (Check::login("bob"), Check::login("bob").ip("198.51.100.7"));
    service.attempt(&owner, 200).await;
    fail(&service, 3, &stranger).await;
    restart_empty(&mut service).await;
    assert_eq!(service.check(&stranger).await.code(), "locked_out");
    assert!(service.check(&owner).await.passed());
    assert_eq!(service.replica(1).check(&stranger).await.code(), "locked_out");
}

#[tokio::test]
async fn a_success_or_unlock_on_another_replica_stands_through_an_outage() {
    let mut service = Service::with_policy(POLICY).replicas(2).start().await;
    let (bob, eve) = (Check::login("bob"), Check::login("eve"));
    fail(&service, 2, &bob).await;
    service.replica(1).attempt(&bob, 200).await;
    fail(&service, 3, &eve).await;
    let reset = Check::post("/auth/reset").body("application/json", r#"{"email": "eve"}"#);
    service.replica(1).attempt(&reset, 200).await;
    refuse_writes(&mut service, true).await;
    refuse_writes(&mut service, false).await;
    service.clock.advance(SECOND);
    fail(&service, 3, &bob).await;
    fail(&service, 3, &eve).await;
    assert_eq!(service.check(&eve).await.retry_after(), Some(60));
}

#[tokio::test]
async fn a_count_that_was_written_back_is_cleared_by_a_success_elsewhere() {
    let (mut service, bob) = (Service::with_policy(POLICY).replicas(2).start().await, Check::login("bob"));
    refuse_writes(&mut service, true).await;
    fail(&service, 2, &bob).await;
    refuse_writes(&mut service, false).await;
    eventually("the count is written back", async || service.redis().counters() == 1).await;
    service.replica(1).attempt(&bob, 200).await;
    fail(&service, 3, &bob).await;
    assert_eq!(service.check(&bob).await.retry_after(), Some(60));
}
