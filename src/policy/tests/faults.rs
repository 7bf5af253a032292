//! Errors and warnings name the line and the fix.

use super::{fault, limit, load};
use crate::policy::{Severity, presets};

fn assert_fault(text: &str, line: u32, message: &str) {
    let error = fault(text);
    assert!(error.at.line == line && error.message.contains(message), "not {line}: {message}, but {error}\n{text}");
}

/// Lines and messages.
fn warnings(text: &str) -> Vec<(u32, String)> {
    let remarks = load(text).remarks.into_iter().filter(|remark| remark.severity == Severity::Warning);
    remarks.map(|remark| (remark.at.line, remark.message)).collect()
}

#[test]
fn a_faulty_file_is_refused_at_its_line() {
    let rows = [
        ("", 1, "the file is empty"),
        ("# only a comment\n---\n", 1, "the file is empty"),
        ("- domain: edge", 1, "must be a map"),
        ("limits: []", 1, "add `domain: edge`"),
        ("domain: ' '", 1, "blank"),
        ("domain: edge\nversion: 2", 2, "write `version: 1`"),
        ("domain: edge\nlimit: []", 2, "did you mean `limits`?"),
        ("domain: edge\nlimits: []\nlimits: []", 3, "given twice"),
        ("domain: edge\n---\ndomain: edge", 3, "has the domain `edge` too"),
        ("domain: edge\nlimits:\n\t- name: api", 3, "spaces, not tabs"),
        ("# a\u{a0}note\ndomain:\u{a0}edge\n\nlimits: []", 2, "no-break spaces"),
        ("```yaml\ndomain: edge\n```", 1, "Markdown fence"),
        ("domain: edge\nblock:\n  - hosts: [*.example.com]", 3, "put quotes"),
        ("domain: edge\nheaders: itef", 2, "did you mean `ietf`?"),
        ("domain: edge\nipv6_prefix: 129", 2, "from 1 to 128"),
        ("domain: edge\nallow_origins: [app.example.com]", 2, "not an origin"),
        ("domain: edge\nexempt:\n  - {}", 3, "has no condition"),
        ("domain: edge\nblock:\n  - networks: [10.0.0.0/33]", 3, "not a network"),
        ("domain: edge\nfacts:\n  ip: {header: x-real-ip}", 3, "built in"),
        ("domain: edge\nfacts:\n  plan: {claim: plan, header: x-plan}", 3, "one source"),
        ("domain: edge\nlimits:\n  - {name: api, rate: 1/s}", 3, "add `key: ip`"),
        ("domain: edge\nlimits:\n  - {name: 'a\"b', key: ip, rate: 1/s}", 3, "will not do as a name"),
        ("domain: edge\nlimits:\n  - {name: api, key: [all, ip], rate: 1/s}", 3, "write it alone"),
        (
            "domain: edge\nlimits:\n  - {name: api, key: subject, when: {caller: anonymous}, rate: 1/s}",
            3,
            "never count",
        ),
        ("domain: edge\nlimits:\n  - {name: a, key: ip, rate: 1/s}\n  - {name: a, key: ip, rate: 2/s}", 4, "line 3"),
        ("domain: edge\nconcurrency:\n  - {name: open, key: all}", 3, "add `max: 200`"),
        ("domain: edge\nlogins:\n  - {name: login, account: {field: email}}", 3, "names no path"),
        ("domain: edge\nlogins:\n  - name: login\n    when: {paths: [/login], labels: [a]}", 4, "never match"),
    ];
    rows.into_iter().for_each(|(text, line, message)| assert_fault(text, line, message));
}

#[test]
fn a_faulty_limit_is_refused_at_its_line() {
    let rates = [
        ("300", "not a rate"),
        ("-1/s", "not a whole number"),
        ("1.5/s", "not a whole number"),
        ("1,000/min", "not a whole number"),
        ("30000000000/s", "the most is 4294967295"),
        ("4294967296/s", "the most is 4294967295"),
        ("10/fortnight", "not a period"),
        ("10/0s", "out of range"),
        ("10/2y", "out of range"),
        ("[]", "the list is empty"),
        ("[1/min, 2/60s]", "the same period"),
    ];
    rates.into_iter().for_each(|(rate, message)| assert_fault(&limit(&format!("rate: {rate}")), 5, message));
    assert_fault(&limit("rate: 1/month\nalgorithm: token_bucket"), 6, "must be fixed_window");

    let settings = [
        ("rate: 2/s", "start a new item with `-`"),
        ("algoritm: token_bucket", "did you mean `algorithm`?"),
        ("algorithm: token-bucket", "did you mean `token_bucket`?"),
        ("burst: 5", "belongs to a token bucket"),
        ("segments: 5", "belongs to a sliding window"),
        ("segments: 61\nalgorithm: sliding_window", "from 1 to 60"),
        ("cost: -1", "whole number"),
        ("queue: 10001", "from 0 to 10000"),
        ("shadow: maybe", "true or false"),
        ("fallback: 1/s\nstore: local", "has no effect"),
        ("fallback: 1/s\non_store_failure: deny", "has no effect"),
        ("fallback: [1/s, 9/min]", "more rates than `rate`"),
        ("on_store_failure: deny\nstore: local", "has no effect"),
        ("refuse: {status: 503}", "Envoy answers 429"),
        ("refuse: {headers: {content-length: 1}}", "Envoy sets"),
        ("when: {path: /a}", "did you mean `paths`?"),
        ("when: {paths: []}", "the list is empty"),
        ("when: {paths: [api/**]}", "begin with a slash"),
        ("when: {paths: [/a/**/b]}", "before its end"),
        ("when: {paths: ['/a?b=1']}", "without query"),
        ("when: {paths: ['/users/{id}']}", "placeholder"),
        ("when: {paths: '/a, /b'}", "several paths"),
        ("when: {methods: [PSOT]}", "did you mean `POST`?"),
        ("when: {hosts: ['https://example.com']}", "never be a host"),
        ("when: {facts: {ip: [10.0.0.1]}}", "use `networks`"),
        ("when: {facts: {remote_address: [10.0.0.1]}}", "use `networks`"),
        ("when: {facts: {principal: [alice]}}", "use `subject`"),
        ("when: {fields: {grant_type: [password]}}", "never match"),
        ("unless: {paths: [/a/**]}\nwhen: {paths: [/a/b]}", "`unless` covers all of `when`"),
    ];
    settings.into_iter().for_each(|(rest, message)| assert_fault(&limit(&format!("rate: 1/s\n{rest}")), 6, message));
}

#[test]
fn rules_that_defeat_each_other_are_refused() {
    let exempt = limit("rate: 1/s\nwhen: {paths: [/health/deep]}") + "exempt:\n  - paths: [/health/**]";
    assert_fault(&exempt, 3, "line 8 exempts all its requests");
    let early = limit("rate: 1/s\ncost: {fact: tokens}") + "facts:\n  tokens: {response_header: x-tokens}";
    assert_fault(&early, 3, "add `charge: after`");
}

#[test]
fn an_error_shows_file_line_and_column_and_no_control_character() {
    let shown = fault("domain: edge\nheaders: \"\\e[2J\"").to_string();
    assert!(shown.starts_with("policy.yaml:2:10: `\\u{1b}[2J`"), "{shown}");
}

#[test]
fn a_doubtful_policy_loads_with_one_warning() {
    let declared = |rest: &str| limit(rest) + "facts:\n  tier: {header: x-tier}\n";
    let rows = [
        ("domain: edge".to_owned(), 1, "has no rules"),
        (limit("rate: 1/s\nwhen: {facts: {plan: [free]}}"), 6, "declare it under `facts`"),
        (limit("rate: 1/s").replace("key: ip", "key: principle"), 3, "did you mean `principal`?"),
        (limit("rate: 5/s\ncost: 6"), 3, "refuses every request"),
        (declared("rate: 1/s").replace("key: ip", "key: tier"), 3, "fresh counter"),
        (declared("rate: 1/s\nunless: {facts: {tier: [gold]}}"), 6, "escapes by sending `tier`"),
        (declared("rate: 1/s") + "exempt:\n  - facts: {tier: [gold]}", 9, "escapes by sending `tier`"),
        (declared("rate: 1/s\ncost: {fact: tier}"), 3, "chooses what `api` charges"),
    ];
    for (text, line, message) in rows {
        let found = warnings(&text);
        assert!(matches!(&found[..], [(at, said)] if *at == line && said.contains(message)), "{found:?}\n{text}");
    }
}

#[test]
fn only_a_checked_fact_or_an_enforced_ip_limit_stops_fresh_counters() {
    let rows = [
        ("{claim: key}", "", 0),
        ("{header: x-key, verified: true}", "", 0),
        ("{header: x-key}", "- {name: ip, key: ip, rate: 9/s}", 0),
        ("{header: x-key}", "- {name: ip, key: ip, rate: 9/s, shadow: true}", 1),
        ("{cookie: key}", "- {name: ip, key: ip, rate: 9/s, when: {paths: [/a]}}", 1),
    ];
    for (source, behind, expected) in rows {
        let text = format!(
            "domain: edge\nfacts: {{api_key: {source}}}\nlimits:\n- {{name: a, key: api_key, rate: 1/s}}\n{behind}"
        );
        assert_eq!(warnings(&text).len(), expected, "{text}");
    }
}

#[test]
fn every_preset_loads_without_warnings_or_redis() {
    for preset in presets::ALL {
        assert_eq!(warnings(preset.text), [], "{}", preset.name);
        assert!(load(preset.text).needs_redis.is_none(), "{}", preset.name);
    }
    assert_eq!(load(&limit("rate: 1/s\nstore: shared")).needs_redis.unwrap().at.line, 6);
}

#[test]
fn an_alias_bomb_is_refused() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    let of_lists = format!("a0: &a0 [x]\n{}", levels.collect::<String>());
    let of_text = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(1_000));
    for bomb in [of_lists, of_text] {
        assert!(fault(&bomb).message.contains("with its aliases expanded"));
    }
    assert_fault("domain: edge\nlimits: &loop [*loop]", 2, "within itself");
}

#[test]
fn deep_nesting_is_refused_however_it_is_built() {
    let by_alias = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect::<String>();
    for text in ["- ".repeat(100_000), "[".repeat(100) + &"]".repeat(100), format!("a0: &a0 x\n{by_alias}")] {
        assert!(fault(&text).message.contains("more than 64 deep"), "{}", fault(&text));
    }
    assert_eq!(fault(&"[".repeat(100_000)).at.line, 1);
}
