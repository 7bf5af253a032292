//! How each algorithm counts. Every case runs on both stores.

use crate::support::*;

pub const ALGORITHMS: [&str; 3] = ["fixed_window", "sliding_window", "token_bucket"];

on_both_stores!(
    each_algorithm_counts_down_and_tells_a_true_wait,
    only_a_fixed_window_admits_double_at_its_edge,
    a_sliding_window_frees_what_its_oldest_segment_held,
    a_bucket_refills_steadily_and_never_past_its_burst,
    the_largest_bucket_survives_idling_and_a_huge_cost,
    a_burst_rate_and_a_sustained_rate_both_hold,
    the_wait_is_the_longest_of_the_limits_that_refuse,
    a_window_may_be_five_minutes_long,
    a_month_is_the_calendars,
    a_rate_of_zero_refuses_with_no_time_to_retry,
    a_refused_request_costs_no_other_limit_anything,
    a_shadow_rule_reports_but_neither_refuses_nor_hinders,
);

/// One counter with these settings.
pub fn limit(settings: &str) -> String {
    format!("domain: edge\nlimits:\n  - {{name: cap, key: all, {settings}}}\n")
}

fn any() -> Facts {
    Facts::get("/")
}

async fn each_algorithm_counts_down_and_tells_a_true_wait(store: StoreKind) {
    for algorithm in ALGORITHMS {
        let service = Service::start(store, &limit(&format!("rate: 5/min, algorithm: {algorithm}"))).await;
        for left in (0..5).rev() {
            let reply = service.ask(&any()).await;
            assert_eq!((reply.status, reply.remaining()), (200, Some(left)), "{algorithm}");
        }
        let wait = service.ask(&any()).await.retry_after().expect(algorithm);
        service.clock.advance((wait - 1) * SECOND);
        assert_eq!(service.ask(&any()).await.retry_after(), Some(1), "{algorithm}");
        service.clock.advance(SECOND);
        assert!(service.ask(&any()).await.passed(), "{algorithm}");
    }
}

async fn only_a_fixed_window_admits_double_at_its_edge(store: StoreKind) {
    for (algorithm, after_the_edge) in ALGORITHMS.into_iter().zip([10, 0, 0]) {
        let service = Service::start(store, &limit(&format!("rate: 10/min, algorithm: {algorithm}"))).await;
        service.clock.advance(59 * SECOND);
        assert_eq!(service.admitted(10, &any()).await, 10, "{algorithm}");
        service.clock.advance(2 * SECOND);
        assert_eq!(service.admitted(10, &any()).await, after_the_edge, "{algorithm}");
    }
}

async fn a_sliding_window_frees_what_its_oldest_segment_held(store: StoreKind) {
    let service = Service::start(store, &limit("rate: 10/min, algorithm: sliding_window")).await;
    assert_eq!(service.admitted(3, &any()).await, 3);
    for expected in [7, 0, 0, 3, 7] {
        service.clock.advance(15 * SECOND);
        assert_eq!(service.admitted(10, &any()).await, expected);
    }
}

async fn a_bucket_refills_steadily_and_never_past_its_burst(store: StoreKind) {
    let service = Service::start(store, &limit("rate: 3/s, algorithm: token_bucket, burst: 3")).await;
    let mut passed = 0;
    for _ in 0..=100 {
        passed += service.admitted(1, &any()).await;
        service.clock.advance(100);
    }
    assert_eq!(passed, 33);
    service.clock.advance(HOUR);
    assert_eq!(service.admitted(10, &any()).await, 3);
}

async fn the_largest_bucket_survives_idling_and_a_huge_cost(store: StoreKind) {
    let policy = limit("rate: 4294967295/s, algorithm: token_bucket, cost: {fact: tokens}");
    let service = Service::start(store, &policy).await;
    assert!(service.ask(&any()).await.passed());
    service.clock.advance(12 * HOUR);
    assert_eq!(service.ask(&any()).await.remaining(), Some(4_294_967_294));

    let refusal = service.ask(&any().with("tokens", &u64::MAX.to_string())).await;
    assert_eq!((refusal.status, refusal.retry_after()), (429, None));
    assert_eq!(service.ask(&any()).await.remaining(), Some(4_294_967_293));
    assert_eq!(service.metric("edgeward_redis_errors_total", &[]).await, 0);
}

async fn a_burst_rate_and_a_sustained_rate_both_hold(store: StoreKind) {
    let service = Service::start(store, &limit("rate: [2/s, 5/min]")).await;
    for expected in [2, 2, 1, 0] {
        assert_eq!(service.admitted(3, &any()).await, expected);
        service.clock.advance(SECOND);
    }
}

async fn the_wait_is_the_longest_of_the_limits_that_refuse(store: StoreKind) {
    let service = Service::start(store, &limit("rate: [1/min, 1/hour]")).await;
    service.ask(&any()).await;
    service.clock.advance(500);
    assert_eq!(service.ask(&any()).await.retry_after(), Some(3600));
}

async fn a_window_may_be_five_minutes_long(store: StoreKind) {
    let service = Service::start(store, &limit("rate: 3/5m")).await;
    assert_eq!(service.admitted(4, &any()).await, 3);
    service.clock.advance(61 * SECOND);
    let refusal = service.ask(&any()).await;
    assert_eq!((refusal.status, refusal.retry_after()), (429, Some(239)));
    assert_eq!(refusal.statuses[0].duration_until_reset.unwrap().seconds, 239);
}

async fn a_month_is_the_calendars(store: StoreKind) {
    let service = Service::start(store, &limit("rate: 1/month")).await;
    // 2100 is no leap year.
    for days in [31, 28, 31] {
        assert!(service.ask(&any()).await.passed());
        assert_eq!(service.ask(&any()).await.retry_after(), Some(days * DAY / SECOND));
        service.clock.advance(days * DAY);
    }
}

async fn a_rate_of_zero_refuses_with_no_time_to_retry(store: StoreKind) {
    let service = Service::start(store, &limit("rate: 0/min")).await;
    let refusal = service.ask(&any()).await;
    assert_eq!((refusal.status, refusal.retry_after()), (429, None));
}

async fn a_refused_request_costs_no_other_limit_anything(store: StoreKind) {
    for site_store in ["", ", store: local"] {
        let policy = format!(
            "domain: edge
limits:
  - {{name: site, key: all, rate: 10/hour{site_store}}}
  - {{name: user, when: {{caller: authenticated}}, key: principal, rate: 3/hour}}"
        );
        let service = Service::start(store, &policy).await;
        assert_eq!(service.admitted(20, &any().user("alice")).await, 3);
        assert_eq!(service.admitted(3, &any().user("bob")).await, 3);
        assert_eq!(service.admitted(10, &any()).await, 4);
    }
}

async fn a_shadow_rule_reports_but_neither_refuses_nor_hinders(store: StoreKind) {
    let policy = "domain: edge
limits:
  - {name: trial, key: all, rate: 1/min, shadow: true}
  - {name: cap, key: all, rate: 3/min}";
    let service = Service::start(store, policy).await;
    for left in [2, 1, 0] {
        let reply = service.ask(&any()).await;
        assert_eq!((reply.status, reply.remaining()), (200, Some(left)));
    }
    let shadowed = [("rule", "trial"), ("result", "shadow_refused")];
    assert_eq!(service.metric("edgeward_decisions_total", &shadowed).await, 2);
    assert!(!service.ask(&any()).await.passed());
}
