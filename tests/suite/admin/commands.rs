//! `status`, `top`, `unlock` and `reset`, against the binary.

use super::*;
use crate::binary::{Server, policy_file};
use crate::support::process::{Port, Process, edgeward};

const LIMIT: &str = "limits: [{name: api, key: principal, rate: 2/365d}]\n";

async fn run_with(token: &str, url: &str, arguments: &[&str]) -> (bool, String) {
    let variables = [("EDGEWARD_ADMIN_TOKEN", token), ("EDGEWARD_URL", url)];
    let mut process = Process::spawn(edgeward(arguments).envs(variables));
    (process.exit_status().await.success(), process.output())
}

/// With single spaces between the columns.
async fn run(server: &Server, arguments: &[&str]) -> String {
    let (is_ok, output) = run_with(TOKEN, &server.http.address().to_string(), arguments).await;
    assert!(is_ok, "{output}");
    assert!(output.chars().all(|c| c == '\n' || !(c.is_control() || c == '\u{202e}')), "{output:?}");
    output.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn assert_has(output: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(output.contains(part), "no {part:?} in:\n{output}"));
}

#[tokio::test]
async fn a_support_call_is_answered_from_the_command_line() {
    let policy = policy_file(&format!("{LOGIN}{LIMIT}"));
    let mut server = Server::spawn(&["--policy", &policy.path], &[("EDGEWARD_ADMIN_TOKEN", &format!("{TOKEN}\n"))]);
    let client = server.ready().await;
    lock(&client, &Check::login(BOB)).await;
    let ann = Facts::get("/").with("subject", "ann").with("issuer", "https://idp.test");
    client.admitted(5, &ann).await;
    client.admitted(3, &Facts::get("/").user(HOSTILE)).await;
    client.ask_in(HOSTILE, &ann).await;

    assert_has(&run(&server, &["status"]).await, &["store memory", &policy.path, "GAP unknown_domain <img"]);
    assert_has(&run(&server, &["status", "--rules"]).await, &["edge/api limit 2/365d, by principal"]);
    assert_has(
        &run(&server, &["status", BOB]).await,
        &["account=bob@example.com failures: 2, locks from 2 LOCKED for"],
    );
    assert_has(&run(&server, &["top"]).await, &["5 3 edge/api subject=ann issuer=https://idp.test", r"\u{1b}[2J\n"]);
    let top: Value = serde_json::from_str(&run(&server, &["top", "--json", "--rule", "api"]).await).unwrap();
    assert_eq!(top["heaviest"][1]["caller"][0][1], HOSTILE);

    assert_has(&run(&server, &["unlock", &format!("account={BOB}")]).await, &["LOCKED", "Cleared."]);
    assert!(client.check(&Check::login(BOB)).await.passed());
    assert_has(&run(&server, &["unlock", HOSTILE]).await, &["nothing to clear"]);
    assert_has(&run(&server, &["reset", "api", "subject=ann"]).await, &["add issuer=", "nothing to clear"]);
    let caller = ["subject=ann", "issuer=https://idp.test"];
    let state = run(&server, &[&["status", "--rule", "api", "--caller"][..], &caller].concat()).await;
    assert_has(&state, &["2 of 2 per 365d REFUSED"]);
    assert_has(&run(&server, &[&["reset", "edge/api"][..], &caller].concat()).await, &["Cleared."]);
    assert_eq!(client.admitted(3, &ann).await, 2);
    run(&server, &["reset", "api", &format!("subject={HOSTILE}")]).await;

    let log = server.process.output();
    assert_has(&log, &["event=\"unlock\"", "event=\"reset\"", BOB]);
    assert!(!log.contains(TOKEN) && !log.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{log:?}");
    assert!(log.lines().all(|line| line.starts_with("20")), "a caller began a line: {log}");
}

#[tokio::test]
async fn each_mistake_is_told_with_its_fix() {
    let (mut on, mut off) = (Server::spawn(&[], &[("EDGEWARD_ADMIN_TOKEN", TOKEN)]), Server::spawn(&[], &[]));
    let (_, _, closed) = (on.ready().await, off.ready().await, Port::reserve());
    let application = application::Application::start().await;
    let [http, grpc, off, closed, other] =
        [on.http.address(), on.grpc.address(), off.http.address(), closed.address(), application.address]
            .map(|it| it.to_string());
    for (token, url, arguments, fix) in [
        ("", &http, &["status"][..], "set EDGEWARD_ADMIN_TOKEN"),
        ("some-other-long-token", &http, &["top"], "missing or wrong"),
        (TOKEN, &off, &["status"], "the admin API is off"),
        (TOKEN, &closed, &["status"], "start the service"),
        (TOKEN, &grpc, &["status"], "its --http address"),
        (TOKEN, &other, &["status"], "its --http address"),
        (TOKEN, &format!("https://{http}"), &["status"], "plain HTTP"),
        (TOKEN, &http, &["reset", "hub", "192.0.2.1"], "FACT=VALUE"),
        (TOKEN, &http, &["reset", "hubs"], "the policy has: global, hub"),
    ] {
        let (is_ok, output) = run_with(token, url, arguments).await;
        assert!(!is_ok && output.contains(fix), "{arguments:?} at {url}: {output}");
    }
    let mut weak = Server::spawn(&[], &[("EDGEWARD_ADMIN_TOKEN", "hunter2")]);
    assert!(!weak.process.exit_status().await.success());
    assert!(weak.process.output().contains("openssl rand") && !weak.process.output().contains("hunter2"));
}
