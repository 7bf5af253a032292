//! Facts that a policy declares: missing ones, secret ones, and those that a caller can invent.

use std::fs;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use edgeward::policy::{Policy, Severity};

use crate::support::envoy::EnvoyConfig;
use crate::support::grpc::Client;
use crate::support::metrics::Scrape;
use crate::support::process::{Port, Process, edgeward};
use crate::support::redis::Redis;
use crate::support::*;

const BY_API_KEY: &str = "domain: edge
facts:
  api_key: {header: x-api-key, secret: true}
concurrency:
  - {name: open, key: api_key, max: 5}
limits:
  - {name: keys, key: api_key, if_missing: refuse, rate: 2/day}
";
const SECRET: &str = "sk-live-0f9a7c";

fn warnings(policy: &str) -> Vec<String> {
    let remarks = Policy::from_text("policy.yaml", policy).unwrap().remarks.into_iter();
    remarks.filter(|remark| remark.severity == Severity::Warning).map(|remark| remark.message).collect()
}

#[tokio::test]
async fn a_request_without_the_fact_that_it_is_counted_by_can_be_refused() {
    let config = EnvoyConfig::default()
        .edit("descriptor_key: origin, header_name: origin", "descriptor_key: api_key, header_name: x-api-key");
    let site = Site::around(Service::start(StoreKind::Redis, BY_API_KEY).await, config).await;
    for request in [Request::get("/"), Request::get("/").header("x-api-key", "")] {
        let refusal = site.send(&request).await;
        assert_eq!((refusal.status, &*refusal.code(), refusal.retry_after()), (429, "unreadable_request", None));
        assert!(refusal.text().contains("api_key"), "{}", refusal.text());
    }
    for key in ["one", "another"] {
        assert_eq!(site.admitted(3, &Request::get("/").header("x-api-key", key)).await, 2);
    }
}

#[tokio::test]
async fn a_secret_fact_is_in_no_reply_metric_log_or_redis_entry() {
    let (redis, folder) = (Redis::start().await, tempfile::tempdir().unwrap());
    let (grpc, http, policy) = (Port::reserve(), Port::reserve(), folder.path().join("policy.yaml"));
    fs::write(&policy, BY_API_KEY).unwrap();
    let mut command = edgeward(&["serve", "--log-level", "debug", "--redis", &redis.url(), "--redis-timeout", "30s"]);
    command.args(["--listen", &grpc.address().to_string(), "--http", &http.address().to_string()]);
    let mut process = Process::spawn(command.arg("--policy").arg(policy));
    process.wait_until_listening(grpc.address()).await;

    let (client, mut shown) = (Client::new(grpc.address()), Vec::new());
    // The unknown label makes it log a warning about the request.
    let request = Facts::get(&format!("/?key={SECRET}")).with("api_key", SECRET).label("unknown");
    for _ in 0..5 {
        let reply = client.ask(&request).await;
        let tickets = reply.metadata.values().map(|lease| URL_SAFE_NO_PAD.decode(&lease[2..]).unwrap());
        shown.extend(tickets.map(|ticket| String::from_utf8_lossy(&ticket).into_owned()));
        shown.extend([reply.text(), format!("{reply:?}")]);
    }
    assert!(shown.iter().any(|text| text.contains("rate_limited")));
    assert!(process.output().contains("unknown_label"));
    assert!(redis.lifetimes().len() >= 2);

    assert_eq!(redis.command(&["CONFIG", "SET", "rdbcompression", "no"]), "OK");
    let everything = "local all = {}
        for i, key in ipairs(redis.call('KEYS', '*')) do all[i] = key .. redis.call('DUMP', key) end
        return all";
    shown.extend([redis.command(&["EVAL", everything, "0"]), Scrape::of(http.address()).await.0, process.output()]);
    for text in shown {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
fn a_key_that_a_caller_can_invent_is_warned_of_unless_something_stands_behind_it() {
    let found = warnings(BY_API_KEY);
    assert_eq!(found.iter().filter(|warning| warning.contains("by inventing `api_key`")).count(), 2, "{found:?}");

    let by_address = |when: &str| format!("{BY_API_KEY}  - {{name: address, key: ip, rate: 100/min{when}}}");
    assert_eq!(warnings(&by_address(", when: {paths: [/some/**]}")), found);
    assert_eq!(warnings(&by_address(", shadow: true")), found);
    for safe in [by_address(""), BY_API_KEY.replace("secret:", "verified:"), BY_API_KEY.replace("header:", "claim:")] {
        assert_eq!(warnings(&safe), [""; 0], "{safe}");
    }
}

#[test]
fn an_exemption_or_a_cost_that_a_caller_can_invent_is_warned_of() {
    let found = warnings(
        "domain: edge
facts: {tier: {cookie: tier}, size: {query: size}}
exempt: [{facts: {tier: [gold]}}]
limits: [{name: cap, key: ip, rate: 100/min, cost: {fact: size}}]",
    );
    let [escape, cost] = &found[..] else { panic!("{found:?}") };
    assert!(escape.contains("escapes by sending `tier`") && cost.contains("chooses what `cap` charges"), "{found:?}");
}

#[test]
fn a_fact_without_a_source_is_only_a_warning() {
    let found = warnings("domain: edge\nlimits: [{name: cap, key: tenant, rate: 1/min}]");
    assert!(matches!(&found[..], [warning] if warning.contains("`tenant` has no source")), "{found:?}");
}

#[test]
fn a_cost_from_the_response_must_be_charged_afterwards() {
    let policy = "domain: edge
facts: {tokens: {response_header: x-tokens-used}}
limits: [{name: cap, key: ip, rate: 100/min, cost: {fact: tokens}}]";
    assert!(Policy::from_text("policy.yaml", policy).err().unwrap().message.contains("add `charge: after`"));
}
