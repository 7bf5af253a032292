//! kubectl and Helm, and the objects that they render.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::process::Port;

pub const BASE: &str = "k8s/base";
pub const TOKEN: &str = "a-token-for-tests";

/// Each kustomization, and the arguments with which the chart gives the same.
pub const VARIANTS: [(&str, &str); 7] = [
    (BASE, ""),
    ("k8s/overlays/autoscaling", "--set=autoscaling.enabled=true"),
    ("k8s/overlays/external-redis", "--set=redis.secretName=edgeward-redis"),
    ("k8s/overlays/monitoring", "--set=monitoring.enabled=true"),
    ("k8s/overlays/istio", "--set=proxy.kind=istio --set-file=proxy.resources=k8s/components/istio/proxy.yaml"),
    (
        "k8s/overlays/envoy-gateway",
        "--set=proxy.kind=envoy-gateway --set-file=proxy.resources=k8s/components/envoy-gateway/proxy.yaml",
    ),
    ("k8s/overlays/ratelimit", "--set=ratelimit.enabled=true --set-file=policy=k8s/components/ratelimit/policy.yaml"),
];

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// With no variables, so that it knows nothing of the clusters of whoever runs the tests.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(root().join(".tools/kubernetes/bin").join(name));
    command.env_clear();
    command
}

/// By `Kind/name`.
pub struct Objects(pub BTreeMap<String, Value>);

impl Objects {
    pub fn pod(&self, deployment: &str) -> &Value {
        &self.0[&format!("Deployment/{deployment}")]["spec"]["template"]["spec"]
    }

    pub fn container(&self, deployment: &str) -> &Value {
        &self.pod(deployment)["containers"][0]
    }
}

/// Clients whose only cluster is on `port`, whether or not a server is there.
pub struct Tools {
    pub port: Port,
    home: TempDir,
}

impl Tools {
    pub fn new() -> Self {
        let tools = Self { port: Port::reserve(), home: TempDir::new().unwrap() };
        let key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        tools.write("key.pem", &key.signing_key.serialize_pem());
        let certificate = tools.write("certificate.pem", &key.cert.pem());
        let cluster =
            json!({"server": format!("https://{}", tools.port.address()), "certificate-authority": certificate});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        tools.write("kubeconfig", &config.to_string());
        tools
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.home().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    pub fn attempt(&self, line: &str, input: &str) -> Output {
        let mut words = line.split_whitespace();
        let mut command = program(words.next().unwrap());
        command.args(words).current_dir(root()).stdin(File::open(self.write("input", input)).unwrap());
        command.env("HOME", self.home()).env("KUBECONFIG", self.home().join("kubeconfig"));
        command.output().unwrap_or_else(|error| panic!("cannot run {line} ({error}): `make test` installs it"))
    }

    /// Fails on any warning.
    pub fn run(&self, line: &str, input: &str) -> String {
        let output = self.attempt(line, input);
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {}", output.stderr.escape_ascii());
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn kustomize(&self, folder: &str) -> Objects {
        self.parse(&self.run(&format!("kubectl kustomize {folder}"), ""))
    }

    pub fn chart(&self, values: &str) -> Objects {
        self.parse(&self.run(&format!("helm template edgeward k8s/chart --namespace=edgeward {values}"), ""))
    }

    fn parse(&self, yaml: &str) -> Objects {
        let json = self.run("kubectl patch --local --filename=- --type=merge --patch={} --output=json", yaml);
        let mut objects = BTreeMap::new();
        for object in serde_json::Deserializer::from_str(&json).into_iter::<Value>() {
            let mut object = object.unwrap();
            // A patch reorders the variables, and none refers to another.
            if let Some(Value::Array(variables)) = object.pointer_mut("/spec/template/spec/containers/0/env") {
                variables.sort_by_key(|variable| variable["name"].to_string());
            }
            let name = format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
            assert_eq!(objects.insert(name, object), None);
        }
        Objects(objects)
    }
}
