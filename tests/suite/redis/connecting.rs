//! Credentials, TLS and sockets, as the binary takes them.

use std::fs;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;
use crate::support::grpc::Client;
use crate::support::process::{Port, Process, edgeward};
use crate::support::redis::{Flavour, Launch, Redis};
use crate::support::topology::{Cluster, PRIMARY_NAME, sentinel};

/// The permissions that docs/reliability.md asks for.
const PERMISSIONS: &str =
    "~ew1:* +@scripting +@string +@hash +@sortedset +del +expire +pexpire +time +ping +select +asking +cluster|slots";

/// A folder that the binary runs in.
struct Files(TempDir);

impl Files {
    /// With a policy, a password, two authorities, and certificates from the first.
    fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        files.write(
            "policy.yaml",
            "domain: edge\nlimits: [{name: cap, key: path, rate: 3/day, algorithm: token_bucket}]",
        );
        files.write("password", "hunter2\n");
        for (authority, holders) in [("ca", &["127.0.0.1", "redis.test"][..]), ("other-ca", &["stranger.test"])] {
            let mut parameters = CertificateParams::default();
            parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            parameters.distinguished_name.push(DnType::CommonName, authority);
            let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
            files.write(authority, &issuer.pem());
            for &name in holders {
                let key = KeyPair::generate().unwrap();
                files.write(
                    name,
                    &CertificateParams::new([name.into()]).unwrap().signed_by(&key, &issuer).unwrap().pem(),
                );
                files.write(&format!("{name}.key"), &key.serialize_pem());
            }
        }
        files
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// The settings of a server that shows the certificate for `name`, and demands one.
    fn tls(&self, name: &str, port: &Port) -> String {
        let (certificate, ca, port) = (self.path(name), self.path("ca"), port.number());
        format!(
            "--tls-port {port} --tls-cert-file {certificate} --tls-key-file {certificate}.key --tls-ca-cert-file {ca}"
        )
    }

    fn serve(&self, flags: &str) -> Server {
        let (grpc, http) = (Port::reserve(), Port::reserve());
        let mut command =
            edgeward(&["serve", "--policy", "policy.yaml", "--log-level", "trace", "--redis-timeout", "20s"]);
        command.args(["--listen", &grpc.address().to_string(), "--http", &http.address().to_string()]);
        self.spawn(command.args(flags.split_whitespace()), grpc, http)
    }

    fn spawn(&self, command: &mut Command, grpc: Port, http: Port) -> Server {
        Server { process: Process::spawn(command.current_dir(self.0.path())), grpc, http }
    }

    async fn assert_fatal(&self, flags: &str, cause: &str) {
        let mut process = self.serve(flags).process;
        assert_eq!(process.exit_status().await.code(), Some(1), "{flags}");
        assert!(process.output().contains(cause) && !process.output().contains("hunter"), "{flags}");
    }
}

struct Server {
    process: Process,
    grpc: Port,
    http: Port,
}

impl Server {
    async fn metric(&mut self, name: &str) -> u64 {
        self.process.wait_until_listening(self.http.address()).await;
        metrics::Scrape::of(self.http.address()).await.sum(name, &[])
    }

    async fn assert_counts_in_redis(&mut self, path: &str) {
        assert_eq!(self.metric("edgeward_store_degraded").await, 0);
        let before = self.metric("edgeward_store_fallbacks_total").await;
        assert_eq!(Client::new(self.grpc.address()).admitted(4, &Facts::get(path)).await, 3);
        assert_eq!(self.metric("edgeward_store_fallbacks_total").await, before);
        assert!(!self.process.output().contains("hunter"));
    }
}

fn add_user(redis: &Redis, password: &str, permissions: &str) {
    let rule = format!("ACL SETUSER limiter reset on >{password} {permissions}");
    assert_eq!(redis.command(&rule.split(' ').collect::<Vec<_>>()), "OK");
}

#[tokio::test]
async fn an_acl_user_counts_over_tcp_or_a_socket_in_the_database_named() {
    let files = Files::new();
    let socket = files.path("redis.sock");
    let redis = Launch::new(Flavour::System).with(&format!("--unixsocket {socket}")).start().await;
    add_user(&redis, "hunter2", PERMISSIONS);
    let from_file = format!("--redis unix://{socket}?db=2 --redis-user limiter --redis-password-file password");
    files.serve(&from_file).assert_counts_in_redis("/a").await;
    files.serve(&format!("--redis redis://limiter:hunter%32@{}/2", redis.address())).assert_counts_in_redis("/b").await;
    assert!(redis.info("db2").starts_with("keys=3,") && redis.info("db0").is_empty());
}

#[tokio::test]
async fn a_rotated_password_is_read_from_its_file() {
    let (files, redis) = (Files::new(), Redis::start().await);
    add_user(&redis, "hunter2", PERMISSIONS);
    let mut server =
        files.serve(&format!("--redis {} --redis-user limiter --redis-password-file password", redis.url()));
    server.assert_counts_in_redis("/before").await;
    add_user(&redis, "hunter3", PERMISSIONS);
    redis.command(&["CLIENT", "KILL", "USER", "limiter"]);
    eventually("it is turned away", async || server.metric("edgeward_redis_errors_total").await > 2).await;
    files.write("password", "hunter3");
    eventually("it is back", async || server.metric("edgeward_store_degraded").await == 0).await;
    server.assert_counts_in_redis("/after").await;
}

#[tokio::test]
async fn wrong_credentials_or_a_wrong_url_stop_a_start() {
    let (files, redis) = (Files::new(), Redis::start().await);
    let address = redis.address();
    add_user(&redis, "hunter2", "~other:* +@all");
    for (url, cause) in [
        (format!("redis://limiter:hunter3@{address}"), "WRONGPASS"),
        (format!("redis://limiter:hunter2@{address}"), "NOPERM"),
        (format!("redis-cluster://limiter:hunter3@{address}"), "WRONGPASS"),
        (format!("redis-cluster://{address}"), "scheme"),
        (format!("redis-sentinel://{address}/main"), "scheme"),
        (format!("redis://{address}/99"), "database"),
        (format!("redis://:hunter2/@{address}"), "percent-encode"),
        (format!("redis://{address} --redis-password-file absent"), "absent"),
        (format!("redis://{address} --redis-ca ca"), "rediss"),
    ] {
        files.assert_fatal(&format!("--redis {url}"), cause).await;
    }
    assert_eq!(redis.command(&["CONFIG", "SET", "requirepass", "hunter2"]), "OK");
    files.assert_fatal(&format!("--redis redis://{address}"), "NOAUTH").await;
    files.assert_fatal(&format!("--redis redis://:hunter3@{address}"), "WRONGPASS").await;
    files.serve(&format!("--redis redis://:hunter2@{address}")).assert_counts_in_redis("/").await;
}

const CLIENT: &str = "--redis-ca ca --redis-cert redis.test --redis-key redis.test.key";

#[tokio::test]
async fn tls_checks_both_sides_and_a_wrong_certificate_stops_a_start() {
    let (files, port, misnamed_port) = (Files::new(), Port::reserve(), Port::reserve());
    let _redis = Launch::new(Flavour::System).with(&files.tls("127.0.0.1", &port)).start().await;
    let _misnamed = Launch::new(Flavour::System).with(&files.tls("redis.test", &misnamed_port)).start().await;
    let [url, misnamed] = [&port, &misnamed_port].map(|port| format!("--redis rediss://{}", port.address()));
    files.serve(&format!("{url} {CLIENT}")).assert_counts_in_redis("/").await;
    files.serve(&format!("{misnamed} {CLIENT} --redis-any-name")).assert_counts_in_redis("/").await;
    let distrusting = CLIENT.replace("-ca ca", "-ca other-ca");
    for flags in [
        format!("{misnamed} {CLIENT}"),
        format!("{url} {distrusting}"),
        format!("{misnamed} {distrusting} --redis-any-name"),
        format!("{url} --redis-ca ca"),
        format!("{url} {}", CLIENT.replace("redis.test", "stranger.test")),
        url.clone(),
    ] {
        files.assert_fatal(&flags, "TLS to Redis failed").await;
    }
    files.assert_fatal(&format!("{url} --redis-ca password"), "no PEM certificate").await;
}

#[tokio::test]
async fn sentinel_works_over_tls_with_a_password_of_its_own() {
    let (files, port, sentinel_port) = (Files::new(), Port::reserve(), Port::reserve());
    let primary = Launch::new(Flavour::System).with(&files.tls("127.0.0.1", &port)).start().await;
    add_user(&primary, "hunter2", PERMISSIONS);
    let launch =
        Launch::new(Flavour::System).with(&files.tls("127.0.0.1", &sentinel_port)).with("--tls-replication yes");
    let secure = format!("sentinel monitor secure 127.0.0.1 {} 1", port.number());
    let watcher = sentinel(launch, &primary, 1, &secure).await;
    assert_eq!(watcher.command(&["SENTINEL", "REMOVE", PRIMARY_NAME]), "OK");
    assert_eq!(watcher.command(&["ACL", "SETUSER", "default", "resetpass", ">hunter4"]), "OK");
    files.write("sentinel-password", "hunter4");
    let flags = format!("--redis rediss-sentinel://limiter:hunter2@{}/secure {CLIENT}", sentinel_port.address());
    files.serve(&format!("{flags} --redis-sentinel-password-file sentinel-password")).assert_counts_in_redis("/").await;
    assert_eq!(primary.counters(), 1);
    files.assert_fatal(&format!("{flags} --redis-sentinel-password-file password"), "WRONGPASS").await;
}

#[tokio::test]
async fn a_cluster_works_over_tls_as_an_acl_user() {
    let (files, ports) = (Files::new(), std::cell::RefCell::new(Vec::new()));
    let cluster = Cluster::start_with(Flavour::Valkey, |launch| {
        ports.borrow_mut().push(Port::reserve());
        launch.with(&files.tls("127.0.0.1", ports.borrow().last().unwrap()))
    })
    .await;
    cluster.nodes.iter().for_each(|node| add_user(node, "hunter2", PERMISSIONS));
    let seed = ports.borrow()[0].address();
    let mut server = files.serve(&format!("--redis rediss-cluster://limiter:hunter2@{seed} {CLIENT}"));
    for path in 0..20 {
        server.assert_counts_in_redis(&format!("/{path}")).await;
    }
    assert!(cluster.nodes.iter().all(|node| node.counters() > 0));
    files.assert_fatal(&format!("--redis {}", cluster.nodes[0].url()), "scheme").await;
}

#[tokio::test]
async fn the_variables_of_envoyproxy_ratelimit_reach_a_cluster_and_a_sentinel_over_tls() {
    let (files, port, sentinel_port) = (Files::new(), Port::reserve(), Port::reserve());
    let cluster = Cluster::start(Flavour::System).await;
    cluster.nodes.iter().for_each(|node| add_user(node, "hunter:2", "~* +@all"));
    let primary = Launch::new(Flavour::System).with(&files.tls("redis.test", &port)).start().await;
    add_user(&primary, "hunter3", "~* +@all");
    let launch =
        Launch::new(Flavour::System).with(&files.tls("redis.test", &sentinel_port)).with("--tls-replication yes");
    let watcher =
        sentinel(launch, &primary, 1, &format!("sentinel monitor secure 127.0.0.1 {} 1", port.number())).await;
    assert_eq!(watcher.command(&["ACL", "SETUSER", "default", "resetpass", ">hunter4"]), "OK");
    fs::create_dir(files.path("config")).unwrap();
    let rule = |unit| format!("{{key: {unit}, rate_limit: {{unit: {unit}, requests_per_unit: 5}}}}");
    files.write("config/edge.yaml", &format!("domain: edge\ndescriptors: [{}, {}]", rule("day"), rule("second")));

    let (grpc, http, debug) = (Port::reserve(), Port::reserve(), Port::reserve());
    let variables = format!(
        "HOST=127.0.0.1 GRPC_HOST=127.0.0.1 DEBUG_HOST=127.0.0.1 GRPC_PORT={} PORT={} DEBUG_PORT={} USE_STATSD=false \
         RUNTIME_ROOT={} LOG_LEVEL=debug EDGEWARD_REDIS_TIMEOUT=20s \
         REDIS_TYPE=CLUSTER REDIS_URL={} REDIS_AUTH=limiter:hunter:2 \
         REDIS_PERSECOND=true REDIS_PERSECOND_TYPE=sentinel REDIS_PERSECOND_URL=secure,{} REDIS_PERSECOND_TLS=true \
         REDIS_PERSECOND_AUTH=limiter:hunter3 REDIS_PERSECOND_SENTINEL_AUTH=hunter4 REDIS_TLS_CACERT=ca \
         REDIS_TLS_CLIENT_CERT=redis.test REDIS_TLS_CLIENT_KEY=redis.test.key REDIS_TLS_SKIP_HOSTNAME_VERIFICATION=true",
        grpc.number(),
        http.number(),
        debug.number(),
        files.path(""),
        topology::hosts(&cluster.nodes),
        sentinel_port.address(),
    );
    let variables = variables.split(' ').filter_map(|variable| variable.split_once('='));
    let mut server = files.spawn(edgeward(&["ratelimit"]).envs(variables), grpc, http);
    server.process.wait_until_listening(server.grpc.address()).await;
    for unit in ["day", "second"] {
        assert!(Client::new(server.grpc.address()).ask(&Facts::of(&[(unit, "x")])).await.passed());
    }
    assert_eq!(cluster.nodes.iter().map(Redis::counters).sum::<usize>(), 1);
    assert!(primary.info("cmdstat_mget").starts_with("calls=1,"));
    let output = server.process.output();
    assert!(!output.contains("hunter") && !output.contains("no effect"), "{output}");
}

#[tokio::test]
async fn the_documented_permissions_serve_leases_too() {
    assert!(include_str!("../../../docs/reliability.md").contains(PERMISSIONS));
    let (files, redis) = (Files::new(), Redis::start().await);
    files.write("policy.yaml", "domain: edge\nconcurrency: [{name: open, key: all, max: 3, ttl: 1h}]");
    add_user(&redis, "hunter2", PERMISSIONS);
    files.serve(&format!("--redis redis://limiter:hunter2@{}", redis.address())).assert_counts_in_redis("/").await;
}
