//! Envoy, edgeward and an application, as a visitor meets them.

use super::application::Application;
use super::envoy::{Envoy, EnvoyConfig};
use super::http::{Response, WebSocket};
use super::{Request, Service, StoreKind, eventually};

pub struct Site {
    pub envoy: Envoy,
    pub service: Service,
    pub application: Application,
}

impl Site {
    /// One replica behind `envoy/envoy.yaml`.
    pub async fn start(store: StoreKind, policy: &str) -> Self {
        Self::around(Service::start(store, policy).await, EnvoyConfig::default()).await
    }

    pub async fn around(service: Service, config: EnvoyConfig) -> Self {
        let application = Application::start().await;
        let envoy = Envoy::start(config, &service.grpc_addresses(), application.address).await;
        Self { envoy, service, application }
    }

    pub async fn send(&self, request: &Request) -> Response {
        request.send(self.envoy.address()).await
    }

    pub async fn open_websocket(&self, request: &Request) -> Result<WebSocket, Response> {
        request.open_websocket(self.envoy.address()).await
    }

    /// Sends `times` times, one after another, and counts those that reached the application.
    pub async fn admitted(&self, times: usize, request: &Request) -> usize {
        let before = self.application.reached();
        for _ in 0..times {
            self.send(request).await;
        }
        self.application.reached() - before
    }

    /// Sends a login or sign-up. If it reaches the application, waits for its outcome too, which
    /// Envoy reports only after it has answered.
    pub async fn attempt(&self, request: &Request) -> Response {
        let (reached, settled) = (self.application.reached(), self.outcomes().await);
        let response = self.send(request).await;
        if self.application.reached() > reached {
            self.wait_for_outcomes(settled + 1).await;
        }
        response
    }

    pub async fn wait_for_outcomes(&self, total: u64) {
        eventually("Envoy has reported the outcomes", async || self.outcomes().await >= total).await;
    }

    async fn outcomes(&self) -> u64 {
        self.service.metric("edgeward_outcomes_total", &[]).await
    }
}
