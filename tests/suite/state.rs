//! What is stored outlives a restart, and an upgrade.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use edgeward::store::StateSettings;
use tempfile::TempDir;

use crate::binary::Server;
use crate::support::*;

/// Makes a state of every kind.
const POLICY: &str = "domain: edge
limits:
  - {name: fixed, when: {paths: [/fixed]}, key: ip, rate: 5/hour}
  - {name: sliding, when: {paths: [/sliding]}, key: principal, rate: 5/hour, algorithm: sliding_window}
  - {name: bucket, when: {paths: [/bucket]}, key: [ip, path], rate: 5/hour, algorithm: token_bucket}
concurrency:
  - {name: open, when: {paths: [/open]}, key: all, max: 5, ttl: 1h}
logins:
  - name: login
    when: {paths: [/auth/login]}
    account: {field: email}
    failure: {status: [401]}
    lockout: {after: 2, lock_for: 1h, max_lock: 1h, forget_after: 2h}
    known_sources: 30d
descriptors:
  - {key: user, rate_limit: {unit: hour, requests_per_unit: 5}}";
const SECRET: &str = "pepper";
const HOME: &str = "198.51.100.7";

fn counted() -> [Facts; 5] {
    let [fixed, sliding, bucket, open] = ["/fixed", "/sliding", "/bucket", "/open"].map(Facts::get);
    [fixed, sliding.user("alice"), bucket, open, Facts::of(&[("user", "alice")])]
}

async fn fill(service: &Service) {
    for facts in counted() {
        assert_eq!(service.admitted(2, &facts).await, 2);
    }
    service.attempt(&Check::login("bob").ip(HOME), 200).await;
    for _ in 0..2 {
        service.attempt(&Check::login("bob"), 401).await;
    }
}

async fn assert_filled(service: &Service) {
    for facts in counted() {
        assert_eq!(service.admitted(5, &facts).await, 3, "{:?}", facts.descriptor());
    }
    assert_eq!(service.check(&Check::login("bob")).await.retry_after(), Some(3_600));
    assert!(service.check(&Check::login("bob").ip(HOME)).await.passed());
}

async fn start(path: &Path, max_keys: usize) -> Service {
    let state = StateSettings { path: path.to_owned(), interval: Duration::from_secs(3_600) };
    let builder = Service::with_policy(POLICY).adjust(move |_, settings| {
        (settings.store.state, settings.store.max_keys) = (Some(state.clone()), max_keys);
        settings.secret = Some(SECRET.into());
    });
    builder.start().await
}

async fn stop(mut service: Service) {
    service.replicas.remove(0).stop().await;
}

fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state");
    (folder, path)
}

/// Files that a release wrote. Never renew one: add the next version beside it.
fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

fn serve(path: &Path, secret: &str) -> Server {
    Server::spawn(&[], &[("EDGEWARD_STATE", path.to_str().unwrap()), ("EDGEWARD_SECRET", secret)])
}

#[tokio::test]
async fn a_stop_saves_locks_and_counts_for_the_owner_alone() {
    let (_folder, path) = place();
    let service = start(&path, 1_000).await;
    fill(&service).await;
    stop(service).await;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_filled(&start(&path, 1_000).await).await;
}

#[tokio::test]
async fn a_file_of_version_1_is_read() {
    let (_folder, path) = place();
    fs::write(&path, fixture("state-v1.bin")).unwrap();
    assert_filled(&start(&path, 1_000).await).await;
}

#[tokio::test]
async fn every_key_of_a_full_table_is_saved_and_a_smaller_table_keeps_the_refused() {
    let (_folder, path) = place();
    let user = |number: usize| Facts::of(&[("user", &number.to_string())]);
    let service = start(&path, 1_000).await;
    assert_eq!(service.admitted(6, &user(0)).await, 5);
    for number in 1..600 {
        service.ask(&user(number)).await;
    }
    stop(service).await;

    let service = start(&path, 1_000).await;
    for number in 1..600 {
        assert_eq!(service.ask(&user(number)).await.statuses[0].limit_remaining, 3);
    }
    stop(service).await;

    let service = start(&path, 100).await;
    assert!(service.metric("edgeward_memory_evictions_total", &[]).await >= 500);
    assert!(!service.ask(&user(0)).await.passed());
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_set_aside_and_never_overwritten() {
    let (_folder, path) = place();
    let sound = fixture("state-v1.bin");
    let changed = |at: usize| {
        let mut bytes = sound.clone();
        bytes[at] ^= 2;
        bytes
    };
    let cases = [
        (changed(60), SECRET, "damaged-1", "checksum"),
        (sound[..sound.len() - 1].to_vec(), SECRET, "damaged-2", "checksum"),
        (sound[..20].to_vec(), SECRET, "damaged-3", "cut short"),
        (Vec::new(), SECRET, "damaged-4", "does not begin"),
        (changed(8), SECRET, "newer-1", "newer release"),
        (sound.clone(), "salt", "other-secret-1", "EDGEWARD_SECRET"),
    ];
    for (bytes, secret, suffix, cause) in &cases {
        fs::write(&path, bytes).unwrap();
        let mut server = serve(&path, secret);
        server.ready().await;
        let output = server.process.output();
        assert!(output.contains(cause) && output.contains(&format!("state.{suffix}")), "{output}");
    }
    for (bytes, _, suffix, _) in &cases {
        assert_eq!(&fs::read(path.with_extension(suffix)).unwrap(), bytes);
    }
}

#[tokio::test]
async fn a_path_that_cannot_be_written_or_is_in_use_stops_a_start() {
    let (folder, path) = place();
    let mut first = serve(&path, SECRET);
    first.ready().await;
    let absent = folder.path().join("absent/state");
    for (path, cause) in [(&*absent, "cannot write"), (folder.path(), "regular file"), (&path, "another edgeward")] {
        let mut process = serve(path, SECRET).process;
        assert_eq!(process.exit_status().await.code(), Some(1));
        assert!(process.output().contains(cause) && process.output().contains("--state"), "{}", process.output());
    }
}

#[tokio::test]
async fn a_failed_save_is_reported_and_leaves_the_last_file() {
    let (_folder, path) = place();
    let mut server = Server::spawn(&["--state", path.to_str().unwrap(), "--state-interval", "20ms"], &[]);
    let client = server.ready().await;
    eventually("a folder is in the way", async || fs::create_dir(path.with_extension("tmp")).is_ok()).await;
    eventually("it is logged", async || server.process.output().contains("cannot write the state file")).await;
    let last = fs::read(&path).unwrap();
    assert!(client.ask(&Facts::get("/").user("alice")).await.passed());
    assert_eq!(fs::read(&path).unwrap(), last);
    fs::remove_dir(path.with_extension("tmp")).unwrap();
    eventually("it saves again", async || fs::read(&path).unwrap() != last).await;
}

/// Replicas of two releases share a Redis during a roll-out. A change here needs a new key prefix.
#[tokio::test]
async fn redis_holds_the_keys_and_values_of_version_1() {
    let builder = Service::with_policy(POLICY).store(StoreKind::Redis);
    let mut service = builder.adjust(|_, settings| settings.secret = Some(SECRET.into())).start().await;
    fill(&service).await;
    // A lease's name is random, so only its end is shown.
    let script = "local lines = {}
        for _, key in ipairs(redis.call('KEYS', '*')) do
          local kind, value = redis.call('TYPE', key).ok, ''
          if kind == 'string' then
            value = redis.call('GET', key):gsub('.', function(byte) return string.format('%02x', byte:byte()) end)
          elseif kind == 'zset' then
            value = redis.call('ZCARD', key) .. ' until ' .. redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
          end
          lines[#lines + 1] = key .. ' ' .. kind .. ' ' .. value
        end
        return lines";
    let dump = service.redis().command(&["EVAL", script, "0"]);
    let pinned = String::from_utf8(fixture("redis-v1.txt")).unwrap();
    let missing: Vec<_> = pinned.lines().filter(|line| !dump.lines().any(|held| held == *line)).collect();
    assert!(pinned.lines().count() >= 6 && missing.is_empty(), "missing {missing:#?} from\n{dump}");
}
