//! The files in `k8s/` and `compose/`, and what an installed binary offers.

mod api_server;
mod monitoring;
mod pod;
mod render;

use std::fs;

use serde_json::{Value, json};

use self::api_server::ApiServer;
use self::render::{BASE, Tools, VARIANTS, root};
use crate::support::process::edgeward;

fn printed(arguments: &[&str]) -> String {
    let output = edgeward(arguments).current_dir(root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn generated_files_are_what_their_commands_print() {
    for (file, command) in [
        ("k8s/base/policy.yaml", "init"),
        ("k8s/chart/policy.yaml", "init"),
        ("compose/policy/policy.yaml", "init single-server"),
        (
            "compose/envoy.yaml",
            "envoy --policy compose/policy --service edgeward:8081 --upstream app:3000 --listen 0.0.0.0:10000",
        ),
        ("k8s/components/istio/proxy.yaml", "istio --policy k8s/base/policy.yaml"),
        ("k8s/components/envoy-gateway/proxy.yaml", "envoy-gateway --policy k8s/base/policy.yaml"),
    ] {
        let is_current = fs::read_to_string(root().join(file)).unwrap() == printed(&Vec::from_iter(command.split(' ')));
        assert!(is_current, "run: cargo run -- {command} > {file}");
    }
}

#[test]
fn the_binary_the_image_and_the_chart_have_one_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(printed(&["--version"]), format!("edgeward {version}\n"));
    assert_eq!(Tools::new().kustomize(BASE).container("edgeward")["image"], format!("edgeward:{version}"));
    let chart = fs::read_to_string(root().join("k8s/chart/Chart.yaml")).unwrap();
    assert!(chart.contains(&format!("appVersion: {version}\n")), "{chart}");
}

#[test]
fn bash_completes_commands_and_flags() {
    for (words, completed) in [("edgeward ser", "serve\n"), ("edgeward serve --drain", "--drain-delay\n")] {
        let script = printed(&["completions", "bash"])
            + &format!("COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n")
            + r#"_edgeward edgeward "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), completed);
    }
}

#[test]
fn the_chart_gives_the_same_as_the_base_and_each_overlay() {
    let tools = Tools::new();
    assert_eq!(fs::read_dir(root().join("k8s/overlays")).unwrap().count(), VARIANTS.len() - 1);
    for (folder, values) in VARIANTS {
        let (mut kustomized, charted) = (tools.kustomize(folder), tools.chart(values));
        // Helm keeps its own records in the namespace, so it needs one first.
        kustomized.0.remove("Namespace/edgeward").unwrap();
        assert_eq!(Vec::from_iter(kustomized.0.keys()), Vec::from_iter(charted.0.keys()), "{folder}");
        for (name, object) in &kustomized.0 {
            assert_eq!(object, &charted.0[name], "{name} of {folder}");
        }
    }
}

#[test]
fn only_the_proxy_reaches_the_grpc_port_in_each_overlay() {
    let tools = Tools::new();
    for (folder, _) in VARIANTS {
        let objects = tools.kustomize(folder);
        let labels = &objects.0["Deployment/edgeward"]["spec"]["template"]["metadata"]["labels"];
        let policies = objects.0.values().filter(|object| object["kind"] == "NetworkPolicy");
        let policies = policies.filter(|policy| &policy["spec"]["podSelector"]["matchLabels"] == labels);
        let rules = policies.flat_map(|policy| policy["spec"]["ingress"].as_array().unwrap());
        let rules: Vec<_> = rules.filter(|rule| rule["ports"] != json!([{"port": 8080}])).collect();
        let [rule] = rules[..] else { panic!("{folder} has these rules: {rules:?}") };
        assert_eq!(rule["ports"], json!([{"port": 8081}]), "{folder}");
        // As two peers, either selector would admit a pod by itself.
        let [peer] = &rule["from"].as_array().unwrap()[..] else { panic!("{folder} has this rule: {rule}") };
        for selector in ["namespaceSelector", "podSelector"] {
            assert!(!peer[selector]["matchLabels"].as_object().unwrap().is_empty(), "{folder}");
        }
    }
}

/// Stands in for another project's definition. It takes any `spec`.
fn definition(object: &Value) -> Option<Value> {
    let (group, version) = object["apiVersion"].as_str()?.split_once('/')?;
    let kind = object["kind"].as_str()?;
    let plural = kind.to_lowercase().replace("policy", "policie") + "s";
    let spec = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    // Groups under k8s.io need this.
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, a stand-in for tests"});
    (!["apps", "autoscaling", "networking.k8s.io", "policy"].contains(&group)).then(|| {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}"), "annotations": annotations},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            },
        })
    })
}

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)}).to_string()
}

#[tokio::test]
async fn an_api_server_takes_the_base_each_overlay_and_the_chart_without_a_warning() {
    let server = ApiServer::start().await;
    let tools = &server.tools;
    let rendered = VARIANTS.map(|(folder, _)| (folder, tools.kustomize(folder)));

    let objects = || rendered.iter().flat_map(|(_, objects)| objects.0.values());
    let definitions = list(objects().filter_map(definition));
    tools.run("kubectl apply --filename=-", &definitions);
    tools.run("kubectl wait --for=condition=Established --timeout=120s --filename=-", &definitions);
    let mut others: Vec<_> = objects().filter_map(|object| object["metadata"]["namespace"].as_str()).collect();
    others.retain(|name| !["edgeward", "default"].contains(name));
    others.sort_unstable();
    others.dedup();
    for name in others {
        tools.run(&format!("kubectl create namespace {name}"), "");
    }

    for (folder, objects) in &rendered {
        tools.run(&format!("kubectl apply --validate=strict --kustomize={folder}"), "");
        // With no controller to empty it, a deleted namespace would never go.
        let removable = objects.0.values().filter(|object| object["kind"] != "Namespace");
        tools.run("kubectl delete --wait=false --filename=-", &list(removable.cloned()));
    }
    tools.run("helm install edgeward k8s/chart --namespace=edgeward", "");

    // The silence above means something only if this namespace does warn and enforce.
    let mut deployment = rendered[0].1.0["Deployment/edgeward"].clone();
    deployment["metadata"]["name"] = "unrestricted".into();
    deployment["spec"]["template"]["spec"]["securityContext"].take();
    let mut pod = deployment["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), "unrestricted".into());
    tools.run("kubectl create serviceaccount default --namespace=edgeward", "");
    for (object, said) in [(deployment, "Warning: would violate PodSecurity"), (pod, "violates PodSecurity")] {
        let output = tools.attempt("kubectl create --namespace=edgeward --filename=-", &object.to_string());
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(complaint.contains(&format!("{said} \"restricted")), "{complaint}");
    }
}
