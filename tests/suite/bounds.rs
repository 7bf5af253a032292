//! Nothing that a file or a caller brings grows without bound.

use std::fmt::Write;
use std::net::Ipv4Addr;

use edgeward::policy::{Policy, SourceFile};
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::grpc::DOMAIN;
use crate::support::http::send_raw;
use crate::support::*;

fn repeated(times: usize, item: impl Fn(usize) -> String) -> String {
    (0..times).map(item).collect()
}

fn fault_of(text: &str) -> String {
    Policy::from_text("policy", text).err().expect("the policy loads").to_string()
}

#[test]
fn aliases_are_counted_over_all_files_of_a_policy() {
    // About 1.2 million values, in an object that is no policy and is passed over.
    let mut bomb = "apiVersion: v1\na0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..6 {
        writeln!(bomb, "a{level}: &a{level} [{}]", format!("*a{}, ", level - 1).repeat(10)).unwrap();
    }
    let files = [SourceFile::new("a", "domain: edge"), SourceFile::new("b", &bomb), SourceFile::new("c", &bomb)];
    assert!(Policy::load("folder", &files[..2]).is_ok());
    assert!(Policy::load("folder", &files).err().unwrap().to_string().contains("aliases expanded"));
}

#[test]
fn a_policy_past_a_bound_is_refused_with_the_bound() {
    assert!(fault_of(&format!("domain: {}{}", "[".repeat(70), "]".repeat(70))).contains("64 deep"));
    let facts = repeated(257, |n| format!("  f{n}: {{claim: c}}\n"));
    assert!(fault_of(&format!("domain: edge\nfacts:\n{facts}")).contains("at most 256 facts"));
    let parent = format!("domain: edge\ndescriptors: [{{key: {}, descriptors: [{{key: a}}]}}]", "k".repeat(1_024));
    assert!(fault_of(&parent).contains("1024 bytes"));
}

/// Each of these would take minutes if its items were compared in pairs.
#[test]
fn long_lists_load() {
    let paths = |stem: &str| repeated(20_000, |n| format!("/{stem}{n}, "));
    let limit = format!("{{name: a, key: ip, rate: 1/s, when: {{paths: [{}/other]}}}}", paths("a"));
    let text = format!("domain: edge\nexempt: [{{paths: [{}]}}]\nlimits: [{limit}]", paths("a"));
    assert!(Policy::from_text("policy", &text).is_ok());
    let merges = repeated(20_000, |n| format!("k{n}: 1\n<<: {{}}\n"));
    assert!(fault_of(&merges).contains("unknown key `k0`"));
    let repeats = repeated(20_000, |n| format!("k{n}: 1\ndomain:\n"));
    assert!(fault_of(&format!("descriptors: []\n{repeats}")).contains("unknown key `k0`"));
}

#[test]
fn warnings_stop_at_a_thousand() {
    let descriptors = repeated(1_500, |n| format!("- {{key: k{n}, shadow_mode: true}}\n"));
    let policy = Policy::from_text("policy", &format!("domain: edge\ndescriptors:\n{descriptors}")).unwrap();
    assert_eq!(policy.remarks.len(), 1_000);
}

#[tokio::test]
async fn a_call_of_many_descriptors_charges_each_key_once_and_one_of_too_many_is_refused() {
    let service = Service::start(StoreKind::Memory, "domain: edge\nlimits: [{name: a, key: ip, rate: 5/min}]").await;
    let facts = |n: usize| Facts::get("/").ip(&format!("10.0.0.{}", n % 64));
    let call = |count| {
        let descriptors = (0..count).map(|n| facts(n).descriptor()).collect();
        service.call(RateLimitRequest { domain: DOMAIN.into(), descriptors, hits_addend: 0 })
    };
    assert!(call(256).await.unwrap().passed());
    assert!(call(257).await.unwrap_err().message().contains("at most 256"));
    for n in [0, 15, 16, 63] {
        assert_eq!(service.ask(&facts(n)).await.remaining(), Some(3));
    }
}

#[tokio::test]
async fn slow_clients_of_the_http_port_are_dropped_and_keep_no_probe_out() {
    let service = Service::start(StoreKind::Memory, BUILT_IN).await;
    let (http, mut slow) = (service.app.http_address(), Vec::new());
    for _ in 0..300 {
        slow.push(send_raw(Ipv4Addr::LOCALHOST, http, b"GET /readyz HTTP/1.1\r\n").await);
    }
    assert_eq!(Request::get("/readyz").send(http).await.status, 200);
    for mut stream in slow {
        let closed = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await.is_ok();
        assert!(closed, "a client that never ends its request keeps its connection");
    }
}

#[tokio::test]
async fn connections_past_the_bound_are_closed_until_one_ends() {
    let service = Service::with_policy(BUILT_IN).adjust(|_, settings| settings.grpc.max_connections = 2).start().await;
    let is_served = async || {
        let mut stream = TcpStream::connect(service.app.grpc_address()).await.unwrap();
        // The server speaks first, with its settings.
        stream.read_u8().await.is_ok().then_some(stream)
    };
    assert!(service.ask(&Facts::get("/")).await.passed());
    let second = is_served().await.unwrap();
    assert!(is_served().await.is_none() && service.ask(&Facts::get("/")).await.passed());
    drop(second);
    eventually("there is room", async || is_served().await.is_some()).await;
}
