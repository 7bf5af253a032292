//! The reference's counting, and its keys in Redis.

use super::*;
use crate::support::service::START;
use crate::support::{DAY, MINUTE, SECOND};

const SITE_AND_USER: &str = "
- {key: site, rate_limit: {unit: hour, requests_per_unit: 10}}
- {key: user, rate_limit: {unit: hour, requests_per_unit: 3}}
- {key: trial, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 1}}";
const QUOTAS: &str = "
- {key: small, quota_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}
- {key: large, quota_mode: true, rate_limit: {unit: day, requests_per_unit: 2}}
- {key: plain, rate_limit: {unit: day, requests_per_unit: 1}}
- {key: open, rate_limit: {unlimited: true}}";

on_both_stores!(
    windows_are_aligned_to_the_epoch,
    refused_requests_drain_a_shared_limit,
    the_cost_is_the_descriptors_else_the_requests_else_one,
    the_largest_limit_is_reported_exactly_and_a_larger_cost_does_not_wrap,
    negative_hits_give_back_and_stop_at_zero,
    stopping_at_the_limit_charges_only_what_is_over,
    stopping_at_the_limit_holds_for_keys_in_the_local_cache,
    stopping_at_the_limit_sees_what_the_same_request_has_added,
    the_local_cache_refuses_until_the_window_ends_or_a_refund_comes,
    a_shadow_rule_counts_but_admits,
    global_shadow_mode_changes_only_the_overall_code,
    quota_rules_refuse_only_when_all_are_over,
    global_quota_mode_takes_in_unmatched_descriptors_but_not_unlimited_ones,
    an_override_bypasses_the_tree,
    joined_keys_can_collide,
    a_month_follows_the_calendar_on_request,
);

async fn windows_are_aligned_to_the_epoch(store: StoreKind) {
    let days = |count: u64| count * DAY / SECOND;
    let units = [
        (Unit::Second, 1),
        (Unit::Minute, 60),
        (Unit::Hour, 3_600),
        (Unit::Day, days(1)),
        (Unit::Week, days(7)),
        (Unit::Month, days(30)),
        (Unit::Year, days(365)),
    ];
    let rule = |name| format!("\n- {{key: {name}, rate_limit: {{unit: {name}, requests_per_unit: 1}}}}");
    let service = serve(store, &units.map(|(unit, _)| rule(unit.as_str_name())).concat()).await;
    for (unit, length) in units {
        let (entry, now) = (format!("{}=x", unit.as_str_name()), service.clock.now());
        let reply = call(&service, request(&[descriptor(&entry)])).await;
        assert_eq!(reply.statuses[0].current_limit.as_ref().unwrap().unit(), unit);
        let left = length - now / SECOND % length;
        assert_eq!(reset_seconds(&reply) as u64, left, "{unit:?}");
        service.clock.advance(left * SECOND - 1);
        expect(&service, &[(&entry, "OVER: 0/1 over")]).await;
        service.clock.advance(1);
        expect(&service, &[(&entry, "OK: 0/1")]).await;
    }
}

async fn refused_requests_drain_a_shared_limit(store: StoreKind) {
    let service = serve(store, SITE_AND_USER).await;
    for _ in 0..20 {
        send(&service, &[descriptor("site=all"), descriptor("user=a")]).await;
    }
    expect(&service, &[("site=all user=b", "OVER: 0/10 over, 2/3")]).await;
}

async fn the_cost_is_the_descriptors_else_the_requests_else_one(store: StoreKind) {
    let service = serve(store, SITE_AND_USER).await;
    let descriptors = [descriptor("site=a"), costing("site=b", 7), costing("site=c", 0)];
    let reply = call(&service, RateLimitRequest { hits_addend: 4, ..request(&descriptors) }).await;
    assert_eq!(summary(&reply), "OK: 6/10, 3/10, 10/10");
    assert_eq!(send(&service, &[costing("site=b", 3), costing("site=b", 0)]).await, "OK: 0/10, 0/10");
    assert_eq!(send(&service, &[descriptor("site=b"), costing("site=b", 0)]).await, "OVER: 0/10 over, 0/10 over");
}

async fn the_largest_limit_is_reported_exactly_and_a_larger_cost_does_not_wrap(store: StoreKind) {
    let rules = "
- {key: a, rate_limit: {unit: day, requests_per_unit: 4294967295}}
- {key: none, rate_limit: {unit: day, requests_per_unit: 0}}";
    for counting in ["reference", "exact"] {
        let service = serve(store, &format!("{rules}\ncounting: {counting}")).await;
        expect(&service, &[("a=1", "OK: 4294967294/4294967295"), ("none=1", "OVER: 0/0 over")]).await;
        assert_eq!(send(&service, &[costing("a=1", 4_294_967_294)]).await, "OK: 0/4294967295");
        for cost in [1 << 32, 1 << 63, u64::MAX] {
            assert_eq!(send(&service, &[costing(&format!("a={cost}"), cost)]).await, "OVER: 0/4294967295 over");
        }
    }
}

async fn negative_hits_give_back_and_stop_at_zero(store: StoreKind) {
    for counting in ["reference", "exact"] {
        let service = serve(store, &format!("{SITE_AND_USER}\ncounting: {counting}")).await;
        assert_eq!(send(&service, &[costing("user=a", 3)]).await, "OK: 0/3");
        assert_eq!(send(&service, &[refunding("user=a", 2)]).await, "OK: 2/3");
        assert_eq!(send(&service, &[refunding("user=a", 50), refunding("user=b", 1)]).await, "OK: 3/3, 3/3");
        expect(&service, &[("user=a user=b", "OK: 2/3, 2/3")]).await;
    }
}

async fn stopping_at_the_limit_charges_only_what_is_over(store: StoreKind) {
    let service = serve_with(store, SITE_AND_USER, |settings| settings.stop_increment_when_over = true).await;
    assert_eq!(send(&service, &[descriptor("site=all"), costing("user=a", 4)]).await, "OVER: 10/10, 0/3 over");
    let timeline = [
        ("site=all user=a", "OVER: 10/10, 0/3 over"),
        ("site=all trial=a", "OK: 9/10, 0/1"),
        ("site=all trial=a", "OK: 8/10, 0/1"),
    ];
    expect(&service, &timeline).await;
}

async fn stopping_at_the_limit_holds_for_keys_in_the_local_cache(store: StoreKind) {
    let service = serve_with(store, SITE_AND_USER, |settings| {
        (settings.stop_increment_when_over, settings.local_cache_bytes) = (true, 1 << 20);
    })
    .await;
    assert_eq!(send(&service, &[costing("user=a", 4), costing("trial=a", 2)]).await, "OVER: 0/3 over, 0/1");
    let timeline = [
        ("site=all user=a", "OVER: 10/10, 0/3 over"),
        ("user=a site=all", "OVER: 0/3 over, 10/10"),
        ("site=all trial=a", "OK: 9/10, 0/1"),
    ];
    expect(&service, &timeline).await;
}

async fn stopping_at_the_limit_sees_what_the_same_request_has_added(store: StoreKind) {
    let service = serve_with(store, SITE_AND_USER, |settings| settings.stop_increment_when_over = true).await;
    assert_eq!(send(&service, &[costing("user=a", 4), costing("user=a", 1)]).await, "OVER: 0/3 over, 0/3 over");
    assert_eq!(send(&service, &[costing("user=b", 2), costing("user=b", 2)]).await, "OVER: 1/3, 0/3 over");
}

async fn the_local_cache_refuses_until_the_window_ends_or_a_refund_comes(store: StoreKind) {
    let service = serve_with(store, SITE_AND_USER, |settings| settings.local_cache_bytes = 1 << 20).await;
    assert_eq!(send(&service, &[costing("user=a", 4), costing("user=b", 4)]).await, "OVER: 0/3 over, 0/3 over");
    assert_eq!(send(&service, &[costing("user=a", 100), descriptor("site=all")]).await, "OVER: 0/3 over, 9/10");
    assert_eq!(send(&service, &[refunding("user=a", 3)]).await, "OK: 2/3");
    expect(&service, &[("user=a user=b", "OVER: 1/3, 0/3 over")]).await;
    service.clock.advance(60 * MINUTE);
    expect(&service, &[("user=b", "OK: 2/3")]).await;
}

async fn a_shadow_rule_counts_but_admits(store: StoreKind) {
    for counting in ["reference", "exact"] {
        let service = serve(store, &format!("{SITE_AND_USER}\ncounting: {counting}")).await;
        expect(&service, &[("trial=a user=a", "OK: 0/1, 2/3"), ("trial=a user=a", "OK: 0/1, 1/3")]).await;
        assert_eq!(
            service.metric("edgeward_decisions_total", &[("rule", "trial"), ("result", "shadow_refused")]).await,
            1
        );
    }
}

async fn global_shadow_mode_changes_only_the_overall_code(store: StoreKind) {
    for counting in ["reference", "exact"] {
        let rules = format!("{QUOTAS}\ncounting: {counting}");
        let service = serve_with(store, &rules, |settings| settings.shadow_mode = true).await;
        expect(&service, &[("plain=a", "OK: 0/1"), ("plain=a", "OK: 0/1 over")]).await;
    }
}

async fn quota_rules_refuse_only_when_all_are_over(store: StoreKind) {
    let timeline = [
        ("small=a large=a", "OK: 0/1, 1/2"),
        ("small=a large=a", "OK: 0/1 over, 0/2"),
        ("small=a large=a other=a", "OVER: 0/1 over, 0/2 over, -"),
        ("large=b plain=a", "OK: 1/2, 0/1"),
    ];
    for (counting, last) in [("reference", "OVER: 0/2, 0/1 over"), ("exact", "OVER: 1/2, 0/1 over")] {
        let service = serve(store, &format!("{QUOTAS}\ncounting: {counting}")).await;
        expect(&service, &timeline).await;
        expect(&service, &[("large=b plain=a", last)]).await;
    }
}

async fn global_quota_mode_takes_in_unmatched_descriptors_but_not_unlimited_ones(store: StoreKind) {
    let timeline = [
        ("plain=a", "OK: 0/1"),
        ("plain=a plain=b", "OK: 0/1 over, 0/1"),
        ("plain=a other=a", "OK: 0/1 over, -"),
        ("plain=a open=a", "OVER: 0/1 over, unlimited"),
    ];
    expect(&serve_with(store, QUOTAS, |settings| settings.quota_mode = true).await, &timeline).await;
}

async fn an_override_bypasses_the_tree(store: StoreKind) {
    for counting in ["reference", "exact"] {
        let service = serve(store, &format!("{SITE_AND_USER}\ncounting: {counting}")).await;
        for entries in ["trial=a", "no=rule"] {
            for expected in ["OK: 1/2", "OK: 0/2", "OVER: 0/2 over"] {
                assert_eq!(send(&service, &[overriding(entries, 2, Unit::Minute)]).await, expected);
            }
        }
        assert_eq!(send(&service, &[overriding("user=a", 0, Unit::Unknown)]).await, "OK: 2/3");
        let elsewhere = RateLimitRequest { domain: "other".into(), ..request(&[overriding("a=b", 0, Unit::Day)]) };
        assert_eq!(summary(&call(&service, elsewhere).await), "OK: -");
    }
}

async fn joined_keys_can_collide(store: StoreKind) {
    let rules = "[{key: a, descriptors: [{key: b, rate_limit: {unit: hour, requests_per_unit: 1}}]}]";
    expect(&serve(store, rules).await, &[("a=x_b_y,b=z", "OK: 0/1"), ("a=x,b=y_b_z", "OVER: 0/1 over")]).await;
}

async fn a_month_follows_the_calendar_on_request(store: StoreKind) {
    let rules = "[{key: a, rate_limit: {unit: month, requests_per_unit: 1}}]";
    let service = serve_with(store, rules, |settings| settings.calendar_month = true).await;
    for days in [31, 28] {
        let reply = call(&service, request(&[descriptor("a=x")])).await;
        assert_eq!((&*summary(&reply), reset_seconds(&reply) as u64), ("OK: 0/1", days * DAY / SECOND));
        assert_eq!(reply.statuses[0].current_limit.as_ref().unwrap().unit(), Unit::Month);
        service.clock.advance(days * DAY);
    }
}

#[tokio::test]
async fn redis_holds_the_references_keys_and_plain_integers() {
    let rules = "
- {key: a, descriptors: [{key: b, rate_limit: {unit: minute, requests_per_unit: 1}}]}
- {key: file, value: img/*, share_threshold: true, rate_limit: {unit: hour, requests_per_unit: 9}}
- {key: open, rate_limit: {unlimited: true}}";
    let mut service = serve_with(StoreKind::Redis, rules, |settings| settings.key_prefix = "rl:".into()).await;
    service.clock.advance(61 * SECOND);
    send(&service, &[costing("a=/é,b=", 5), descriptor("file=img/1"), descriptor("open=1")]).await;
    let (minute, hour) =
        (format!("rl:shop_a_/é_b__{}", START / SECOND + 60), format!("rl:shop_file_img/*_{}", START / SECOND));
    assert_eq!(service.redis().command(&["MGET", &minute, &hour]), "5\n1");
    assert_eq!(service.redis().command(&["KEYS", "rl:*"]).lines().count(), 2);

    // As a pod of the reference would, during a roll-out.
    assert_eq!(service.redis().command(&["INCRBY", &hour, "4"]), "5");
    expect(&service, &[("file=img/2", "OK: 3/9")]).await;
}

#[tokio::test]
async fn a_key_lives_for_a_window_and_some_jitter_from_its_last_hit() {
    let lifetimes = async |adjust| {
        let mut service = serve_with(StoreKind::Redis, SITE_AND_USER, adjust).await;
        service.clock.advance(59 * MINUTE);
        let keys: Vec<_> = (0..20).map(|user| format!("shop_user_{user}_{}", START / SECOND)).collect();
        service.redis().command(&["SET", &keys[0], "1", "EX", "100"]);
        send(&service, &(0..20).map(|user| descriptor(&format!("user={user}"))).collect::<Vec<_>>()).await;
        keys.iter().map(|key| service.redis().command(&["TTL", key]).parse().unwrap()).collect::<Vec<u64>>()
    };
    let least = 3_600 - PATIENCE.as_secs();
    let plain = lifetimes((|settings| settings.jitter_seconds = 0) as fn(&mut DescriptorSettings)).await;
    assert!(plain.iter().all(|left| (least..=3_600).contains(left)), "{plain:?}");
    let spread = lifetimes(|_| {}).await;
    assert!(spread.iter().all(|left| (least..3_900).contains(left)) && spread.iter().any(|left| *left > 3_600));
}

#[tokio::test]
async fn replicas_count_each_concurrent_request_once() {
    let mut service =
        Service::with_policy(&format!("domain: shop\ndescriptors: {SITE_AND_USER}")).replicas(2).start().await;
    let facts = Facts::of(&[("site", "all")]);
    let replies =
        futures_util::future::join_all((0..50).map(|turn| service.replica(turn).ask_in("shop", &facts))).await;
    assert_eq!(replies.iter().filter(|reply| reply.passed()).count(), 10);
    assert_eq!(service.redis().command(&["GET", &format!("shop_site_all_{}", START / SECOND)]), "50");
}
