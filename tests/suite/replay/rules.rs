//! Each kind of rule on the log's clock, what a log cannot tell, and `--against`.

use serde_json::{Value, json};

use super::{counts, line, printed, refused, replay, report_of, rule, run};
use crate::support::*;

fn lacks<'a>(report: &'a Value, name: &str) -> (Vec<&'a str>, bool) {
    let rule = rule(report, name);
    let facts = rule["lacks"].as_array().unwrap().iter().map(|lack| lack["fact"].as_str().unwrap());
    (facts.collect(), !rule["result"].is_null())
}

#[test]
fn a_queue_waits_on_the_logs_clock() {
    let policy = "domain: edge
limits: [{name: costly, key: all, rate: 1/10m, algorithm: token_bucket, queue: 2, store: shared}]";
    // One passes, two wait and two find the queue full. Then one finds room behind the second, and one does not.
    let log = [0, 0, 0, 0, 0, 11, 11, 60].map(|minute| line(minute * MINUTE, json!({}))).concat();
    let report = replay(policy, &log, &[]);
    assert_eq!([&report["refused"], &rule(&report, "costly")["result"]["met"]], [3, 8]);

    let without = policy.replace("queue: 2, ", "");
    let files = [("log", log.as_bytes()), ("old", without.as_bytes())];
    let change = &report_of(policy, &files, &["log", "--against=old"])["against"];
    assert_eq!([&change["newly_refused"]["requests"], &change["no_longer_refused"]["requests"]], [0, 2]);
}

#[test]
fn a_stream_holds_its_place_for_as_long_as_it_is_logged() {
    let policy = "domain: edge\nconcurrency: [{name: open, key: all, max: 1}]";
    let short = |minute| line(minute * MINUTE, json!({"duration": 5}));
    let stream = |minutes| line(0, json!({"duration": minutes * MINUTE, "request_id": "a"}));
    let once = replay(policy, [short(1), short(3), stream(4), short(4)].concat(), &[]);
    assert_eq!((&once["refused"], &rule(&once, "open")["result"]["suggestion"]), (&json!(2), &json!("max: 2")));

    let at_intervals: String = (1..=60).map(|minute| stream(minute) + &short(minute)).collect();
    let report = replay(policy, at_intervals, &[]);
    assert_eq!([&report["requests"], &report["refused"]], [61, 59]);
}

#[test]
fn a_limiters_answer_is_not_taken_for_the_applications() {
    let policy = "domain: edge
logins: [{name: login, when: {paths: [/login]}, failure: {status: [401]}, per_ip: {after: 2, lock_for: 1m}}]";
    let attempt = |second, flags| {
        line(
            second * SECOND,
            json!({"method": "POST", "path": "/login", "response_code": 401, "response_flags": flags}),
        )
    };
    let log = [(0, "-"), (1, "UAEX"), (2, "UAEX"), (3, "-"), (4, "UAEX"), (5, "-"), (64, "-")];
    let report = replay(policy, log.map(|(second, flags)| attempt(second, flags)).concat(), &[]);
    assert_eq!([&report["refused"], &report["refused_in_log"], &report["refused_in_both"]], [2, 3, 1]);
}

#[test]
fn parallel_logins_wait_for_each_other_wherever_the_account_is() {
    for account in ["{field: user.email}", "{header: x-user}", "{basic: true}"] {
        let policy = format!(
            "domain: edge\nlogins: [{{name: login, when: {{paths: [/login]}}, account: {account}, \
             failure: {{status: [401]}}, lockout: {{after: 1}}, per_ip: {{after: 2, lock_for: 1m}}}}]"
        );
        let burst = |status| {
            line(0, json!({"method": "POST", "path": "/login?user.email=a", "response_code": status, "duration": 100}))
                .repeat(5)
        };
        assert_eq!(replay(&policy, burst(200), &[])["refused"], 0, "{account}");
        assert_eq!(replay(&policy, burst(401), &[])["refused"], 3, "{account}");
    }
}

#[test]
fn a_challenge_or_a_shadow_rule_refuses_nobody() {
    let policy = "domain: edge
limits: [{name: trial, key: ip, rate: 1/min, shadow: true}]
signups: [{name: register, when: {paths: [/register]}, rate: 9/hour, challenge: {path: /challenge, after: 1}}]";
    let report = replay(policy, line(0, json!({"method": "POST", "path": "/register"})).repeat(3), &[]);
    assert_eq!([&report["refused"], &rule(&report, "register")["result"]["challenged"]], [0, 2]);
    assert_eq!(refused(&report, "trial"), [("ip=192.0.2.1", 2)]);
}

#[test]
fn what_the_log_lacks_is_named_for_each_rule() {
    let log = "192.0.2.1 - - [01/Mar/2026:00:00:00 +0000] \"POST /auth/login HTTP/1.1\" 401 1 \"-\" \"-\"\n".repeat(40);
    let report = replay(BUILT_IN, &log, &[]);
    assert_eq!(lacks(&report, "global"), (vec!["identity or subject"], false));
    assert_eq!(lacks(&report, "costly"), (vec!["label"], false));
    assert_eq!(lacks(&report, "sockets"), (vec!["label", "duration"], false));
    assert_eq!(lacks(&report, "login"), (vec!["account"], false));
    assert_eq!(lacks(&report, "hub"), (vec!["identity or subject", "label"], true));
    assert_eq!(lacks(&report, "register"), (vec![], true));
    assert_eq!(refused(&report, "auth-ip"), [("ip=192.0.2.1", 10)]);
    let text = printed(run(BUILT_IN, &[("log", log.as_bytes())], &["log"]));
    assert!(text.contains("login (login): the log has no account") && text.contains("whole seconds"), "{text}");

    let policy = "domain: edge
block: [{hosts: [old.test]}]
descriptors: [{key: user, rate_limit: {unit: second, requests_per_unit: 1}}]
logins:
  - {name: form, when: {paths: [/auth/login]}, failure: {location: [/denied]}, otherwise: failure, per_ip: {after: 1}}
  - {name: token, when: {paths: [/auth/login], fields: {grant_type: [password]}}, failure: {status: [401]}, per_ip: {after: 1}}";
    let report = replay(policy, &log, &[]);
    for (name, fact) in [("block", "host"), ("user", "descriptors"), ("form", "location"), ("token", "body")] {
        assert_eq!(lacks(&report, name), (vec![fact], false));
    }
    assert_eq!(report["refused"], 0);
}

#[test]
fn against_lists_what_only_one_policy_refuses() {
    let old = "domain: edge\nlimits: [{name: reads, when: {methods: [GET]}, key: ip, rate: 2/min}]";
    let new = "domain: edge
limits:
  - {name: reads, when: {methods: [GET]}, key: ip, rate: 4/min}
  - {name: writes, when: {methods: [PUT]}, key: tenant, rate: 1/min}";
    let log = line(0, json!({})).repeat(5) + &line(1, json!({"method": "PUT", "tenant": 7})).repeat(4);
    let files = [("log", log.as_bytes()), ("old", old.as_bytes())];
    let report = report_of(new, &files, &["log", "--against", "old"]);
    let change = &report["against"];
    assert_eq!([&report["refused"], &change["refused_before"]], [4, 3]);
    assert_eq!(counts(&rule(&change["newly_refused"], "writes")["top"]), [("tenant=7", 3)]);
    assert_eq!(counts(&rule(&change["no_longer_refused"], "reads")["top"]), [("ip=192.0.2.1", 2)]);
    let text = printed(run(new, &files, &["log", "--against", "old"]));
    assert!(text.contains("Newly refused: 3 requests\n  writes (limit): 3 requests from 1 caller\n"), "{text}");
}
