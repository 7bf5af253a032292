//! `edgeward schema` and the loader agree.

mod walk;

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, ptr};

use edgeward::policy::{Policy, SCHEMA, presets};
use edgeward::proxy::audit::parse;
use serde_json::{Value, json};

use self::walk::{closed_maps, parts, spots};
use crate::policy_examples::in_the_manual;
use crate::support::process::edgeward;

/// Too far from any known word for the loader to suggest one, so it lists them all.
const NONSENSE: &str = "qqqqqqqqqqqq";

struct Schema {
    text: Value,
    compiled: (boon::Schemas, boon::SchemaIndex),
    /// A policy with every key.
    sample: Value,
}

impl Schema {
    fn new() -> Self {
        let text: Value = serde_json::from_str(SCHEMA).unwrap();
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.add_resource("urn:edgeward:policy", text.clone()).unwrap();
        let index = compiler.compile("urn:edgeward:policy", &mut schemas).unwrap();
        Self { text, compiled: (schemas, index), sample: parse(include_str!("every-key.yaml")).unwrap().remove(0) }
    }

    fn validate(&self, policy: &Value) -> Result<(), String> {
        self.compiled.0.validate(policy, self.compiled.1).map_err(|error| format!("{error:#}"))
    }

    fn assert_both_take(&self, name: &str, text: &str) {
        Policy::from_text(name, text).unwrap_or_else(|error| panic!("{error}"));
        for document in parse(text).unwrap() {
            self.validate(&document).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }

    fn changed(&self, at: &str, change: impl FnOnce(&mut Value)) -> Value {
        let mut policy = self.sample.clone();
        change(policy.pointer_mut(at).unwrap());
        policy
    }
}

fn fault(policy: &Value) -> Option<String> {
    Policy::from_text("policy.json", &policy.to_string()).err().map(|error| error.message)
}

fn listed_in(fault: &str) -> Option<BTreeSet<String>> {
    Some(fault.split_once("use one of ")?.1.split(", ").map(str::to_lowercase).collect())
}

#[test]
fn the_command_prints_a_schema_with_a_description_of_every_key() {
    let output = edgeward(&["schema"]).output().unwrap();
    assert!(output.status.success() && output.stdout == SCHEMA.as_bytes());
    let schema = Schema::new().text;
    for (key, property) in closed_maps(&schema).into_iter().flat_map(|map| map.as_object().unwrap()) {
        assert!(parts(&schema, property).iter().take(2).any(|part| part["description"].is_string()), "{key}");
    }
}

#[test]
fn every_preset_and_every_policy_in_the_docs_and_the_repository_validates() {
    let (schema, root) = (Schema::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
    presets::ALL.iter().for_each(|preset| schema.assert_both_take(preset.name, preset.text));
    in_the_manual().iter().for_each(|(page, text)| schema.assert_both_take(page, text));
    let examples = fs::read_dir(root.join("envoy/policies")).unwrap().map(|entry| entry.unwrap().path());
    let others = [
        "compose/policy/policy.yaml",
        "k8s/base/policy.yaml",
        "k8s/chart/policy.yaml",
        "k8s/components/ratelimit/policy.yaml",
        "fuzz/seeds/policy/layers.yaml",
        "tests/suite/schema/every-key.yaml",
    ];
    for path in examples.chain(others.map(|name| root.join(name))) {
        schema.assert_both_take(&path.display().to_string(), &fs::read_to_string(&path).unwrap());
    }
}

#[test]
fn each_map_has_the_keys_that_the_loader_knows() {
    let schema = Schema::new();
    let (spots, maps) = (spots(&schema.text, &schema.sample), closed_maps(&schema.text));
    let mut used = vec![BTreeSet::new(); maps.len()];
    for spot in spots.iter().filter(|spot| spot.value.is_object()) {
        let policy = schema.changed(&spot.at, |map| map[NONSENSE] = 1.into());
        let mut known = fault(&policy).as_deref().and_then(listed_in);
        // The loader drops this one before it looks at the keys.
        known.iter_mut().filter(|_| spot.at.is_empty()).for_each(|known| _ = known.insert("name".into()));
        let map = spot.part_with("properties").map(|part| &part["properties"]);
        assert_eq!(map.map(|map| map.as_object().unwrap().keys().cloned().collect()), known, "{}", spot.at);
        if let Some(map) = map {
            assert!(schema.validate(&policy).is_err(), "{}", spot.at);
            used[maps.iter().position(|it| ptr::eq(*it, map)).unwrap()].extend(spot.value.as_object().unwrap().keys());
        }
    }
    for (map, used) in maps.iter().zip(used) {
        assert_eq!(BTreeSet::from_iter(map.as_object().unwrap().keys()), used, "add the rest to every-key.yaml");
    }
}

#[test]
fn each_choice_and_each_range_is_the_loaders() {
    let (schema, mut choices, mut ranges) = (Schema::new(), 0, 0);
    for spot in spots(&schema.text, &schema.sample).iter().filter(|spot| !spot.value.is_object()) {
        let fault = fault(&schema.changed(&spot.at, |value| *value = NONSENSE.into())).unwrap_or_default();
        let names = spot.part_with("enum").map(|part| serde_json::from_value(part["enum"].clone()).unwrap());
        assert_eq!(names, listed_in(&fault), "{}", spot.at);
        choices += usize::from(names.is_some());
        if let Some((_, range)) = fault.split_once("a whole number from ") {
            let part = spot.part_with("minimum").unwrap();
            assert_eq!(format!("{} to {}", part["minimum"], part["maximum"]), range, "{}", spot.at);
            ranges += 1;
        }
    }
    assert!(choices > 20 && ranges > 15, "{choices} {ranges}");
}

#[test]
fn the_schema_takes_each_change_that_the_loader_takes_and_misses_no_required_key() {
    let schema = Schema::new();
    let probes =
        json!([null, "True", "yes", 0, 7, "1_000", 401, "4xx", "word", "/a", "2 Days", "10 per minute", [], {}]);
    for spot in spots(&schema.text, &schema.sample) {
        let unwrapped = spot.value.as_array().and_then(|items| items.first());
        let values = probes.as_array().unwrap().iter().chain(unwrapped).cloned().chain([json!([spot.value])]);
        let replaced = values.map(|new| schema.changed(&spot.at, |old| *old = new));
        let keys = spot.value.as_object().into_iter().flat_map(|map| map.keys());
        let reduced = keys.map(|key| schema.changed(&spot.at, |map| _ = map.as_object_mut().unwrap().remove(key)));
        for policy in replaced.chain(reduced) {
            let shown = || format!("{} as {}", spot.at, policy.pointer(&spot.at).unwrap());
            match Policy::from_text("policy.json", &policy.to_string()) {
                Ok(loaded) if loaded.remarks.iter().any(|remark| remark.message.contains("is ignored")) => {}
                Ok(_) => schema.validate(&policy).unwrap_or_else(|error| panic!("{}: {error}", shown())),
                Err(error) if error.message.contains(" has no `") => {
                    assert!(schema.validate(&policy).is_err(), "{}: {error}", shown());
                }
                Err(_) => {}
            }
        }
    }
}

#[test]
fn forms_that_people_type_validate() {
    let schema = Schema::new();
    for rate in ["10 per minute", "10 / Min", "10 PER Second", "1_000/day", "3 per 1h30m", "3/1.5 hours", "5/Month"] {
        let limit = format!("{{name: a, when: {{methods: post, paths: /a}}, key: ip, rate: {rate}, shadow: no}}");
        schema.assert_both_take(rate, &format!("---\r\ndomain: edge\r\nlimits: {limit}\r\n"));
    }
    for limit in ["{unit: MINUTE, requests_per_unit: 0x10}", "{unit: Day, requests_per_unit: 1_000}", "null"] {
        schema.assert_both_take(
            limit,
            &format!("domain: edge\ndescriptors: [{{key: a, value: '', rate_limit: {limit}}}]"),
        );
    }
    schema.assert_both_take(
        "flags as values",
        "domain: edge\nblock: {facts: {bearer: true}}\ndescriptors: {key: a, value: true}",
    );
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": presets::BUILT_IN}});
    assert_eq!((fault(&manifest), schema.validate(&manifest)), (None, Ok(())));
}

#[test]
fn faults_fail_in_both() {
    let schema = Schema::new();
    for (at, value) in [
        ("", json!([])),
        ("/domain", json!(" ")),
        ("/version", json!(2)),
        ("/allow_origins/0", json!("app.example.com")),
        ("/facts/plan", json!({"claim": "plan", "header": "x-plan"})),
        ("/exempt/0/paths", json!([])),
        ("/exempt/0/paths/0", json!("api/**")),
        ("/exempt/0/paths/0", json!("/users/{id}")),
        ("/exempt/0/methods", json!("GET, POST")),
        ("/limits/0/name", json!("a\"b")),
        ("/limits/0/when", json!({"fields": {"a": "b"}})),
        ("/limits/0/rate", json!(300)),
        ("/limits/0/rate", json!("1,000/min")),
        ("/limits/0/rate", json!("10/fortnight")),
        ("/limits/0/algorithm", json!("token_bucket")),
        ("/limits/0/segments", json!(61)),
        ("/limits/0/shadow", json!("maybe")),
        ("/limits/1/cost", json!(1.5)),
        ("/concurrency/0/ttl", json!(30)),
        ("/logins/0/when", json!({"methods": "POST"})),
        ("/logins/0/when", json!({"paths": "/login", "labels": "a"})),
        ("/logins/0/account", json!({})),
        ("/logins/0/failure", json!({})),
        ("/logins/0/failure/status", json!(99)),
        ("/descriptors/0/rate_limit/unit", json!("fortnight")),
        ("/descriptors/0/rate_limit/requests_per_unit", json!(-1)),
    ] {
        let policy = schema.changed(at, |old| *old = value.clone());
        assert!(fault(&policy).is_some() && schema.validate(&policy).is_err(), "{at} as {value}");
    }
}
