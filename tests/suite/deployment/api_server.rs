//! A Kubernetes API server on loopback, with no nodes or controllers.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::render::{TOKEN, Tools, program};
use crate::support::process::{Port, Process};

/// Its start takes many seconds of a processor, which the other tests share.
const START_PATIENCE: Duration = Duration::from_secs(180);

pub struct ApiServer {
    _processes: [Process; 2],
    _ports: [Port; 2],
    pub tools: Tools,
}

impl ApiServer {
    pub async fn start() -> Self {
        let (tools, ports) = (Tools::new(), [Port::reserve(), Port::reserve()]);
        let [clients, peers] = ports.each_ref().map(|port| format!("http://{}", port.address()));
        let mut etcd = Process::spawn(program("etcd").current_dir(tools.home()).args([
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
        ]));
        etcd.wait_until_listening(ports[0].address()).await;

        tools.write("tokens.csv", &format!("{TOKEN},admin,admin,system:masters\n"));
        let server = Process::spawn(program("kube-apiserver").current_dir(tools.home()).args([
            &format!("--etcd-servers={clients}"),
            &format!("--secure-port={}", tools.port.number()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=certificate.pem",
            "--tls-private-key-file=key.pem",
            "--token-auth-file=tokens.csv",
            "--anonymous-auth=false",
            "--service-account-issuer=test",
            "--service-account-key-file=certificate.pem",
            "--service-account-signing-key-file=key.pem",
        ]));
        let deadline = Instant::now() + START_PATIENCE;
        while !tools.attempt("kubectl get --raw=/readyz --request-timeout=10s", "").status.success() {
            assert!(Instant::now() < deadline, "gave up waiting for the API server");
            sleep(Duration::from_secs(1)).await;
        }
        Self { _processes: [server, etcd], _ports: ports, tools }
    }
}
