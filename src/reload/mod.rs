//! Keeps the policy in step with its files, or with an xDS server.
//!
//! It compares contents twice a second. Unlike file events, that works the same for an editor's
//! rename, the kubelet's swap of `..data`, and a network file system.

mod record;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Gauge};
use parking_lot::Mutex;
use tokio::sync::oneshot;

pub use self::record::{LoadError, LoadRecord};
use crate::clock::Clock;
use crate::engine::Engine;
use crate::grpc::xds::{self, XdsSettings};
use crate::policy::{Domain, LoadOptions, Notice, Policy, Severity, SourceFile, presets, read_sources};
use crate::proxy::Needs;
use crate::stats::{Event, Stats};
use crate::telemetry::{Metrics, catalog};

const INTERVAL: Duration = Duration::from_millis(500);
/// A change is taken up once it has stood this long, so that a half-written file is not.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum PolicySource {
    Text(String),
    /// A file, a folder or a ConfigMap mount.
    Path(PathBuf),
    /// The same, read as envoyproxy/ratelimit reads it: every file counts, whatever its name ends in.
    Runtime(PathBuf, LoadOptions),
    Xds {
        server: Box<XdsSettings>,
        options: LoadOptions,
        /// The ports stay closed until the first rules are in force.
        holds_up_start: bool,
    },
}

impl PolicySource {
    pub fn path_or_built_in(path: Option<PathBuf>) -> Self {
        path.map_or_else(|| Self::Text(presets::BUILT_IN.into()), Self::Path)
    }

    pub fn policy(&self) -> Result<Policy, Notice> {
        self.load(&self.read()?)
    }

    pub fn read(&self) -> Result<Vec<SourceFile>, Notice> {
        match self {
            Self::Text(text) => Ok(vec![SourceFile::new(self.name(), text)]),
            Self::Path(path) => read_sources(path, false),
            Self::Runtime(path, _) => read_sources(path, true),
            Self::Xds { .. } => Ok(Vec::new()),
        }
    }

    pub fn load(&self, files: &[SourceFile]) -> Result<Policy, Notice> {
        match self {
            Self::Text(_) | Self::Path(_) => Policy::load(&self.name(), files),
            Self::Runtime(_, options) | Self::Xds { options, .. } => Policy::load_with(&self.name(), files, *options),
        }
    }

    /// The policy to start with, and the files that it came from.
    pub fn first(&self) -> Result<(Policy, Vec<SourceFile>), Notice> {
        let files = self.read()?;
        let policy = if matches!(self, Self::Xds { .. }) { Policy::awaited() } else { self.load(&files)? };
        log_remarks(&policy);
        Ok((policy, files))
    }

    pub fn name(&self) -> String {
        match self {
            Self::Text(_) => "the built-in policy".into(),
            Self::Path(path) | Self::Runtime(path, _) => path.display().to_string(),
            Self::Xds { server, .. } => server.server.clone(),
        }
    }
}

fn log_remarks(policy: &Policy) {
    for remark in &policy.remarks {
        match remark.severity {
            Severity::Note => tracing::info!("{remark}"),
            _ => tracing::warn!("{remark}"),
        }
    }
}

/// A policy reloads and a proxy does not, so a new rule may go unenforced.
fn new_needs(policy: &Policy, earlier: &Policy) -> Vec<Notice> {
    let warning = |domain: &Domain| {
        let more = Needs::of(domain).beyond(&Needs::of(earlier.domain(domain.name.as_bytes())?));
        let listed = more.get(..more.len().min(5)).filter(|listed| !listed.is_empty())?.join(", ");
        let message = format!("the new policy needs more of Envoy ({listed}): generate its configuration again");
        Some(Notice { severity: Severity::Warning, ..Notice::about(&domain.file, message) })
    };
    policy.domains().filter_map(warning).collect()
}

pub struct Reloader {
    source: PolicySource,
    engine: Arc<Engine>,
    stats: Option<Arc<Stats>>,
    succeeded: Counter,
    failed: Counter,
    stale: Gauge,
    clock: Clock,
    record: Mutex<LoadRecord>,
}

impl Reloader {
    pub fn new(
        source: PolicySource,
        engine: Arc<Engine>,
        metrics: &Metrics,
        stats: Option<Arc<Stats>>,
        clock: Clock,
    ) -> Arc<Self> {
        let [succeeded, failed] = ["success", "error"].map(|result| metrics.counter(&catalog::RELOADS, &[result]));
        let (stale, record) = (metrics.gauge(&catalog::POLICY_STALE, &[]), LoadRecord::of(source.name()).into());
        Arc::new(Self { source, engine, stats, succeeded, failed, stale, clock, record })
    }

    pub fn load_record(&self) -> LoadRecord {
        self.record.lock().clone()
    }

    /// `loaded` is what the engine runs now. `waiting` is dropped once the service may open its ports.
    /// Never returns for a source that can change.
    pub async fn run(self: Arc<Self>, loaded: Vec<SourceFile>, waiting: oneshot::Sender<()>) {
        if let PolicySource::Xds { server, holds_up_start, .. } = &self.source {
            let (this, waiting) = (&self, &Mutex::new(holds_up_start.then_some(waiting)));
            let apply = |files| async move { this.reload(Ok(files)).await.inspect(|()| *waiting.lock() = None) };
            xds::follow(XdsSettings::clone(server), apply).await
        }
        self.record.lock().loaded(&loaded, self.clock.now());
        self.count_load();
        drop(waiting);
        if !matches!(self.source, PolicySource::Text(_)) {
            self.watch_files(loaded).await;
        }
    }

    async fn watch_files(self: Arc<Self>, loaded: Vec<SourceFile>) {
        let read = || {
            let this = self.clone();
            off_thread(move || this.source.read())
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
            match self.reload(found).await {
                Ok(()) => tracing::info!("the policy was reloaded"),
                Err(error) => tracing::error!("the policy in force stays, since the new one is faulty: {error}"),
            }
        }
    }

    async fn reload(self: &Arc<Self>, found: Result<Vec<SourceFile>, String>) -> Result<(), String> {
        let this = self.clone();
        let reloaded = match found {
            Ok(files) => off_thread(move || this.apply(&files)).await,
            Err(error) => Err(error),
        };
        self.record(&reloaded);
        reloaded
    }

    fn apply(&self, files: &[SourceFile]) -> Result<(), Notice> {
        let mut policy = self.source.load(files)?;
        policy.remarks.extend(self.engine.with_policy(|earlier| new_needs(&policy, earlier)));
        log_remarks(&policy);
        self.engine.set_policy(policy)?;
        self.record.lock().loaded(files, self.clock.now());
        self.count_load();
        Ok(())
    }

    fn record(&self, result: &Result<(), String>) {
        self.stale.set(u8::from(result.is_err()));
        if let Err(error) = result {
            self.record.lock().failed(error, self.clock.now());
            self.stats.iter().for_each(|stats| stats.count(Event::LoadError));
            self.failed.increment(1);
        } else {
            self.succeeded.increment(1);
        }
    }

    fn count_load(&self) {
        self.stats.iter().for_each(|stats| self.engine.with_policy(|policy| stats.policy_loaded(policy)));
    }
}

/// Reading and parsing must not hold up calls.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T, Notice> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}
