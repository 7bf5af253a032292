//! A changed policy takes effect in a running service.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::algorithms::limit;
use crate::support::*;

on_both_stores!(a_changed_file_takes_effect_and_keeps_the_counts);

fn replace(path: &Path, text: &str) {
    let draft = path.with_file_name(".draft");
    fs::write(&draft, text).unwrap();
    fs::rename(draft, path).unwrap();
}

/// Updates a ConfigMap's mount as the kubelet does.
fn publish(mount: &Path, version: u32, text: &str) {
    let folder = format!("..v{version}");
    fs::create_dir(mount.join(&folder)).unwrap();
    fs::write(mount.join(&folder).join("policy.yaml"), text).unwrap();
    symlink(folder, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    match version {
        1 => symlink("..data/policy.yaml", mount.join("policy.yaml")).unwrap(),
        _ => fs::remove_dir_all(mount.join(format!("..v{}", version - 1))).unwrap(),
    }
}

/// A refusal costs nothing, so asking until one request passes spends exactly one.
async fn admitted_once_raised(service: &Service) -> usize {
    eventually("the raised limit applies", async || service.ask(&Facts::get("/")).await.passed()).await;
    1 + service.admitted(10, &Facts::get("/")).await
}

async fn a_changed_file_takes_effect_and_keeps_the_counts(store: StoreKind) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("policy.yaml");
    replace(&path, &limit("rate: 2/hour"));
    let service = Service::with_policy_at(&path).store(store).start().await;
    assert_eq!(service.admitted(3, &Facts::get("/")).await, 2);

    fs::write(&path, limit("rate: 5/hour")).unwrap();
    assert_eq!(admitted_once_raised(&service).await, 3);
}

#[tokio::test]
async fn a_config_map_is_read_once_and_followed_over_each_swap() {
    let follow = async |watched: &str| {
        let mount = TempDir::new().unwrap();
        publish(mount.path(), 1, &limit("rate: 1/hour"));
        let service = Service::with_policy_at(&mount.path().join(watched)).start().await;
        assert_eq!(service.admitted(2, &Facts::get("/")).await, 1);

        publish(mount.path(), 2, &limit("rate: 4/hour"));
        assert_eq!(admitted_once_raised(&service).await, 3);
        publish(mount.path(), 3, &limit("rate: 9/hour"));
        assert_eq!(admitted_once_raised(&service).await, 5);
    };
    tokio::join!(follow(""), follow("policy.yaml"));
}

#[tokio::test]
async fn a_faulty_policy_leaves_the_old_one_in_force_until_it_is_mended() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("policy.yaml");
    replace(&path, &limit("rate: 2/hour"));
    let service = Service::with_policy_at(&path).start().await;
    let stale = async || service.metric("edgeward_policy_stale", &[]).await;

    replace(&path, &limit("rate: 9/hour, shadwo: true"));
    eventually("the fault is reported", async || stale().await == 1).await;
    assert_eq!(service.metric("edgeward_policy_reloads_total", &[("result", "error")]).await, 1);
    assert_eq!(service.admitted(3, &Facts::get("/")).await, 2);

    replace(&path, &limit("rate: 9/hour"));
    assert_eq!(admitted_once_raised(&service).await, 7);
    eventually("the fault is withdrawn", async || stale().await == 0).await;
}
