//! The `REDIS_*` variables.

use std::process::Command;

use tokio::net::UnixStream;
use tonic_health::pb::health_check_response::ServingStatus;

use super::endpoints::grpc_health;
use super::{Pod, address_of};
use crate::support::eventually;
use crate::support::process::Process;
use crate::support::redis::Redis;

#[tokio::test]
async fn limits_per_second_go_to_their_own_redis() {
    let (pod, second) = (Pod::new().await, Redis::start().await);
    let variables = [
        ("REDIS_PERSECOND", "true"),
        ("REDIS_PERSECOND_SOCKET_TYPE", "tcp"),
        ("REDIS_PERSECOND_URL", &address_of(&second)),
        ("CACHE_KEY_PREFIX", "eu:"),
    ];
    let _process = pod.start(&variables).await;
    pod.ask(&[("PATH", "/cart")]).await;
    // The key may last only a second.
    eventually("the second Redis has the key", async || {
        pod.ask(&[("burst", "a")]).await;
        second.command(&["KEYS", "eu:*"]).starts_with("eu:shop_burst_a_")
    })
    .await;
    let keys = pod.redis.command(&["KEYS", "eu:*"]);
    assert!(keys.starts_with("eu:shop_PATH_/cart_") && keys.lines().count() == 1, "{keys}");
}

#[tokio::test]
async fn a_user_and_password_may_hold_any_character_and_are_never_shown() {
    let pod = Pod::new().await;
    pod.redis.command(&["ACL", "SETUSER", "limiter", "on", ">p@ss:w/%41#?", "~*", "+@all"]);
    let output = pod.refusal(&[("REDIS_AUTH", "limiter:not-this")]).await;
    assert!(output.contains("refused the credentials") && !output.contains("not-this"), "{output}");

    let process = pod.start(&[("REDIS_AUTH", "limiter:p@ss:w/%41#?")]).await;
    assert!(pod.redis.command(&["CLIENT", "LIST"]).contains("user=limiter"));
    assert!(!process.output().contains("p@ss") && !process.output().contains("p%40ss"));
}

#[tokio::test]
async fn redis_is_reached_on_a_unix_socket_with_a_password() {
    let pod = Pod::new().await;
    let socket = pod.path("redis.sock");
    let mut command = Command::new("redis-server");
    command.args(["--port", "0", "--unixsocket", &socket, "--requirepass", "open sesame", "--save", ""]);
    let _redis = Process::spawn(command.current_dir(pod.root.path()));
    eventually("Redis listens", async || UnixStream::connect(&socket).await.is_ok()).await;

    for remaining in [1, 0] {
        let variables = [("REDIS_SOCKET_TYPE", ""), ("REDIS_URL", &socket), ("REDIS_AUTH", "open sesame")];
        let _process = pod.start(&variables).await;
        pod.wait_for_health(200).await;
        assert_eq!(pod.ask(&[("PATH", "/cart")]).await.statuses[0].limit_remaining, remaining);
    }
}

#[tokio::test]
async fn health_waits_for_redis_once_and_then_outlasts_it() {
    let mut pod = Pod::new().await;
    pod.redis.kill();
    let _process = pod.start(&[]).await;
    assert_eq!((pod.health().await.0, grpc_health(&pod).await), (500, ServingStatus::NotServing));
    pod.redis.restart().await;
    pod.wait_for_health(200).await;
    eventually("gRPC says so too", async || grpc_health(&pod).await == ServingStatus::Serving).await;

    pod.redis.kill();
    for status in [200, 200, 429] {
        assert_eq!(pod.ask(&[("PATH", "/cart")]).await.status, status);
    }
    assert_eq!(pod.health().await.0, 200);
    assert!(pod.debug_page("/stats").await.contains("should_rate_limit.redis_error: 3\n"));
}

#[tokio::test]
async fn health_and_decisions_can_be_made_to_fail_with_redis() {
    let mut pod = Pod::new().await;
    let variables = [("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true"), ("EDGEWARD_ON_STORE_FAILURE", "deny")];
    let _process = pod.start(&variables).await;
    pod.wait_for_health(200).await;
    pod.redis.kill();
    pod.wait_for_health(500).await;
    assert_eq!(pod.ask(&[("PATH", "/cart")]).await.status, 429);
    pod.redis.restart().await;
    pod.wait_for_health(200).await;
}
