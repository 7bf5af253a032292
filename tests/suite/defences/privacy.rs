//! Nothing that a caller typed, and no cookie's value, is kept or shown.

use std::net::SocketAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::support::application::Application;
use crate::support::envoy::{Envoy, EnvoyConfig};
use crate::support::metrics::Scrape;
use crate::support::process::{Port, Process, edgeward};
use crate::support::redis::Redis;

/// Every secret holds this word.
const MARK: &str = "hush";

fn has(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).to_lowercase().contains(&text.to_lowercase())
}

/// Relays connections to `server`, and keeps all that is sent to it. Never returns.
async fn record(listener: &TcpListener, server: SocketAddr, sent: &Mutex<Vec<u8>>) {
    let relay = async |mut client: TcpStream| {
        let mut upstream = TcpStream::connect(server).await.unwrap();
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), upstream.split());
        let forward = async {
            let mut buffer = [0; 16_384];
            while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
                sent.lock().extend(&buffer[..length]);
                _ = to_server.write_all(&buffer[..length]).await;
            }
        };
        _ = tokio::join!(forward, tokio::io::copy(&mut from_server, &mut to_client));
    };
    let clients = futures_util::stream::unfold((), async |()| Some((listener.accept().await.unwrap().0, ())));
    futures_util::StreamExt::for_each_concurrent(clients, None, relay).await;
}

#[tokio::test]
async fn envoy_sends_the_names_of_cookies_and_never_their_values() {
    let (service, application) = (Service::start(StoreKind::Memory, BUILT_IN).await, Application::start().await);
    let (listener, sent) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Mutex::new(Vec::new()));
    let envoy = Envoy::start(EnvoyConfig::default(), &[listener.local_addr().unwrap()], application.address).await;
    // The request scripts its answer, so its check holds the cookie; only the report is of interest.
    let login = Request::login(BOB, RIGHT_PASSWORD).answered_with_header("set-cookie", "session=hush; Path=/").held();
    let visit = async {
        let stream = login.begin(envoy.address()).await;
        eventually("the login arrives", async || application.reached() == 1).await;
        sent.lock().clear();
        application.release();
        assert_eq!(crate::support::http::Response::read(stream).await.status, 200);
        eventually("it is reported", async || service.metric("edgeward_outcomes_total", &[]).await == 1).await;
    };
    tokio::select! {
        () = record(&listener, service.app.grpc_address(), &sent) => unreachable!(),
        () = visit => {}
    }
    assert!(has(&sent.lock(), "session") && !has(&sent.lock(), MARK));
}

#[tokio::test]
async fn no_name_password_body_or_token_reaches_a_log_a_metric_or_redis() {
    let settings = [
        "known_sources: 30d",
        "per_ip: {after: 50}",
        "unlocked_by: {paths: [/auth/reset-password]}",
        "challenge: {path: /auth/challenge, surge: 100/min}",
    ];
    let policy = login_policy(&settings)
        + &login_rule(&["name: basic", "when: {paths: [/oauth2/callback]}", "account: {basic: true}"])
        + "signups: [{name: register, when: {paths: [/auth/register]}, key: ip, rate: 9/hour}]\n\
           limits: [{name: all, key: principal, rate: 999/min}]";
    let file = tempfile::Builder::new().prefix("policy").suffix(".yaml").tempfile().unwrap();
    std::fs::write(&file, policy).unwrap();
    let (redis, grpc, http) = (Redis::start().await, Port::reserve(), Port::reserve());
    let (listener, sent) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Mutex::new(Vec::new()));
    let mut command = edgeward(&["serve", "--log-level", "trace", "--redis-timeout", "20s", "--policy"]);
    command.arg(file.path()).args(["--redis", &format!("redis://{}", listener.local_addr().unwrap())]);
    command.args(["--listen", &grpc.address().to_string(), "--http", &http.address().to_string()]);
    let mut server = Process::spawn(&mut command);

    let (basic, token) = (STANDARD.encode("hush-name:hush-password"), token::for_user("hush-name"));
    let guess = Request::login("hush-name", "hush-password");
    let requests = [
        Request::login("hush-name", &format!("hush {RIGHT_PASSWORD}")).answered_with_header("location", "/?t=hush"),
        Request::post("/auth/login.hush?token=hush").form("email=hush-other").answered_with(200),
        guess.clone().bearer(&token).header("cookie", "session=hush"),
        guess.clone().header("x-altcha", "hush-proof"),
        guess.clone(),
        Request::post("/oauth2/callback").header("authorization", format!("Basic {basic}")).answered_with(401),
        Request::post("/auth/register").form("email=hush-new&password=hush"),
        Request::post("/auth/reset-password").form("email=hush-name&token=hush"),
        Request::post("/auth/login").body(JSON, r#"{"email":"hush","password":hush"#),
        Request::post("/auth/login").body("text/hush", "hush"),
        guess,
    ];
    let visit = async {
        server.wait_until_listening(http.address()).await;
        eventually("it is ready", async || Request::get("/readyz").send(http.address()).await.status == 200).await;
        let application = Application::start().await;
        let envoy = Envoy::start(EnvoyConfig::default(), &[grpc.address()], application.address).await;
        for request in &requests {
            assert!(!has(&request.send(envoy.address()).await.body, MARK));
        }
        let outcomes = async || Scrape::of(http.address()).await.sum("edgeward_outcomes_total", &[]);
        eventually("the outcomes are in", async || outcomes().await >= 7).await;
        Scrape::of(http.address()).await
    };
    let metrics = tokio::select! {
        () = record(&listener, redis.url()["redis://".len()..].parse().unwrap(), &sent) => unreachable!(),
        metrics = visit => metrics,
    };
    assert_eq!(metrics.sum("edgeward_store_fallbacks_total", &[]), 0);
    let (log, sent) = (server.output(), sent.lock());
    assert!(log.contains("unlisted_success") && has(&sent, "evalsha"), "{log}");
    for (place, bytes) in [("the log", log.as_bytes()), ("the metrics", metrics.0.as_bytes()), ("Redis", &sent)] {
        for secret in [MARK, RIGHT_PASSWORD, &basic, &token] {
            assert!(!has(bytes, secret), "{secret} is in {place}");
        }
    }
}
