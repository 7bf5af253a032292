//! `edgeward check --envoy`.

use edgeward::policy::presets;
use edgeward::proxy::audit::parse;
use serde_json::{Value, json};

use super::{JWKS, POLICY};
use crate::binary::policy_file;
use crate::support::envoy::generate;
use crate::support::process::edgeward;

const LABELS: [&str; 3] = ["--label=costly=/export", "--label=per-user=/reports/**", "--label=sockets=/ws"];

fn generated(policy: &str, flags: &[&str]) -> String {
    generate("envoy", policy, &[&[JWKS, "--issuer=lab"][..], &LABELS, flags].concat())
}

fn findings(policy: &str, config: &str, flags: &[&str]) -> Vec<String> {
    let (policy, config) = (policy_file(policy), policy_file(config));
    let output = edgeward(&["check", &policy.path, "--envoy", &config.path]).args(flags).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let findings: Vec<_> = text.lines().filter_map(|line| Some(line.split_once(": finding: ")?.1.to_owned())).collect();
    assert_eq!(output.status.code(), Some((!findings.is_empty()).into()), "{text}");
    findings
}

fn assert_finds(config: &str, expected: &str) {
    let findings = findings(POLICY, config, &[]);
    assert!(!findings.is_empty() && findings.iter().all(|it| it.contains(expected)), "{expected}: {findings:?}");
}

/// The listener and its routes apart, as Envoy's `/config_dump` has them.
fn dump(change: impl Fn(&mut Value)) -> String {
    let mut listener = parse(&generated(POLICY, &[])).unwrap()[0]["static_resources"]["listeners"][0].clone();
    let manager = &mut listener["filter_chains"][0]["filters"][0]["typed_config"];
    change(manager);
    let mut routes = manager.as_object_mut().unwrap().remove("route_config").unwrap();
    (routes["name"], manager["rds"]) = ("http.80".into(), json!({"routeConfigName": "http.80"}));
    let listeners = json!({"dynamic_listeners": [{"active_state": {"listener": listener}}]});
    json!({"configs": [listeners, {"dynamic_route_configs": [{"route_config": routes}]}]}).to_string()
}

#[test]
fn generated_configurations_have_no_finding() {
    for policy in presets::ALL.iter().map(|preset| preset.text).chain([POLICY]) {
        assert_eq!(findings(policy, &generated(policy, &[]), &[]), [""; 0]);
    }
    for flag in ["--trusted-hops=1", "--client-header=x-real-ip"] {
        assert_eq!(findings(POLICY, &generated(POLICY, &[flag, "--trusted-network=127.0.0.2/32"]), &[]), [""; 0]);
    }
    assert_eq!(findings(presets::BUILT_IN, include_str!("../../../envoy/envoy.yaml"), &[]), [""; 0]);
    let overlapping = ["--label=costly=/*/*", "--label=per-user=/*/logi*x", "--label=sockets=/*/l*y"];
    assert_eq!(findings(presets::BUILT_IN, &generated(presets::BUILT_IN, &overlapping), &[]), [""; 0]);
    assert_eq!(findings(POLICY, &dump(|_| {}), &[]), [""; 0]);
}

#[test]
fn a_login_path_without_ext_authz_is_found() {
    assert_finds(&generated(&POLICY.replace("/auth/login", "/signin"), &[]), "\"/auth/login\" is undefended");
    let routes = |manager: &mut Value| manager["route_config"]["virtual_hosts"][0]["routes"].take();
    let with_login_route = |change: fn(&mut Value)| {
        dump(|manager| {
            let mut routes = routes(manager);
            let is_login = |route: &&mut Value| route["match"].to_string().contains("login");
            change(routes.as_array_mut().unwrap().iter_mut().find(is_login).unwrap());
            manager["route_config"]["virtual_hosts"][0]["routes"] = routes;
        })
    };
    assert_finds(&with_login_route(|route| route["match"] = json!({"path": "/auth/login"})), "lets \"/auth/login/\"");
    assert_finds(&with_login_route(|route| route["match"]["headers"] = json!([{"name": "x-a"}])), "without ext_authz");
    let disable =
        |route: &mut Value| route["typed_per_filter_config"]["envoy.filters.http.ext_authz"]["disabled"] = true.into();
    assert_finds(&with_login_route(disable), "without ext_authz");
}

#[test]
fn each_other_fault_is_found_alone() {
    let config = generated(POLICY, &[]);
    for (old, new, finding) in [
        ("descriptor_value: outcome", "descriptor_value: other", "no `outcome` descriptor"),
        ("path: [{key: attempt}]", "path: [{key: misspelt}]", "no `outcome` descriptor"),
        ("descriptor_value: release", "descriptor_value: other", "no `release` descriptor"),
        ("use_remote_address: true", "use_remote_address: false", "callers can forge"),
        ("xff_num_trusted_hops: 0", "xff_num_trusted_hops: 1", "can forge their address"),
        ("label: costly", "label: costy", "no route carries the label \"costly\""),
        ("domain: edge\n", "domain: other\n", "no rate limit filter has the domain"),
    ] {
        assert_finds(&config.replace(old, new), finding);
    }
    assert_finds(&dump(|manager| manager["http_filters"].as_array_mut().unwrap().swap(1, 2)), "before authentication");
    assert_finds(&generate("envoy", POLICY, &LABELS), "verifies no token");
    let by_header = generated(POLICY, &["--client-header=x-real-ip", "--trusted-network=0.0.0.0/0"]);
    assert_finds(&by_header, "any peer's header");
    assert_eq!(findings(POLICY, &by_header, &["--behind-proxy"]), [""; 0]);
}

#[test]
fn a_configuration_from_before_an_edit_is_found() {
    let policy = |limit: &str, ending: &str| {
        format!(
            "domain: edge
facts: {{plan: {{claim: plan}}}}
limits: [{{name: a, rate: 1/s, {limit}}}]
logins: [{{name: b, when: {{paths: [/in]}}, account: {{field: a}}, failure: {{status: 401}}, success: {{{ending}}}}}]"
        )
    };
    let earlier = policy("key: ip", "status: 303");
    for (edited, expected) in [
        (policy("key: ip", "location: /home"), "no `location`"),
        (policy("key: ip", "cookie: session"), "no `cookies`"),
        (policy("key: ip, when: {hosts: a.test}", "status: 303"), "fact \"host\""),
        (policy("key: tier", "status: 303").replace("{plan:", "{tier:"), "fact \"tier\""),
    ] {
        let found = findings(&edited, &generated(&earlier, &[]), &[]);
        assert!(found.len() == 1 && found[0].contains(expected), "{expected}: {found:?}");
        assert_eq!(findings(&edited, &generated(&edited, &[]), &[]), [""; 0]);
    }
}
