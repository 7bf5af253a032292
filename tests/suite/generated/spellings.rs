//! No spelling of a path sheds a label or a defence of generated routes, or gains an exemption.

use edgeward::policy::{self, PathPattern};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::guess;
use crate::binary::policy_file;
use crate::support::envoy::{EnvoyConfig, generate};
use crate::support::process::edgeward;
use crate::support::*;

/// Apart, nested, overlapping in part, and around, within and across the defended paths.
const RESTRICTING: [(&str, &str); 9] = [
    ("api", "/api/**"),
    ("costly", "/api/export/**"),
    ("sockets", "/ws/**"),
    ("root", "/"),
    ("any-export", "/*/export"),
    ("images", "/api/*.png"),
    ("auth", "/auth/*"),
    ("sso-admin", "/sso/admin"),
    ("token", "/*/token"),
];
const LIFTING: [(&str, &str); 2] = [("internal", "/internal/**"), ("own", "/api/own/*")];
const DEFENDED: [&str; 2] = ["/auth/login", "/sso/**"];

const PATHS: [&str; 14] = [
    "/",
    "/api/export",
    "/api/export/a",
    "/api/a.png",
    "/api/export.png",
    "/api/own/a",
    "/api/own",
    "/ws",
    "/ws/export",
    "/auth/login",
    "/sso/admin",
    "/sso/token",
    "/internal/export",
    "/other",
];
const ENDINGS: [&str; 13] =
    [";", ";a=b", ";.png", "%20", "%0a", "%09;a", "%00", "%00x", ".json", "%2Epng", "%3b", "%ff", "%"];
const DETOURS: [&str; 16] = [
    "/",
    "/.",
    "/..",
    "/;",
    "/;a",
    "/.;",
    "/..;",
    "/x/..;a",
    "/%2e%2E;",
    "/.%2e",
    "/%20",
    "/%0d;",
    "/..%20",
    "\\..;",
    "/%252e%252e",
    "/%%32%65%%32%65;",
];

fn spelling(random: &mut StdRng) -> String {
    let mut path = String::new();
    for _ in 0..[1, 1, 1, 2].choose(random).copied().unwrap() {
        for segment in PATHS.choose(random).unwrap().split('/').skip(1) {
            path.push('/');
            path.extend(segment.chars().map(|c| match random.random_range(0..40) {
                0 => c.to_uppercase().to_string(),
                1 => format!("%{:02x}", u32::from(c)),
                2..20 if c == 'k' => "%E2%84%AA".into(),
                _ => c.into(),
            }));
            for additions in [&ENDINGS[..], &DETOURS] {
                path.extend(additions.choose(random).filter(|_| random.random_bool(0.2)).copied());
            }
        }
    }
    path + ["", "", "?a=/ws", "?;/..;/%00"].choose(random).unwrap()
}

fn policy_and_flags() -> (String, Vec<String>) {
    let names = |labels: &[(&str, &str)]| Vec::from_iter(labels.iter().map(|(name, _)| *name)).join(", ");
    let policy = format!(
        "domain: edge
exempt: [{{labels: [{}]}}]
limits: [{{name: labelled, when: {{labels: [{}]}}, key: all, rate: 1000000/min}}]
logins:
  - {{name: login, when: {{paths: [{}]}}, account: {{field: email}}, failure: {{status: 401}}, lockout: {{after: 1, lock_for: 1h}}}}",
        names(&LIFTING),
        names(&RESTRICTING),
        DEFENDED.join(", ")
    );
    (policy, RESTRICTING.iter().chain(&LIFTING).map(|(name, path)| format!("--label={name}={path}")).collect())
}

/// Its responses tell the route's labels, and the path as the application gets it.
async fn telling_site() -> Site {
    let (policy, flags) = policy_and_flags();
    let headers = r#"domains: ["*"]
              response_headers_to_add:
              - header: {key: x-labels, value: "=%METADATA(ROUTE:edgeward:label)%"}
              - header: {key: x-path, value: "%REQ(:PATH)%"}"#;
    let config = EnvoyConfig::generated(&policy, &Vec::from_iter(flags.iter().map(String::as_str)));
    Site::around(Service::start(StoreKind::Memory, &policy).await, config.edit(r#"domains: ["*"]"#, headers)).await
}

#[tokio::test]
async fn a_path_meets_the_labels_and_defences_of_each_of_its_readings() {
    let site = telling_site().await;
    assert_eq!(site.attempt(&guess("/auth/login")).await.status, 401);
    let (mut random, mut labels_due, mut defended, mut lifted) = (StdRng::seed_from_u64(1), 0, 0, 0);
    for _ in 0..3_000 {
        let (sent, reached) = (spelling(&mut random), site.application.reached());
        let response = site.send(&guess(&sent)).await;
        let (Some(labels), Some(path)) = (response.header("x-labels"), response.header("x-path")) else {
            assert_eq!((response.status, site.application.reached()), (400, reached), "{sent}");
            continue;
        };
        let has = |name: &str| labels[1..].split(',').any(|label| label == name);
        let facts = [(&b"path"[..], path.as_bytes())];
        let read = policy::Request::new(&facts).path.unwrap();
        let pattern = |text, any_suffix| PathPattern::parse(text, any_suffix).unwrap();
        for (name, _) in RESTRICTING.iter().filter(|(_, place)| pattern(place, false).matches(&read)) {
            assert!(has(name), "{sent} arrives as {path} with {labels}, and has shed {name}");
            labels_due += 1;
        }
        for (name, place) in LIFTING.iter().filter(|(name, _)| has(name)) {
            for reading in read.readings() {
                let facts = [(&b"path"[..], &[b"/", reading].concat()[..])];
                let is_due = pattern(place, false).matches(&policy::Request::new(&facts).path.unwrap());
                assert!(is_due, "{sent} arrives as {path}, and has gained {name}");
            }
            lifted += 1;
        }
        if DEFENDED.iter().any(|place| pattern(place, true).matches(&read)) {
            assert_eq!((response.status, site.application.reached()), (429, reached), "{sent} arrives as {path}");
            defended += 1;
        }
    }
    assert!(labels_due > 2_000 && defended > 300 && lifted > 100, "{labels_due} {defended} {lifted}");
}

#[tokio::test]
async fn an_everyday_path_gets_its_own_labels_and_no_others() {
    let site = telling_site().await;
    for (path, labels) in [
        ("/files/my%20notes/ws", "="),
        ("/files;v=1/api/export?next=/..;/%00", "="),
        ("/;jsessionid=1", "=root"),
        ("/api/reports/a%20b/ws", "=api"),
        ("/api/export/a;b/ws", "=api,costly"),
        ("/api/export?a=1", "=any-export,api,costly"),
        ("/internal/export", "=any-export,internal"),
        ("/Internal/export", "=any-export"),
        ("/sso/admin", "=sso-admin"),
    ] {
        assert_eq!(site.send(&Request::get(path)).await.header("x-labels"), Some(labels), "{path}");
    }
}

#[tokio::test]
async fn the_example_limits_a_path_that_names_another_route() {
    let policy = "domain: edge\nlimits: [{name: costly, when: {labels: [costly]}, key: all, rate: 1/day}]";
    let site = Site::start(StoreKind::Memory, policy).await;
    assert_eq!(site.admitted(2, &Request::get("/api/export")).await, 1);
    for path in ["/api/export/;/ws", "/api/export/;/auth/login", "/api/export/%20a/ws", "/internal/..;/api/export"] {
        assert_eq!(site.send(&Request::get(path)).await.status, 429, "{path}");
    }
}

#[tokio::test]
async fn a_label_that_both_brings_and_lifts_rules_lifts_only_as_written() {
    let policy = "domain: edge
limits:
  - {name: bulk, when: {labels: [bulk]}, key: ip, rate: 3/day}
  - {name: others, unless: {labels: [bulk]}, key: all, rate: 4/day}";
    let config = EnvoyConfig::generated(policy, &["--label=bulk=/bulk/**"]);
    let site = Site::around(Service::start(StoreKind::Memory, policy).await, config).await;
    for (source, (path, admitted)) in (2..).zip([("/bulk", 3), ("/BULK", 3), ("/bulk;a", 1), ("/bulk", 3)]) {
        assert_eq!(site.admitted(5, &Request::get(path).source(source)).await, admitted, "{path}");
    }
    assert_eq!(site.service.metric("edgeward_gaps_total", &[]).await, 0);
}

#[test]
fn routes_grow_with_the_paths_and_too_many_overlaps_are_an_error() {
    let policy = "domain: edge\nlimits: [{name: each, key: label, rate: 1/s}]";
    let flags = |path: fn(u32) -> String| Vec::from_iter((0..40).map(|n| format!("--label=l{n}={}", path(n))));
    let apart = flags(|n| format!("/api.v{}/*/r{n}/**", n % 3));
    let text = generate("envoy", policy, &Vec::from_iter(apart.iter().map(String::as_str)));
    assert_eq!(text.matches("- match:").count(), 40 + 2);

    let policy = policy_file(policy);
    let output = edgeward(&["envoy", "--policy", &policy.path]).args(flags(|n| format!("/*{n}*"))).output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("by `paths` in the policy"));
}
