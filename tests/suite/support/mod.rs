//! Real servers on loopback, and clients for them. A program that is missing fails the test.

pub mod ads;
pub mod application;
pub mod balancer;
pub mod browser;
pub mod envoy;
pub mod grpc;
pub mod http;
pub mod load;
pub mod metrics;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod service;
pub mod site;
pub mod tls;
pub mod token;
pub mod topology;

use std::time::Duration;

pub use edgeward::clock::{DAY, HOUR, MINUTE, Millis, SECOND};
pub use edgeward::policy::presets::BUILT_IN;
use tokio::time::{Instant, sleep};

pub use self::application::RIGHT_PASSWORD;
pub use self::grpc::{Check, Facts};
pub use self::http::Request;
pub use self::service::{Service, StoreKind};
pub use self::site::Site;

/// How long anything may take. Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until the condition holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Makes `name::memory` and `name::redis` of each `async fn name(store: StoreKind)`.
macro_rules! on_both_stores {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn memory() {
                super::$case($crate::support::StoreKind::Memory).await;
            }

            #[tokio::test]
            async fn redis() {
                super::$case($crate::support::StoreKind::Redis).await;
            }
        }
    )+};
}
