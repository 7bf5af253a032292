//! `edgeward replay` over a million lines of each format, under the built-in policy and two that every line meets.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use edgeward::policy::presets::BUILT_IN;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{Options, median, print_head};

const LINES: u64 = 1_000_000;
const CALLERS: f64 = 100_000.0;
const START: u64 = 1_772_323_200_000;
const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36";
const FORMATS: [&str; 5] = ["envoy", "istio", "json", "json.gz", "nginx"];

const ONE_LIMIT: &str = "domain: edge\nlimits: [{name: caller, key: principal, rate: [20/s, 300/min]}]";
const EVERY_LINE: &str = "domain: edge
limits:
  - {name: caller, key: principal, rate: [20/s, 300/min]}
  - {name: api, when: {paths: [/api/**]}, key: ip, rate: 100/min, algorithm: token_bucket}
concurrency: [{name: open, key: ip, max: 10}]
logins: [{name: login, when: {paths: [/auth/login]}, account: {field: email}, failure: {status: [401]}, per_ip: {}}]
";

pub fn run(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    print_head(
        "Replaying a million lines",
        &["Format", "MB", "Built-in policy, s", "Two rates on each line, s", "Three rules on each line, s"],
    );
    for format in FORMATS.into_iter().filter(|format| format.contains(&options.only)) {
        let log = folder.path().join("access.log");
        let file = File::create(&log)?;
        match format.strip_suffix(".gz") {
            Some(format) => write_log(format, GzEncoder::new(file, Compression::fast())),
            None => write_log(format, file),
        }?;
        print!("| {format} | {} |", fs::metadata(&log)?.len() / 1_000_000);
        for text in [BUILT_IN, ONE_LIMIT, EVERY_LINE] {
            let policy = folder.path().join("policy.yaml");
            fs::write(&policy, text)?;
            print!(" {:.1} |", median((0..options.rounds).map(|_| seconds_for(&policy, &log)).collect::<Result<_>>()?));
        }
        println!();
    }
    Ok(())
}

fn seconds_for(policy: &Path, log: &Path) -> Result<f64> {
    let started = Instant::now();
    let output = Command::new(env!("CARGO_BIN_EXE_edgeward"))
        .args(["replay", "--json", "--policy"])
        .args([policy, log])
        .output()?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    ensure!(report["requests"] == LINES, "some lines were left out: {}", report["log"]);
    Ok(seconds)
}

/// 250 requests a second, written as they end. A few callers send most of them.
fn write_log(format: &str, file: impl Write) -> Result<()> {
    let (mut random, mut out) = (StdRng::seed_from_u64(9), BufWriter::new(file));
    for number in 0..LINES {
        let caller = (random.random::<f64>().powi(3) * CALLERS) as u32;
        let (ip, id) = (Ipv4Addr::from(0x0a00_0000 + caller), format!("{:032x}", random.random::<u128>()));
        let duration = (random.random::<f64>().powi(20) * 5_000.0) as u64 + 1;
        let time = Timestamp::from_millisecond((START + 4 * number - duration) as i64)?;
        let (method, path, status) = match random.random_range(0..100) {
            0 | 1 => ("POST", "/auth/login".into(), [200, 401][random.random_range(0..2)]),
            2..10 => ("GET", "/hubs/chat".into(), 200),
            _ => ("GET", format!("/api/items/{}?page=2", random.random_range(0..10_000)), 200),
        };
        let request = format!(r#"[{time:.3}] "{method} {path} HTTP/1.1" {status} -"#);
        let rest = format!(r#"0 1234 {duration} {duration} "{ip}" "{AGENT}" "{id}" "app.example.com" "10.8.0.2:80""#);
        match format {
            "envoy" => writeln!(out, "{request} {rest}"),
            "istio" => writeln!(
                out,
                r#"{request} via_upstream - "-" {rest} outbound|80||app 10.8.0.1:4 10.8.0.1:443 {ip}:5 - -"#
            ),
            "nginx" => {
                let time = time.strftime("%d/%b/%Y:%H:%M:%S +0000");
                writeln!(out, r#"{ip} - - [{time}] "{method} {path} HTTP/1.1" {status} 1234 "-" "{AGENT}""#)
            }
            _ => {
                let line = serde_json::json!({
                    "start_time": format!("{time:.3}"), "method": method, "path": path, "protocol": "HTTP/1.1",
                    "response_code": status, "response_flags": "-", "response_code_details": "via_upstream",
                    "bytes_received": 0, "bytes_sent": 1234, "duration": duration, "x_forwarded_for": ip,
                    "user_agent": AGENT, "request_id": id, "authority": "app.example.com",
                    "upstream_host": "10.8.0.2:80", "upstream_cluster": "outbound|80||app", "route_name": null,
                    "downstream_remote_address": format!("{ip}:5"), "subject": format!("user-{caller}"),
                });
                writeln!(out, "{line}")
            }
        }?;
    }
    Ok(out.flush()?)
}
