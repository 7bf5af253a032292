//! The token, and what a replica tells of itself.

use super::*;
use crate::binary::policy_file;

const LIMITS: &str = "domain: edge
facts: {api_key: {header: x-api-key, secret: true}}
limits:
  - {name: by-ip, when: {paths: [/open]}, key: ip, rate: 3/hour}
  - {name: by-key, when: {paths: [/keyed]}, key: api_key, rate: 1/hour}
  - {name: by-user, when: {paths: [/mine]}, key: principal, rate: 1/hour, shadow: true}
  - {name: site, key: all, rate: 100000/hour}
";

fn described_requests() -> Vec<Request> {
    let routes = OPENAPI["paths"].as_object().unwrap().iter();
    let request = |(path, methods): (&String, &Value)| match methods.get("post") {
        Some(_) => Request::post(path).json(&json!({"account": BOB})),
        None => Request::get(path),
    };
    routes.map(request).collect()
}

#[tokio::test]
async fn the_api_is_off_without_a_token_and_closed_without_the_right_one() {
    let (off, on) = (Service::start(StoreKind::Memory, LOGIN).await, administered(LOGIN).start().await);
    lock(&on, &Check::login(BOB)).await;
    assert_eq!(described_requests().len(), 8);
    for request in described_requests() {
        let response = request.clone().bearer(TOKEN).send(off.app.http_address()).await;
        assert_eq!((response.status, &*response.code()), (404, "admin_off"));
        let wrong =
            ["Bearer".into(), format!("Bearer {}", &TOKEN[1..]), format!("Bearer {TOKEN}x"), format!("Basic {TOKEN}")];
        for request in wrong.iter().map(|value| request.clone().header("authorization", value)).chain([request.clone()])
        {
            let response = request.send(on.app.http_address()).await;
            assert_eq!((response.status, response.header("www-authenticate")), (401, Some("Bearer")));
        }
    }
    assert_eq!(on.check(&Check::login(BOB)).await.code(), "locked_out");
    for request in described_requests() {
        let response = request.header("authorization", format!("bearer {TOKEN}")).send(on.app.http_address()).await;
        assert!([200, 400].contains(&response.status), "{}", response.text());
    }
    assert_eq!(Request::get("/v1/openapi.json").send(on.app.http_address()).await.json(), *OPENAPI);
}

#[tokio::test]
async fn a_faulty_request_gets_a_problem() {
    let service = administered(LOGIN).start().await;
    let post = |body: &[u8]| Request::post("/v1/accounts/unlock").body("application/json", body);
    let cases = [
        (post(b"{"), 400),
        (post(b"{\"acount\": \"bob\"}"), 400),
        (post(b"{\"account\": \"\xff\"}"), 400),
        (post(&vec![b' '; 129 << 10]), 413),
        (Request::get("/v1/accounts/unlock"), 405),
        (Request::get("/v1/nothing"), 404),
        (Request::get("/v1/top?count=many"), 400),
        (Request::get("/v1/top?rule=logn"), 400),
    ];
    for (request, status) in cases {
        let response = request.bearer(TOKEN).send(service.app.http_address()).await;
        assert_eq!((response.status, response.header("content-type")), (status, Some("application/problem+json")));
    }
}

#[tokio::test]
async fn it_tells_the_policy_in_force_and_its_last_error() {
    let file = policy_file(LOGIN);
    let service = with_token(Service::with_policy_at(file.path.as_ref())).start().await;
    let first = get(&service, "policy").await;
    assert_eq!(first["rules"][0]["enforces"], "locks an account at failure 2, for 1m to 1h");
    assert_eq!((&first["stale"], &first["last_error"]), (&json!(false), &Value::Null));

    std::fs::write(&file.path, LOGIN.replace("lockout", "lokout")).unwrap();
    eventually("it is stale", async || get(&service, "status").await["policy"]["stale"] == true).await;
    let stale = get(&service, "policy").await;
    assert_eq!(stale["fingerprint"], first["fingerprint"]);
    assert!(stale["last_error"]["message"].as_str().unwrap().contains("policy.yaml:7"), "{stale}");

    std::fs::write(&file.path, LIMITS).unwrap();
    eventually("it is mended", async || get(&service, "policy").await["stale"] == false).await;
    let mended = get(&service, "policy").await;
    let warning = r#"needs more of Envoy (the claims of tokens, the fact \"api_key\" from \"x-api-key\")"#;
    assert!(mended["remarks"].to_string().contains(warning), "{mended}");
    assert_ne!(mended["fingerprint"], first["fingerprint"]);
    assert_eq!(
        (&mended["rules"][0]["enforces"], &mended["last_error"]),
        (&json!("3/hour, by ip"), &stale["last_error"])
    );
}

#[tokio::test]
async fn it_tells_of_replicas_gaps_and_an_outage() {
    let mut service = administered(LIMITS).replicas(2).start().await;
    eventually("it has seen the other", async || get(&service, "status").await["replicas"] == 2).await;
    service.ask_in("egde", &Facts::get("/")).await;
    let (status, other) = (get(&service, "status").await, get(service.replica(1), "status").await);
    assert_ne!(status["replica"], other["replica"]);
    let gap = &status["gaps"][0];
    assert_eq!(
        json!([gap["kind"], gap["subject"], gap["count"], other["gaps"]]),
        json!(["unknown_domain", "egde", 1, []])
    );
    assert_eq!(status["store"]["degraded"], false);
    service.redis().kill();
    eventually("it is degraded", async || get(&service, "status").await["store"]["degraded"] == true).await;
}

#[tokio::test]
async fn traffic_is_kept_by_rule_for_a_quarter_of_an_hour() {
    let service = administered(LIMITS).start().await;
    let last_steps = async |rule: &str| {
        let traffic = get(&service, "traffic").await;
        let rule = traffic["rules"].as_array().unwrap().iter().find(|it| it["rule"] == rule)?.clone();
        Some(json!(["admitted", "refused", "shadow_refused"].map(|name| rule[name].as_array().unwrap()[88..].to_vec())))
    };
    service.admitted(2, &Facts::get("/open")).await;
    assert_eq!(last_steps("by-ip").await, Some(json!([[0, 2], [0, 0], [0, 0]])));
    service.clock.advance(10 * SECOND);
    service.admitted(5, &Facts::get("/open")).await;
    service.admitted(3, &Facts::get("/mine")).await;
    assert_eq!(last_steps("by-ip").await, Some(json!([[2, 1], [0, 4], [0, 0]])));
    assert_eq!(last_steps("by-user").await, Some(json!([[0, 1], [0, 0], [0, 2]])));
    service.clock.advance(15 * MINUTE);
    assert_eq!(last_steps("by-ip").await, None);
}

/// Each as `[rule, caller, requests, refused]`.
async fn talkers(service: &Service, query: &str, list: &str) -> Value {
    let top = get(service, &format!("top?{query}")).await;
    let talkers = top[list].as_array().unwrap().iter();
    talkers.map(|it| json!([it["rule"], it["caller"], it["requests"], it["refused"]])).collect()
}

#[tokio::test]
async fn top_ranks_the_callers_of_the_last_minutes() {
    let service = administered(LIMITS).start().await;
    service.admitted(6, &Facts::get("/open").ip("2001:db8::1")).await;
    service.clock.advance(MINUTE);
    get(&service, "top").await;
    service.admitted(2, &Facts::get("/open").ip("2001:db8::2")).await;
    service.admitted(3, &Facts::get("/open").ip("192.0.2.1")).await;
    service.admitted(2, &Facts::get("/mine").with("subject", "ann").with("issuer", "idp")).await;
    let (network, ann) = (json!([["ip", "2001:db8::/64"]]), json!([["subject", "ann"], ["issuer", "idp"]]));
    let heaviest = json!([["by-ip", network, 8, 5], ["by-ip", [["ip", "192.0.2.1"]], 3, 0]]);
    assert_eq!(talkers(&service, "count=2", "heaviest").await, heaviest);
    assert_eq!(
        talkers(&service, "", "most_refused").await,
        json!([["by-ip", network, null, 5], ["by-user", ann, null, 1]])
    );
    assert_eq!(talkers(&service, "rule=edge/by-user", "heaviest").await, json!([["by-user", ann, 2, 1]]));
    service.clock.advance(6 * MINUTE);
    assert_eq!(talkers(&service, "", "heaviest").await, json!([]));
}

#[tokio::test]
async fn top_shows_no_secret_and_no_account_before_it_is_locked() {
    let service = administered(&format!("{LIMITS}{}", LOGIN.replace("domain: edge", ""))).start().await;
    service.admitted(3, &Facts::get("/keyed").with("api_key", "hush-key")).await;
    service.admitted(1, &Facts::get("/open")).await;
    service.admitted(2, &Facts::get("/mine").user(&"long".repeat(10_000))).await;
    service.attempt(&Check::login("hush-password"), 401).await;
    lock(&service, &Check::login(BOB)).await;
    let top = get(&service, "top").await.to_string();
    assert!(
        top.contains(r##"["api_key","#"##) && top.contains(BOB) && !top.contains("hush") && top.len() < 4_000,
        "{top}"
    );
}

#[tokio::test]
async fn top_tells_callers_apart_by_their_keys_whatever_the_window() {
    let policy = "domain: edge
limits: [{name: api, key: principal, rate: 9/hour}]
concurrency: [{name: api, key: principal, max: 9}]
descriptors: [{key: user, rate_limit: {unit: second, requests_per_unit: 9}}]";
    let service = administered(policy).start().await;
    for last in 0..3 {
        service.ask(&Facts::get("/").user(&format!("{}{last}", "a".repeat(300)))).await;
        service.ask(&Facts::of(&[("user", "ann")])).await;
        service.clock.advance(SECOND);
    }
    let requests =
        talkers(&service, "", "heaviest").await.as_array().unwrap().iter().map(|it| it[2].clone()).collect::<Value>();
    assert_eq!(requests, json!([3, 1, 1, 1, 1, 1, 1]));
}
