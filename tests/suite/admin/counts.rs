//! Looking counts up, and clearing them on every replica.

use std::time::Duration;

use edgeward::store::StateSettings;

use super::*;
use crate::support::envoy::EnvoyConfig;
use crate::support::redis::Flavour;
use crate::support::topology::Cluster;

const EVERY_KIND: &str = "domain: edge
limits:
  - {name: fixed, when: {paths: [/fixed]}, key: principal, rate: [2/min, 9/month]}
  - {name: sliding, when: {paths: [/sliding]}, key: [ip, host], rate: 2/min, algorithm: sliding_window}
  - {name: bucket, when: {paths: [/bucket]}, key: all, rate: 2/min, algorithm: token_bucket}
concurrency: [{name: open, when: {paths: [/open]}, key: ip, max: 2}]
signups: [{name: register, when: {paths: [/auth/register]}, rate: 2/hour}]
logins: [{name: callback, when: {paths: [/callback]}, failure: {status: [401]}, per_ip: {after: 2, lock_for: 1m}}]
";
const LOCAL: &str = "limits: [{name: local, key: ip, rate: 1/hour, store: local}]\n";
const TREE: &str = "descriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 2}}]";

on_both_stores!(
    an_unlock_clears_every_source_and_keeps_them_known,
    a_reset_clears_one_caller_under_each_kind_of_rule,
    a_reset_clears_a_descriptor_under_either_counting,
    open_leases_are_measured_whoever_ends_them,
);

fn by_ip(rule: &str) -> Value {
    json!({"rule": rule, "caller": [["ip", grpc::CLIENT_IP]]})
}

#[tokio::test]
async fn locks_of_two_four_and_eight_seconds_end_with_an_unlock_on_every_replica() {
    let service = administered(&LOGIN.replace("after: 2, lock_for: 1m", "after: 1, lock_for: 2s")).replicas(3);
    let site = Site::around(service.start().await, EnvoyConfig::default()).await;
    for (passed, length) in [(0, 2), (2, 4), (4, 8)] {
        site.service.clock.advance(passed * SECOND);
        assert_eq!(site.attempt(&Request::login(BOB, "guess")).await.status, 401);
        for replica in &site.service.replicas {
            assert_eq!(replica.check(&Check::login(BOB)).await.retry_after(), Some(length));
        }
    }
    assert_eq!(counts(&site.service, "accounts/unlock", json!({"account": BOB})).await, json!([[3, 1, true]]));
    for replica in &site.service.replicas {
        replica.attempt(&Check::login(BOB), 503).await;
    }
    assert_eq!(site.attempt(&Request::login(BOB, "guess")).await.status, 401);
    assert_eq!(site.send(&Request::login(BOB, RIGHT_PASSWORD)).await.retry_after(), Some(2));
}

async fn an_unlock_clears_every_source_and_keeps_them_known(store: StoreKind) {
    let service = administered(LOGIN).store(store).start().await;
    let (owner, stranger) = (Check::login(BOB), Check::login("ＢＯＢ@example.com").ip("198.51.100.9"));
    let query = json!({"account": " Bob@Example.com "});
    service.attempt(&owner, 200).await;
    lock(&service, &Check::login("eve")).await;
    for _ in 0..2 {
        lock(&service, &owner).await;
        assert_eq!(counts(&service, "accounts/lookup", query.clone()).await, json!([[2, 2, true]]));
        lock(&service, &stranger).await;
        counts(&service, "accounts/unlock", query.clone()).await;
        assert_eq!(counts(&service, "accounts/lookup", query.clone()).await, json!([[0, 2, false]]));
    }
    lock(&service, &stranger).await;
    service.attempt(&owner, 200).await;
    assert_eq!(service.check(&Check::login("eve")).await.code(), "locked_out");
    assert_eq!(service.metric("edgeward_admin_actions_total", &[("action", "unlock"), ("result", "success")]).await, 2);
}

async fn a_reset_clears_one_caller_under_each_kind_of_rule(store: StoreKind) {
    let service = administered(EVERY_KIND).store(store).start().await;
    let (full, empty) = (json!([2, 2, true]), json!([0, 2, false]));
    let ann = Facts::get("/fixed").with("subject", "ann").with("issuer", "idp");
    let sliding = Facts::get("/sliding").ip("2001:db8::7").with("host", "a.test");
    let bystander = Facts::get("/open").ip("192.0.2.99");
    assert_eq!(service.admitted(3, &bystander).await, 2);
    for (facts, query) in [
        (ann, json!({"rule": "fixed", "caller": [["subject", "ann"], ["issuer", "idp"]]})),
        (sliding, json!({"rule": "sliding", "caller": [["ip", "2001:db8::/64"], ["host", "A.test"]]})),
        (Facts::get("/bucket"), json!({"rule": "bucket"})),
        (Facts::get("/open"), by_ip("open")),
    ] {
        assert_eq!(counts(&service, "keys/lookup", query.clone()).await[0], empty, "{query}");
        assert_eq!(service.admitted(3, &facts).await, 2);
        assert_eq!(counts(&service, "keys/reset", query.clone()).await[0], full, "{query}");
        assert_eq!(service.admitted(3, &facts).await, 2, "{query}");
    }
    assert_eq!(service.admitted(1, &bystander).await, 0);
    for (path, status, rule) in [("/auth/register", 201, "register"), ("/callback", 401, "callback")] {
        for _ in 0..2 {
            service.attempt(&Check::post(path), status).await;
            service.attempt(&Check::post(path), status).await;
            assert!(!service.check(&Check::post(path)).await.passed());
            assert_eq!(counts(&service, "keys/reset", by_ip(rule)).await, json!([full]));
        }
    }
}

async fn a_reset_clears_a_descriptor_under_either_counting(store: StoreKind) {
    for (counting, used) in [("", 3), ("counting: exact", 2)] {
        let builder = administered(&format!("domain: edge\n{counting}\n{TREE}"));
        let builder = builder.adjust(|_, settings| settings.descriptors.local_cache_bytes = 100_000);
        let service = if store == StoreKind::Redis { builder.replicas(2) } else { builder }.start().await;
        let (ann, query) = (Facts::of(&[("user", "ann")]), json!({"rule": "user", "caller": [["user", "ann"]]}));
        assert_eq!(counts(&service, "keys/lookup", query.clone()).await, json!([[0, 2, false]]));
        assert_eq!(service.replica(1).admitted(4, &ann).await, 2);
        counts(service.replica(1), "keys/lookup", query.clone()).await;
        assert_eq!(service.replica(1).admitted(1, &ann).await, 0);
        assert_eq!(counts(&service, "keys/reset", query).await, json!([[used, 2, true]]));
        assert_eq!(service.replica(1).admitted(4, &ann).await, 2);
    }
}

/// Neither a count of a replica's own nor its copy of a lock for outages may survive.
async fn erasures_reach_the_memory_of_others(service: &Service) {
    let other = service.replica(1);
    lock(other, &Check::login(BOB)).await;
    lock(other, &Check::login("eve")).await;
    assert_eq!(other.admitted(2, &Facts::get("/")).await, 1);
    counts(service, "accounts/unlock", json!({"account": BOB})).await;
    counts(service, "keys/reset", by_ip("local")).await;
    eventually("the reset arrives", async || other.admitted(1, &Facts::get("/")).await == 1).await;
}

#[tokio::test]
async fn an_unlock_outlasts_an_outage_and_a_loss_of_redis() {
    let mut service = administered(&format!("{LOGIN}{LOCAL}")).replicas(2).start().await;
    erasures_reach_the_memory_of_others(&service).await;
    service.redis().kill();
    let failures = async |service: &Service, account| {
        counts(service.replica(1), "accounts/lookup", json!({"account": account})).await[0][0].clone()
    };
    eventually("it is degraded", async || service.metric("edgeward_store_degraded", &[]).await == 2).await;
    assert_eq!([failures(&service, BOB).await, failures(&service, "eve").await], [0, 2]);
    let (status, title) = ask(&service, "accounts/unlock", Some(json!({"account": "ann"}))).await.unwrap_err();
    assert!(status == 503 && title.contains("one replica alone"), "{title}");

    service.redis().restart().await;
    let eve = json!({"account": "eve"});
    eventually("locks are back", async || counts(&service, "accounts/lookup", eve.clone()).await[0][0] == 2).await;
    assert_eq!(failures(&service, BOB).await, 0);
}

#[tokio::test]
async fn erasures_cross_a_cluster() {
    let cluster = Cluster::start(Flavour::System).await;
    let mut service = administered(&format!("{LOGIN}{LOCAL}")).redis_at(&cluster.url()).start().await;
    service.add_replica().await;
    erasures_reach_the_memory_of_others(&service).await;
    assert!(service.replica(1).check(&Check::login(BOB)).await.passed());
}

#[tokio::test]
async fn a_query_that_names_no_count_is_refused_with_its_fix() {
    let tenants =
        "  - {name: tenants, when: {paths: [/in]}, failure: {status: [401]}, account: {field: email, scope: host}}";
    let policy =
        EVERY_KIND.replace("logins: [", "logins:\n  - ").replace("1m}}]", &format!("1m}}}}\n{tenants}")) + TREE;
    let service = administered(&policy).start().await;
    for (route, query, fix) in [
        ("keys", json!({"rule": "fixd"}), "the policy has: fixed, sliding"),
        ("keys", json!({"rule": "fixed", "domain": "egde"}), "the policy has: edge"),
        ("keys", json!({"rule": "fixed"}), "counts by identity, subject"),
        ("keys", json!({"rule": "fixed", "caller": [["sub", "ann"]]}), "counts by identity, subject"),
        ("keys", json!({"rule": "fixed", "caller": [["ip", "192.0.2"]]}), "not an address"),
        ("keys", by_ip("sliding"), "counts by host and ip"),
        ("keys", by_ip("bucket"), "give no facts"),
        ("keys", by_ip("tenants"), "unlock the account"),
        ("keys", json!({"rule": "callback"}), "give ip"),
        ("keys", by_ip("user"), "entries in order"),
        ("accounts", json!({"account": BOB}), "give the host"),
        ("accounts", json!({"account": BOB, "rule": "callback"}), "those that do: tenants"),
    ] {
        let (status, title) = ask(&service, &format!("{route}/lookup"), Some(query)).await.unwrap_err();
        assert!(status == 400 && title.contains(fix), "{title}");
    }
    let mut check = Check::post("/in").body("application/json", r#"{"email": "ann"}"#);
    check.http.host = "a.test".into();
    service.attempt(&check, 401).await;
    for (host, used) in [("b.test", 0), ("A.test:443", 1)] {
        assert_eq!(counts(&service, "accounts/unlock", json!({"account": "ann", "host": host})).await[0][0], used);
    }
}

#[tokio::test]
async fn a_caller_can_be_reset_as_top_names_it() {
    let service = administered("domain: edge\nlimits: [{name: pages, key: path, rate: 1/hour}]").start().await;
    let paths = ["/", "/A%2520b", "/a%3Fb%3Bc%23", "/caf%C3%A9 x"];
    for path in paths {
        assert_eq!(service.admitted(2, &Facts::get(path)).await, 1);
    }
    for talker in get(&service, "top").await["most_refused"].as_array().unwrap() {
        counts(&service, "keys/reset", json!({"rule": "pages", "caller": talker["caller"]})).await;
    }
    for path in paths {
        assert_eq!(service.admitted(2, &Facts::get(path)).await, 1, "{path}");
    }
}

#[tokio::test]
async fn a_reset_of_sign_ups_lifts_their_challenge() {
    let policy = EVERY_KIND.replace("2/hour}", "2/hour, challenge: {path: /challenge, after: 1}}");
    let (service, signup) = (administered(&policy).start().await, Check::post("/auth/register"));
    for _ in 0..2 {
        service.attempt(&signup, 201).await;
        assert_eq!(service.check(&signup).await.code(), "challenge_required");
        assert_eq!(counts(&service, "keys/reset", by_ip("register")).await, json!([[1, 2, false], [1, 1, true]]));
    }
}

#[tokio::test]
async fn a_state_file_brings_back_no_lock_that_was_lifted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let builder = administered(&format!("{LOGIN}    store: local")).replicas(2).adjust(move |index, settings| {
        settings.store.state =
            (index == 1).then(|| StateSettings { path: path.clone(), interval: Duration::from_secs(3_600) });
    });
    let mut service = builder.start().await;
    for account in [BOB, "ann", "eve"] {
        lock(service.replica(1), &Check::login(account)).await;
    }
    counts(&service, "accounts/unlock", json!({"account": "ann"})).await;
    eventually("the unlock is saved", async || service.metric("edgeward_state_saves_total", &[]).await > 0).await;
    service.replicas.remove(1).stop().await;
    counts(&service, "accounts/unlock", json!({"account": BOB})).await;
    service.add_replica().await;
    for (account, passes) in [(BOB, true), ("ann", true), ("eve", false)] {
        assert_eq!(service.replica(1).check(&Check::login(account)).await.passed(), passes, "{account}");
    }
}

async fn open_leases_are_measured_whoever_ends_them(store: StoreKind) {
    let builder = Service::with_policy(&EVERY_KIND.replace("max: 2", "max: 5"));
    let service = if store == StoreKind::Redis { builder.replicas(2) } else { builder }.start().await;
    let reads = async |open: u64| {
        let gauge = async || service.scrape().await.sum("edgeward_open_leases", &[("rule", "open")]);
        eventually(&format!("{open} are open"), async || gauge().await == open).await;
    };
    let first = service.ask(&Facts::get("/open")).await;
    service.replica(1).admitted(2, &Facts::get("/open")).await;
    service.admitted(1, &Facts::get("/open").ip("192.0.2.9")).await;
    reads(3).await;
    service.replica(1).ask(&Facts::release(first.lease())).await;
    reads(2).await;
    service.clock.advance(MINUTE);
    reads(0).await;
    assert_eq!(service.scrape().await.sum("edgeward_lease_ceiling", &[("rule", "open")]), 5);
}
