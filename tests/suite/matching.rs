//! Which rules a request meets, and whose counter it is charged to.

use crate::support::StoreKind::Memory;
use crate::support::*;

on_both_stores!(
    a_principal_is_the_identity_then_the_subject_then_the_address,
    spellings_of_an_address_and_one_ipv6_network_share_a_counter,
    the_parts_of_a_key_do_not_run_together,
    if_missing_says_what_an_absent_fact_means,
);

fn rule(settings: &str) -> String {
    format!("domain: edge\nlimits:\n  - {{name: cap, {settings}}}\n")
}

async fn a_principal_is_the_identity_then_the_subject_then_the_address(store: StoreKind) {
    let service = Service::start(store, &rule("key: principal, rate: 1/min")).await;
    let at = |address| Facts::get("/").ip(address);
    let nobody = |path| Facts::get(path).without("remote_address");
    let same_caller = [
        (at("192.0.2.1").user("7").with("subject", "a"), at("192.0.2.2").user("7").with("subject", "b")),
        (at("192.0.2.1").user("7").with("issuer", "other"), at("192.0.2.2").user("7").with("issuer", "other")),
        (at("192.0.2.1").with("subject", "7"), at("192.0.2.2").with("subject", "7")),
        (at("192.0.2.1").user("192.0.2.1"), at("192.0.2.2").user("192.0.2.1")),
        (at("192.0.2.1"), at("192.0.2.1").with("bearer", "true")),
        (nobody("/a"), nobody("/b")),
    ];
    for (row, (first, second)) in same_caller.iter().enumerate() {
        assert!(service.ask(first).await.passed(), "row {row} met an earlier row's counter");
        assert!(!service.ask(second).await.passed(), "row {row} got a second counter");
    }
}

async fn spellings_of_an_address_and_one_ipv6_network_share_a_counter(store: StoreKind) {
    let service = Service::start(store, &rule("key: ip, rate: 2/min")).await;
    for spellings in [
        ["2001:db8::1", "2001:db8::2", "2001:DB8:0::3"],
        ["2001:db8:0:1::1", "[2001:db8:0:1::1]:443", "2001:db8:0:1:ffff::"],
        ["192.0.2.1", "192.0.2.1:5000", "::ffff:192.0.2.1"],
    ] {
        for (address, status) in spellings.into_iter().zip([200, 200, 429]) {
            assert_eq!(service.ask(&Facts::get("/").ip(address)).await.status, status, "{address}");
        }
    }
}

async fn the_parts_of_a_key_do_not_run_together(store: StoreKind) {
    let service = Service::start(store, &rule("key: [a, b], rate: 1/hour")).await;
    for (a, b) in [("x_b_y", "z"), ("x", "y_b_z"), ("z", "x_b_y")] {
        assert_eq!(service.admitted(2, &Facts::get("/").with("a", a).with("b", b)).await, 1);
    }
}

async fn if_missing_says_what_an_absent_fact_means(store: StoreKind) {
    for (choice, expected) in [("skip", [3, 3]), ("ip", [2, 2]), ("all", [2, 0]), ("refuse", [0, 0])] {
        let service = Service::start(store, &rule(&format!("key: tenant, rate: 2/min, if_missing: {choice}"))).await;
        for (address, expected) in ["192.0.2.1", "192.0.2.2"].into_iter().zip(expected) {
            assert_eq!(service.admitted(3, &Facts::get("/").ip(address)).await, expected, "{choice}");
        }
        assert_eq!(service.admitted(3, &Facts::get("/").with("tenant", "acme")).await, 2, "{choice}");
    }
}

#[tokio::test]
async fn each_condition_selects_under_when_and_spares_under_unless() {
    let plain = || Facts::get("/");
    let conditions = [
        ("{paths: [/users/*/posts]}", Facts::get("/users/7/posts"), Facts::get("/users/7/8/posts")),
        ("{methods: [PUT, POST]}", Facts::post("/"), plain()),
        ("{hosts: [api.test]}", plain().with("host", "API.test.:8443"), plain().with("host", "www.test")),
        ("{labels: [costly]}", plain().label("costly"), plain()),
        ("{networks: [198.51.100.0/24]}", plain().ip("198.51.100.200"), plain().ip("198.51.101.1")),
        ("{caller: authenticated}", plain().with("subject", "7"), plain().with("bearer", "true")),
        ("{upgrade: true}", plain().with("upgrade", "websocket"), plain()),
        ("{facts: {plan: [free]}}", plain().with("plan", "free"), plain().with("plan", "pro")),
        ("{methods: [POST], paths: [/a]}", Facts::post("/a"), Facts::post("/b")),
    ];
    for (condition, matching, other) in &conditions {
        for (word, refused, passed) in [("when", matching, other), ("unless", other, matching)] {
            let service = Service::start(Memory, &rule(&format!("{word}: {condition}, key: all, rate: 0/min"))).await;
            assert!(!service.ask(refused).await.passed(), "{word}: {condition}");
            assert!(service.ask(passed).await.passed(), "{word}: {condition}");
        }
    }
}

#[tokio::test]
async fn no_spelling_of_a_path_escapes_its_rule() {
    let service = Service::start(Memory, &rule("when: {paths: [/login]}, key: ip, rate: 2/min")).await;
    assert!(service.ask(&Facts::get("/login")).await.passed());
    assert!(service.ask(&Facts::get("/login?a=1")).await.passed());
    for path in ["/login?a=2", "/login/", "//login", "/%6cogin", "/LOGIN", "/login;v=1", "/./login", "/x/../login"] {
        assert!(!service.ask(&Facts::get(path)).await.passed(), "{path}");
    }
    assert!(service.ask(&Facts::get("/logins")).await.passed());
}

#[tokio::test]
async fn an_exemption_takes_whole_segments_and_no_ambiguous_path() {
    let service = Service::start(Memory, &(rule("key: all, rate: 0/min") + "exempt: [{paths: [/metrics/**]}]")).await;
    for path in ["/metrics", "/METRICS/prometheus", "/metrics?format=text"] {
        assert!(service.ask(&Facts::get(path)).await.passed(), "{path}");
    }
    for path in ["/metricsx", "/", "/api/../metrics", "/metrics/../api", "/metrics/..%2fapi", "/metrics/\\api"] {
        assert!(!service.ask(&Facts::get(path)).await.passed(), "{path}");
    }
}

#[tokio::test]
async fn a_network_can_be_exempt() {
    let policy = rule("key: ip, rate: 1/min") + "exempt: [{networks: [198.51.100.0/24]}]";
    let service = Service::start(Memory, &policy).await;
    assert_eq!(service.admitted(5, &Facts::get("/").ip("198.51.100.7")).await, 5);
    assert_eq!(service.admitted(2, &Facts::get("/").ip("198.51.101.7")).await, 1);
}

#[tokio::test]
async fn an_unknown_domain_passes_and_is_reported() {
    let service = Service::start(Memory, &rule("key: all, rate: 0/min")).await;
    assert!(service.ask_in("egde", &Facts::get("/")).await.passed());
    assert_eq!(service.metric("edgeward_gaps_total", &[("kind", "unknown_domain")]).await, 1);
}
