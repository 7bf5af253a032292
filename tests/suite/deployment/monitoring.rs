//! The alerts and the dashboard, as the monitoring overlay delivers them, under promtool.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use edgeward::proxy::audit::parse;
use edgeward::telemetry::catalog;
use regex::Regex;
use serde_json::{Value, json};

use super::render::{Tools, root};
use crate::support::*;

const CASES: &str = include_str!("alert-cases.yaml");

struct Monitoring {
    tools: Tools,
    rules: Value,
    dashboard: Value,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts<'a>(maps: impl Iterator<Item = &'a Value>, key: &str) -> BTreeSet<&'a str> {
    maps.map(|map| map[key].as_str().unwrap()).collect()
}

impl Monitoring {
    fn rendered() -> Self {
        let tools = Tools::new();
        let objects = tools.kustomize("k8s/overlays/monitoring").0;
        let config_map = &objects["ConfigMap/edgeward-dashboard"];
        assert_eq!(config_map["metadata"]["labels"]["grafana_dashboard"], "1");
        let dashboard = serde_json::from_str(config_map["data"]["edgeward.json"].as_str().unwrap()).unwrap();
        Self { tools, rules: objects["PrometheusRule/edgeward"]["spec"].clone(), dashboard }
    }

    fn alerts(&self) -> impl Iterator<Item = &Value> {
        items(&self.rules["groups"]).flat_map(|group| items(&group["rules"]))
    }

    fn panel_queries(&self) -> BTreeSet<&str> {
        texts(items(&self.dashboard["panels"]).flat_map(|panel| items(&panel["targets"])), "expr")
    }

    fn promtool(&self, arguments: &str, input: &str) -> String {
        let installed = Some(root().join(".tools/bin/promtool")).filter(|path| path.exists());
        let mut command = Command::new(installed.unwrap_or_else(|| "promtool".into()));
        command.args(arguments.split(' ')).current_dir(self.tools.home());
        let output = command.stdin(File::open(self.tools.write("input", input)).unwrap()).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run promtool ({error}): `make test` installs it"));
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "promtool {arguments}: {said}");
        said
    }
}

#[test]
fn each_alert_fires_when_it_should_and_not_otherwise() {
    let monitoring = Monitoring::rendered();
    monitoring.tools.write("rules.json", &monitoring.rules.to_string());
    monitoring.tools.write("cases.yaml", CASES);
    monitoring.promtool("check rules rules.json", "");
    monitoring.promtool("test rules cases.yaml", "");

    let (cases, alerts) = (parse(CASES).unwrap().remove(0), texts(monitoring.alerts(), "alert"));
    for is_quiet in [true, false] {
        let checks = items(&cases["tests"]).flat_map(|case| items(&case["alert_rule_test"]));
        assert_eq!(texts(checks.filter(|check| (check["exp_alerts"] == json!([])) == is_quiet), "alertname"), alerts);
    }
    let page = include_str!("../../../docs/monitoring.md");
    alerts.iter().for_each(|alert| assert!(page.contains(&format!("`{alert}`")), "{alert} is not in the docs"));
}

#[test]
fn every_query_of_the_dashboard_is_promql() {
    let monitoring = Monitoring::rendered();
    let rule = |(index, query): (usize, &str)| {
        let variables = [("$job", ".*"), ("$domain", ".*"), ("$__rate_interval", "1m")];
        let query = variables.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value));
        assert!(!query.contains('$'), "{query}");
        json!({"record": format!("query_{index}"), "expr": query})
    };
    let rules = Vec::from_iter(monitoring.panel_queries().into_iter().enumerate().map(rule));
    let said = monitoring
        .promtool("check rules /dev/stdin", &json!({"groups": [{"name": "all", "rules": rules}]}).to_string());
    assert!(rules.len() > 20 && said.contains(&format!("{} rules found", rules.len())), "{said}");
}

#[test]
fn every_metric_and_label_in_a_query_is_in_the_catalogue() {
    let monitoring = Monitoring::rendered();
    let variables = items(&monitoring.dashboard["templating"]["list"]).filter(|it| it["type"] == "query");
    let queries = [monitoring.panel_queries(), texts(monitoring.alerts(), "expr"), texts(variables, "query")];
    let names = Regex::new(r"\b(edgeward_\w+?)(_bucket|_count)?\b").unwrap();
    let labels = Regex::new(r#"by \((.+?)\)|(\w+)[!=~]+""#).unwrap();
    for query in queries.iter().flatten() {
        let mut known = vec!["job"];
        assert!(names.is_match(query), "{query}");
        for found in names.captures_iter(query) {
            let metric = catalog::ALL.iter().find(|metric| metric.name == &found[1]);
            known.extend(metric.unwrap_or_else(|| panic!("there is no {}", &found[1])).labels);
            known.extend(found[0].ends_with("_bucket").then_some("le"));
        }
        for label in labels.captures_iter(query).flat_map(|found| found.extract::<1>().1[0].split(", ")) {
            assert!(known.contains(&label), "there is no label {label} in {query}");
        }
    }
}

#[tokio::test]
async fn a_scrape_after_traffic_passes_promtool_and_has_what_the_alerts_read() {
    let (monitoring, site) = (Monitoring::rendered(), Site::start(StoreKind::Redis, BUILT_IN).await);
    assert!(site.service.scrape().await.0.contains("\nedgeward_policy_stale 0"), "a fresh replica would seem down");
    assert_eq!(site.admitted(31, &Request::get("/api/reports")).await, 30);
    for _ in 0..6 {
        site.attempt(&Request::login("ann@example.com", "wrong")).await;
    }
    assert_eq!(site.send(&Request::post("/auth/login").form("a=b")).await.status, 400);
    let _socket = site.open_websocket(&Request::get("/ws")).await.ok().unwrap();
    eventually("the lease shows", async || site.service.metric("edgeward_open_leases", &[]).await > 0).await;

    let scrape = site.service.scrape().await.0;
    monitoring.promtool("check metrics", &scrape);
    let names = Regex::new(r"edgeward_\w+").unwrap();
    let read = texts(monitoring.alerts(), "expr").into_iter().flat_map(|query| names.find_iter(query));
    // A replica with Redis has no state file.
    for name in read.map(|name| name.as_str()).filter(|name| *name != catalog::STATE_SAVES.name) {
        assert!(scrape.contains(&format!("\n{name}")), "{name}");
    }
}
