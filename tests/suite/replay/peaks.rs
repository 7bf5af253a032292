//! The callers' peaks, and the promise of the suggested limit.

use std::{array, mem};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{line, replay, rule};
use crate::support::*;

const CALLERS: u32 = 2_000;

/// Each with the settings that the suggestion replaces, and whether one less must refuse too many.
const RULES: [(&str, &str, &str, bool); 8] = [
    ("limits", "", "rate: 3/min", true),
    ("limits", "algorithm: sliding_window, segments: 6,", "rate: 3/min", true),
    ("limits", "cost: {fact: size},", "rate: 3/min", true),
    ("limits", "cost: {fact: size}, charge: after,", "rate: 3/min", false),
    ("limits", "algorithm: token_bucket,", "rate: 3/min, burst: 1", false),
    ("limits", "", "rate: [2/s, 3/min]", false),
    ("concurrency", "", "max: 1", true),
    ("signups", "when: {paths: [/]},", "rate: 1/min", true),
];

/// Most callers send a request or two, and a few send bursts of any length and pace.
fn traffic() -> String {
    let (mut random, mut lines) = (StdRng::seed_from_u64(9), Vec::new());
    for caller in 0..CALLERS {
        let (mut time, pace) = (random.random_range(0..10 * MINUTE), random.random_range(2..3_000));
        for _ in 0..random.random_range(1..=if caller % 50 == 0 { 90 } else { 2 }) {
            time += random.random_range(1..pace);
            let (duration, status) = (random.random_range(0..9_000), [201, 201, 422][random.random_range(0..3)]);
            let changes = json!({
                "method": "POST", "ip": std::net::Ipv4Addr::from(0x0a00_0000 + caller), "duration": duration,
                "response_code": status, "size": random.random_range(1..9),
            });
            lines.push((time + duration, line(time, changes)));
        }
    }
    lines.sort();
    lines.into_iter().map(|(_, line)| line).collect()
}

/// As shadow rules, which do not affect each other, all of them share one replay.
fn results(log: &str, settings: [String; RULES.len()]) -> [Value; RULES.len()] {
    let (mut policy, mut section) = ("domain: edge\n".to_owned(), "");
    for (index, ((kind, fixed, ..), settings)) in RULES.into_iter().zip(settings).enumerate() {
        if mem::replace(&mut section, kind) != kind {
            policy += &format!("{kind}:\n");
        }
        policy += &format!("- {{name: r{index}, shadow: true, key: ip, {fixed} {settings}}}\n");
    }
    let report = replay(&policy, log, &[]);
    array::from_fn(|index| rule(&report, &format!("r{index}"))["result"].clone())
}

#[test]
fn the_suggested_limit_spares_all_but_one_caller_in_a_thousand() {
    let (log, allowed) = (traffic(), u64::from(CALLERS / 1_000));
    let callers_refused = |result: &Value| result["callers_refused"].as_u64().unwrap();
    let before = results(&log, RULES.map(|(_, _, first, _)| first.to_owned()));
    let suggestion = |index: usize| before[index]["suggestion"].as_str().unwrap().to_owned();
    let one_less = |index: usize| {
        let limit = before[index]["peaks"][0]["suggested"].as_u64().unwrap();
        suggestion(index).replacen(&limit.to_string(), &(limit - 1).to_string(), 1)
    };
    let (suggested, lower) = (results(&log, array::from_fn(suggestion)), results(&log, array::from_fn(one_less)));
    for (index, (.., is_tight)) in RULES.into_iter().enumerate() {
        assert!(before[index]["callers"] == CALLERS && callers_refused(&before[index]) > allowed, "{}", before[index]);
        assert!(callers_refused(&suggested[index]) <= allowed, "rule {index}: {}", suggested[index]);
        assert!(!is_tight || callers_refused(&lower[index]) > allowed, "rule {index}: {}", lower[index]);
    }
}

#[test]
fn percentiles_are_of_each_callers_busiest_window() {
    let sent =
        |caller| [(1, 40), (2, 30), (11, 20), (500, 2), (1_000, 1)].into_iter().find(|(up_to, _)| caller < *up_to);
    let lines_of = |caller: u32, time| line(time, json!({"subject": caller})).repeat(sent(caller).unwrap().1);
    let log: String =
        [0, MINUTE].iter().flat_map(|&time| (0..1_000).map(move |caller| lines_of(caller, time))).collect();
    let report = replay("domain: edge\nlimits: [{name: it, key: subject, rate: 25/min}]", log, &["--top=1"]);
    let result = &rule(&report, "it")["result"];
    assert_eq!(result["peaks"], json!([{"per": "min", "p50": 1, "p99": 20, "p99_9": 30, "max": 40, "suggested": 30}]));
    assert_eq!(result["top"], json!([{"caller": "subject=0", "count": 30, "requests": 80}]));
    assert_eq!([&result["refused"], &result["callers_refused"]], [40, 2]);
}
