//! What loads, what fails, and what earns a warning.

use edgeward::policy::{LoadOptions, Notice, Policy, SourceFile};
use serde_json::json;

fn load(rules: &str) -> Result<Policy, Notice> {
    Policy::from_text("shop.yaml", &format!("domain: shop\ndescriptors: {rules}"))
}

fn limits(policy: &Policy) -> Vec<String> {
    let limits = policy.domains().flat_map(|domain| domain.tree.limits());
    limits.map(|limit| format!("{} {}/{}", limit.path, limit.requests_per_unit(), limit.unit_name())).collect()
}

fn remarks(policy: &Policy) -> Vec<String> {
    policy.remarks.iter().map(Notice::to_string).collect()
}

#[track_caller]
fn assert_fails(loaded: Result<Policy, Notice>, reason: &str) {
    let message = loaded.err().unwrap_or_else(|| panic!("loaded, though `{reason}` was expected")).to_string();
    assert!(message.contains(reason), "{message}");
}

#[test]
fn values_keep_their_spelling() {
    for value in ["200", "007", "0x1F", "True", "yes", "1_000", "10.0.0.1", "12:30", "2024-01-02", "1.50", "089"] {
        let policy = load(&format!("\n- key: {value}\n  value: {value}\n  rate_limit: {{unlimited: true}}")).unwrap();
        assert_eq!(limits(&policy), [format!("shop.{value}_{value} 0/UNKNOWN")]);
    }
}

#[test]
fn a_null_or_empty_value_leaves_a_rule_for_the_key() {
    for (value, path) in [("", "a"), ("~", "a"), ("null", "a"), ("''", "a"), ("'null'", "a_null"), ("' '", "a_ ")] {
        let policy = load(&format!("\n- key: a\n  value: {value}\n  rate_limit: {{unlimited: true}}")).unwrap();
        assert_eq!(limits(&policy), [format!("shop.{path} 0/UNKNOWN")]);
    }
}

#[test]
fn counts_and_units_are_read_as_yaml_1_1_reads_them() {
    for (count, unit, read) in [
        ("1_000", "second", "1000/SECOND"),
        ("0x10", "MINUTE", "16/MINUTE"),
        ("010", "Hour", "8/HOUR"),
        ("0b11", "day", "3/DAY"),
        ("+5", "week", "5/WEEK"),
        ("'7'", "month", "7/MONTH"),
        ("0", "year", "0/YEAR"),
    ] {
        let policy = load(&format!("[{{key: a, rate_limit: {{unit: {unit}, requests_per_unit: {count}}}}}]")).unwrap();
        assert_eq!((limits(&policy), remarks(&policy)), (vec![format!("shop.a {read}")], vec![]));
    }
}

#[test]
fn flags_take_every_yaml_1_1_spelling() {
    for (spellings, meant) in [("true True YES y On", true), ("false FALSE no N off ~", false)] {
        for flag in spellings.split(' ') {
            let policy = load(&format!("[{{key: a, shadow_mode: {flag}, rate_limit: {{unlimited: true}}}}]")).unwrap();
            assert_eq!(policy.domain(b"shop").unwrap().tree.limits().next().unwrap().shadow, meant, "{flag}");
        }
    }
}

#[test]
fn empty_and_null_mean_absent() {
    let policy = load(
        "
- {key: a, rate_limit: null, descriptors: [], metadata: {}}
- {key: b, descriptors: null, rate_limit: {unit: day, requests_per_unit: 1, name: '', replaces: []}}
- {key: c, rate_limit: {unlimited: true, unit: never}}",
    )
    .unwrap();
    assert_eq!(limits(&policy), ["shop.b 1/DAY", "shop.c 0/UNKNOWN"]);
    for text in ["domain: shop", "domain: shop\ndescriptors:", "domain: shop\ndescriptors: []"] {
        assert!(Policy::from_text("shop.yaml", text).unwrap().domain(b"shop").is_some());
    }
}

#[test]
fn anchors_and_merges_work() {
    let policy = load(
        "
- {key: a, rate_limit: &daily {unit: day, requests_per_unit: 1}}
- {key: b, rate_limit: *daily}
- {key: c, rate_limit: {<<: *daily, requests_per_unit: 2}}",
    );
    assert_eq!(limits(&policy.unwrap()), ["shop.a 1/DAY", "shop.b 1/DAY", "shop.c 2/DAY"]);
}

#[test]
fn metadata_is_free_form() {
    let rules =
        "[{key: a, rate_limit: {unlimited: true}, metadata: {n: 1.5, h: 0x10, b: yes, s: '7', l: [~, {key: x}]}}]";
    let policy = load(rules).unwrap();
    let metadata = &policy.domain(b"shop").unwrap().tree.limits().next().unwrap().metadata;
    assert_eq!(json!(metadata), json!({"n": 1.5, "h": 16.0, "b": true, "s": "7", "l": [null, {"key": "x"}]}));
}

#[test]
fn what_the_reference_ignores_loads_with_a_warning() {
    let daily = "rate_limit: {unit: day, requests_per_unit: 1}";
    for (rules, warning) in [
        (
            "[{key: a, rate_limit: {unit: day, requests_per_unit: 1, shadow_mode: true}}]".into(),
            "`shadow_mode` is ignored",
        ),
        (format!("[{{key: a, unlimited: true, {daily}}}]"), "move it into `rate_limit`"),
        (format!("[{{key: b, key: a, {daily}}}]"), "given again"),
        (format!("[{{key: a, {daily}}}, {{key: b, shadow_mode: true}}]"), "only beside a `rate_limit`"),
        (format!("[{{key: a, {daily}}}]\nshadow_mode: true"), "`shadow_mode` is ignored"),
        (format!("[{{key: a, {daily}}}]\n---\ndomain: [broken"), "only the first document"),
    ] {
        let policy = load(&rules).unwrap();
        assert_eq!(limits(&policy), ["shop.a 1/DAY"]);
        assert!(!policy.domain(b"shop").unwrap().tree.limits().any(|limit| limit.shadow));
        assert!(matches!(&remarks(&policy)[..], [only] if only.contains(warning)), "{rules}: {:?}", remarks(&policy));
    }
}

#[test]
fn a_missing_count_is_zero_and_warned_of() {
    let policy = load("[{key: a, rate_limit: {unit: day}}]").unwrap();
    assert_eq!(limits(&policy), ["shop.a 0/DAY"]);
    assert!(remarks(&policy)[0].contains("refuses every request"));
}

#[test]
fn envoy_gateways_name_for_the_file_earns_no_warning() {
    assert_eq!(remarks(&load("[{key: a, rate_limit: {unlimited: true}}]\nname: listener").unwrap()), [""; 0]);
}

#[test]
fn a_fault_names_its_line_and_cause() {
    for (rule, reason) in [
        ("{key: a, Value: b}", "did you mean `value`?"),
        ("{key: a, rate_limit: {unit: day, request_per_unit: 1}}", "did you mean `requests_per_unit`?"),
        ("a", "must be a map"),
        ("{value: a}", "has no `key`"),
        ("{key: ''}", "the key is empty"),
        ("{key: [a]}", "single value"),
        ("{key: first, value: rule}", "declared twice"),
        ("{key: a, rate_limit: {}}", "has no `unit`"),
        ("{key: a, rate_limit: {unit: minutes}}", "did you mean `MINUTE`?"),
        ("{key: a, rate_limit: {unit: unknown}}", "not known here"),
        ("{key: a, rate_limit: {unit: day, unlimited: true}}", "contradicts"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: -1}}", "from 0 to 4294967295"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: 1.5}}", "from 0 to 4294967295"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}}", "from 0 to 4294967295"),
        ("{key: a, rate_limit: {unit: day, requests_per_unit: 30000000000}}", "from 0 to 4294967295"),
        ("{key: a, rate_limit: {unit: day, replaces: [{}]}}", "has no `name`"),
        ("{key: a, rate_limit: {unit: day, replaces: [{name: ''}]}}", "another limit"),
        ("{key: a, rate_limit: {unit: day, name: x, replaces: [{name: x}]}}", "another limit"),
        ("{key: a, value: b, share_threshold: true}", "needs a `*`"),
        ("{key: a, shadow_mode: maybe}", "not a flag"),
        ("{key: a, metadata: text}", "must be a map"),
        ("{key: a, rate_limit: {rate: 3/5m}}", "needs `counting: exact`"),
        ("{key: a, rate_limit: {rate: 3/5m, unit: day}}\ncounting: exact", "repeats `rate`"),
        ("{key: a, rate_limit: {rate: 3/5m, unlimited: true}}\ncounting: exact", "contradicts"),
        ("{key: a, rate_limit: {rate: 3/5m, burst: 9}}\ncounting: exact", "`burst`"),
        ("{key: a, rate_limit: {unlimited: true, algorithm: token_bucket}}\ncounting: exact", "contradicts"),
    ] {
        let rules = format!("\n- key: first_rule\n- {rule}");
        assert_fails(load(&rules), reason);
        assert_fails(load(&rules), "shop.yaml:4:");
    }
}

#[test]
fn a_file_needs_a_domain() {
    for (text, reason) in [("", "is empty"), ("descriptors: []", "has no `domain`"), ("domain: ''", "blank")] {
        assert_fails(Policy::from_text("shop.yaml", text), reason);
    }
}

#[test]
fn files_share_a_domain_only_where_merging_is_on_and_their_top_levels_differ() {
    let file = |key: &str, more: &str| {
        SourceFile::new(
            key,
            format!("domain: shop\ndescriptors: [{{key: {key}, rate_limit: {{unlimited: true}}}}]\n{more}"),
        )
    };
    let merged =
        |files: &[SourceFile]| Policy::load_with("", files, LoadOptions { merge_domains: true, ..Default::default() });
    assert_fails(Policy::load("", &[file("a", ""), file("b", "")]), "has the domain `shop` too");
    assert_eq!(limits(&merged(&[file("a", ""), file("b", "")]).unwrap()), ["shop.a 0/UNKNOWN", "shop.b 0/UNKNOWN"]);
    assert_fails(merged(&[file("a", ""), file("a", "")]), "declared twice");
    assert_fails(merged(&[file("a", ""), file("b", "counting: exact")]), "make them agree");
}
