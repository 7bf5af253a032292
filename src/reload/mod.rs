//! Keeps the policy in step with its files.
//!
//! It compares contents twice a second. Unlike file events, that works the same for an editor's
//! rename, the kubelet's swap of `..data`, and a network file system.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::policy::{Notice, Policy, Severity, SourceFile, read_sources};
use crate::telemetry::{Metrics, catalog};

const INTERVAL: Duration = Duration::from_millis(500);
/// A change is taken up once it has stood this long, so that a half-written file is not.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub enum PolicySource {
    Text(String),
    /// A file, a folder or a ConfigMap mount.
    Path(PathBuf),
}

impl PolicySource {
    pub fn read(&self) -> Result<Vec<SourceFile>, Notice> {
        match self {
            Self::Text(text) => Ok(vec![SourceFile::new(self.name(), text)]),
            Self::Path(path) => read_sources(path, false),
        }
    }

    pub fn load(&self, files: &[SourceFile]) -> Result<Policy, Notice> {
        Policy::load(&self.name(), files)
    }

    pub fn name(&self) -> String {
        match self {
            Self::Text(_) => "the built-in policy".into(),
            Self::Path(path) => path.display().to_string(),
        }
    }
}

pub fn log_remarks(policy: &Policy) {
    for remark in &policy.remarks {
        match remark.severity {
            Severity::Note => tracing::info!("{remark}"),
            _ => tracing::warn!("{remark}"),
        }
    }
}

/// `loaded` is what the engine runs now. Never returns for a source that can change.
pub async fn watch(source: PolicySource, loaded: Vec<SourceFile>, engine: Arc<Engine>, metrics: Metrics) {
    let [succeeded, failed] = ["success", "error"].map(|result| metrics.counter(&catalog::RELOADS, &[result]));
    let stale = metrics.gauge(&catalog::POLICY_STALE, &[]);
    if matches!(source, PolicySource::Text(_)) {
        return;
    }
    let read = || {
        let source = source.clone();
        off_thread(move || source.read())
    };
    let mut seen = Ok(loaded);
    loop {
        tokio::time::sleep(INTERVAL).await;
        let found = read().await;
        if found == seen {
            continue;
        }
        tokio::time::sleep(SETTLING).await;
        if read().await != found {
            continue;
        }
        seen = found.clone();
        let (source, engine) = (source.clone(), engine.clone());
        let reloaded = match found {
            Ok(files) => off_thread(move || engine.set_policy(source.load(&files).inspect(log_remarks)?)).await,
            Err(error) => Err(error),
        };
        stale.set(u8::from(reloaded.is_err()));
        match reloaded {
            Ok(()) => {
                succeeded.increment(1);
                tracing::info!("the policy was reloaded");
            }
            Err(error) => {
                failed.increment(1);
                tracing::error!("the policy in force stays, since the new one is faulty: {error}");
            }
        }
    }
}

/// Reading and parsing must not hold up calls.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, Notice> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}
