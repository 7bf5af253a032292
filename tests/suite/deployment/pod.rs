//! Runs a rendered Deployment as the kubelet would, with its addresses turned to loopback.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::render::{BASE, Objects, Tools};
use crate::support::grpc::Client;
use crate::support::metrics::Scrape;
use crate::support::process::{Port, Process, edgeward};
use crate::support::*;

const ADMIN_TOKEN: &str = "a-long-random-token";
const REDIS_PASSWORD: &str = "a password, with @ and /";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Writes a version of a ConfigMap, and swaps the link that leads to it.
fn project(folder: &Path, version: &str, files: &Value) {
    fs::create_dir_all(folder.join(version)).unwrap();
    for (name, content) in files.as_object().unwrap() {
        fs::write(folder.join(version).join(name), text(content)).unwrap();
        _ = symlink(Path::new("..data").join(name), folder.join(name));
    }
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
}

/// The Deployment of Redis with its own arguments, or else one of the user's that has a password.
async fn start_redis(objects: &Objects, port: &Port, folder: &Path) -> Process {
    let words = match objects.0.contains_key("Deployment/edgeward-redis") {
        true => items(&objects.container("edgeward-redis")["args"]).map(text).collect(),
        false => vec!["redis-server", "--save", "", "--requirepass", REDIS_PASSWORD],
    };
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).args(["--bind", "127.0.0.1", "--port", &port.number().to_string()]);
    let mut redis = Process::spawn(command.current_dir(folder));
    redis.wait_until_listening(port.address()).await;
    redis
}

struct Pod {
    process: Process,
    container: Value,
    mount: PathBuf,
    /// gRPC, HTTP, the debug port and Redis.
    ports: [Port; 4],
    _redis: Process,
    _root: TempDir,
}

impl Pod {
    async fn start(folder: &str) -> Self {
        let (objects, root) = (Tools::new().kustomize(folder), TempDir::new().unwrap());
        let (pod, container) = (objects.pod("edgeward"), objects.container("edgeward").clone());
        let ports = [(); 4].map(|()| Port::reserve());
        let [grpc, http, debug, redis] = &ports;
        let redis_process = start_redis(&objects, redis, root.path()).await;
        assert_eq!(pod["enableServiceLinks"], false, "the variables below would not be all");

        let (volume, mount) = (&pod["volumes"][0], &container["volumeMounts"][0]);
        assert_eq!((&mount["name"], &mount["subPath"]), (&volume["name"], &Value::Null));
        let mount = root.path().join(text(&mount["mountPath"]).trim_start_matches('/'));
        project(&mount, "..1", &objects.0[&format!("ConfigMap/{}", text(&volume["configMap"]["name"]))]["data"]);

        let mut local = vec![("/etc".to_owned(), format!("{}/etc", root.path().display()))];
        for (name, ours) in [("grpc", grpc), ("http", http)] {
            let port = items(&container["ports"]).find(|port| port["name"] == name).unwrap();
            local.push((format!("[::]:{}", port["containerPort"]), ours.address().to_string()));
        }
        if let Some(service) = objects.0.get("Service/edgeward-redis") {
            local
                .push((format!("edgeward-redis:{}", service["spec"]["ports"][0]["port"]), redis.address().to_string()));
        }
        let localize = |value: &Value| {
            let value = local.iter().fold(text(value).to_owned(), |value, (theirs, ours)| value.replace(theirs, ours));
            assert!(!value.contains(':') || value.contains("127.0.0.1:"), "{value} names nothing in {folder}");
            value
        };

        let mut command = edgeward(&[]);
        command.args(items(&container["args"]).map(localize));
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["secretKeyRef"]["key"].as_str() {
                None => localize(&variable["value"]),
                Some("url") => format!("redis://{}", redis.address()),
                Some("password") => REDIS_PASSWORD.to_owned(),
                Some("admin-token") => ADMIN_TOKEN.to_owned(),
                Some(_) => "a long random text".to_owned(),
            };
            command.env(text(&variable["name"]), value);
        }
        if let Some(program) = container["command"][0].as_str() {
            command.arg0(program);
            for (prefix, port) in [("GRPC_", grpc), ("", http), ("DEBUG_", debug)] {
                command.env(format!("{prefix}HOST"), "127.0.0.1");
                command.env(format!("{prefix}PORT"), port.number().to_string());
            }
        }
        let mut process = Process::spawn(&mut command);
        process.wait_until_listening(http.address()).await;
        Self { process, container, mount, ports, _redis: redis_process, _root: root }
    }

    fn http(&self) -> SocketAddr {
        self.ports[1].address()
    }

    fn client(&self) -> Client {
        Client::new(self.ports[0].address())
    }

    async fn passes(&self, probe: &str) -> bool {
        let get = &self.container[probe]["httpGet"];
        assert_eq!(get["port"], "http");
        Request::get(text(&get["path"])).send(self.http()).await.status == 200
    }

    async fn expect_healthy(&self) {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            assert!(self.passes(probe).await, "{probe}");
        }
        let uses_redis = async || {
            let scrape = Scrape::of(self.http()).await;
            scrape.sum("edgeward_replicas", &[]) == 1 && scrape.sum("edgeward_store_degraded", &[]) == 0
        };
        eventually("it has reached Redis", uses_redis).await;
        assert_eq!(Request::get("/v1/status").bearer(ADMIN_TOKEN).send(self.http()).await.status, 200);
    }
}

#[tokio::test]
async fn the_pod_passes_its_probes_and_limits_with_the_bundled_or_an_external_redis() {
    for folder in [BASE, "k8s/overlays/external-redis"] {
        let pod = Pod::start(folder).await;
        pod.expect_healthy().await;
        assert_eq!(pod.client().ask(&Facts::get("/").user("alice")).await.remaining(), Some(299), "{folder}");
    }
}

#[tokio::test]
async fn the_pod_that_replaces_ratelimit_passes_its_probes_and_follows_its_rules() {
    let pod = Pod::start("k8s/overlays/ratelimit").await;
    pod.expect_healthy().await;
    let reply = pod.client().ask_in("ratelimit", &Facts::of(&[("remote_address", "203.0.113.1")])).await;
    assert_eq!(reply.statuses[0].limit_remaining, 99);
}

#[tokio::test]
async fn an_edit_of_the_config_map_reaches_a_running_pod() {
    let pod = Pod::start(BASE).await;
    let policy = "domain: edge\nblock: [{paths: [/closed]}]";
    assert!(pod.client().ask(&Facts::get("/closed")).await.passed());
    project(&pod.mount, "..2", &serde_json::json!({"policy.yaml": policy}));
    eventually("the edit is in force", async || !pod.client().ask(&Facts::get("/closed")).await.passed()).await;
}

#[tokio::test]
async fn a_deleted_pod_turns_unready_and_goes_on_answering() {
    for folder in [BASE, "k8s/overlays/ratelimit"] {
        let mut pod = Pod::start(folder).await;
        pod.expect_healthy().await;
        pod.process.signal("TERM");
        eventually("it is not ready", async || !pod.passes("readinessProbe").await).await;
        assert!(pod.passes("livenessProbe").await);
        assert!(pod.client().ask(&Facts::get("/")).await.passed());
    }
}
