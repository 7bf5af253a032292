//! One line in the log for each thing that an operator would be asked about.

use super::*;
use crate::binary::{Server, policy_file};

fn events(server: &Server, kind: &str) -> Vec<Value> {
    let log = server.process.output();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["event"] == kind).collect()
}

async fn serve(policy: &str) -> (Server, grpc::Client, crate::binary::PolicyFile) {
    let file = policy_file(policy);
    let flags = ["--policy", &file.path, "--log-format", "json"];
    let mut server = Server::spawn(&flags, &[("EDGEWARD_ADMIN_TOKEN", TOKEN)]);
    let client = server.ready().await;
    (server, client, file)
}

#[tokio::test]
async fn locks_unlocks_surges_and_full_ceilings_are_logged_once() {
    let more = "    unlocked_by: {paths: [/auth/reset-password]}
    challenge: {path: /auth/challenge, surge: 5/365d}
concurrency: [{name: sockets, key: all, max: 1}]";
    let (server, client, _file) = serve(&format!("{LOGIN}{more}")).await;
    lock(&client, &Check::login(BOB)).await;
    assert!(!server.process.output().contains(BOB));
    let unlock = Request::post("/v1/accounts/unlock").json(&json!({"account": BOB})).bearer(TOKEN);
    let key = unlock.send(server.http.address()).await.json()["counts"][0]["key"].take();
    lock(&client, &Check::login(BOB)).await;
    client
        .attempt(&Check::post("/auth/reset-password").body("application/json", json!({"email": BOB}).to_string()), 200)
        .await;
    client.attempt(&Check::login("ann"), 401).await;
    for _ in 0..3 {
        assert_eq!(client.check(&Check::login("eve")).await.code(), "challenge_required");
    }
    assert_eq!(client.admitted(5, &Facts::get("/")).await, 1);

    let fields = |kind, names: &[&str]| -> Value {
        events(&server, kind)
            .iter()
            .map(|event| names.iter().map(|name| event[name].clone()).collect::<Value>())
            .collect()
    };
    let lock = json!(["login", "account", key, 2, 60]);
    assert_eq!(fields("lock", &["rule", "kind", "key", "failures", "seconds"]), json!([lock, lock]));
    assert_eq!(fields("unlock", &["key", "by"]), json!([[key, "admin"], [key, "unlocked_by"]]));
    assert_eq!(fields("surge", &["domain", "rule"]), json!([["edge", "login"]]));
    assert_eq!(fields("ceiling_full", &["rule", "max"]), json!([["sockets", 1]]));
}

#[tokio::test]
async fn a_flood_of_locks_does_not_flood_the_log() {
    let (server, client, _file) = serve(&LOGIN.replace("after: 2", "after: 1")).await;
    let mut locks = 0;
    while events(&server, "lock").len() == locks {
        assert!(locks < 2_000, "no event is held back");
        for _ in 0..50 {
            locks += 1;
            client.attempt(&Check::login(&format!("user-{locks}")), 401).await;
        }
    }
    assert!((100..locks).contains(&events(&server, "lock").len()));
    assert_eq!(metrics::Scrape::of(server.http.address()).await.sum("edgeward_lockouts_total", &[]), locks as u64);
}
