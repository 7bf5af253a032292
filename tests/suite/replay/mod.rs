//! `edgeward replay`.

mod envoy;
mod formats;
mod peaks;
mod rules;

use std::fs;
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Millis;
use crate::support::process::edgeward;

/// 2026-03-01 00:00 UTC.
const MIDNIGHT: Millis = 1_772_323_200_000;

/// Runs in a folder with `policy.yaml` and the files.
fn run(policy: &str, files: &[(&str, &[u8])], arguments: &[&str]) -> Output {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in [("policy.yaml", policy.as_bytes())].iter().chain(files) {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut command = edgeward(&["replay", "--policy", "policy.yaml"]);
    if let Ok(input) = fs::File::open(folder.path().join("stdin")) {
        command.stdin(input);
    }
    command.args(arguments).current_dir(&folder).output().unwrap()
}

fn printed(output: Output) -> String {
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

fn report_of(policy: &str, files: &[(&str, &[u8])], arguments: &[&str]) -> Value {
    serde_json::from_str(&printed(run(policy, files, &[arguments, &["--json"]].concat()))).unwrap()
}

fn replay(policy: &str, log: impl AsRef<[u8]>, flags: &[&str]) -> Value {
    report_of(policy, &[("log", log.as_ref())], &[&["log"], flags].concat())
}

fn rule<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["rules"].as_array().unwrap().iter().find(|rule| rule["name"] == name).unwrap()
}

/// A list of callers, as names with their counts, sorted.
fn counts(top: &Value) -> Vec<(&str, u64)> {
    let callers = top.as_array().unwrap().iter();
    let mut counts: Vec<_> =
        callers.map(|it| (it["caller"].as_str().unwrap(), it["count"].as_u64().unwrap())).collect();
    counts.sort();
    counts
}

fn refused<'a>(report: &'a Value, name: &str) -> Vec<(&'a str, u64)> {
    counts(&rule(report, name)["result"]["top"])
}

/// A line of JSON, `after` midnight, with `changes` to a plain GET.
fn line(after: Millis, changes: Value) -> String {
    let mut line = json!({
        "start_time": MIDNIGHT + after, "method": "GET", "path": "/", "ip": "192.0.2.1",
        "response_code": 200, "response_flags": "-", "duration": 0,
    });
    line.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    format!("{line}\n")
}
