//! Keeps the memory store in a file, so that a restart gives nobody a fresh start.

mod format;

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use metrics::Counter;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::format::{Fingerprint, Unusable};
use super::memory::MemoryStore;
use super::{KeyMaker, Store};
use crate::clock::MINUTE;
use crate::telemetry::{Metrics, Throttle, catalog};

#[derive(Clone)]
pub struct StateSettings {
    pub path: PathBuf,
    /// From the end of one save to the start of the next.
    pub interval: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} the state file {} ({cause}): {fix}", path.display())]
pub struct StateError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
    fix: &'static str,
}

/// Saves at intervals. Closing or dropping it saves a last time.
pub struct StateFile {
    saving: JoinHandle<()>,
    closing: DropGuard,
}

impl StateFile {
    /// Fills the store from the file, and writes it once, so that a path that cannot be written stops the start.
    pub async fn open(
        settings: StateSettings,
        store: &Store,
        secret: Option<&str>,
        metrics: &Metrics,
    ) -> Result<Self, StateError> {
        let print = KeyMaker::new(secret).start().push("state file").finish();
        let secret = (u128::from(print.0) << 64 | u128::from(print.1)).to_le_bytes();
        let (memory, path) = (store.memory.clone(), settings.path.clone());
        let opened = spawn_blocking(move || Keeper::open(path, secret, memory)).await;
        let keeper = opened.map_err(|error| cannot("read", &settings.path)(error.into()))??;
        store.repeat_recent_erasures();
        let saves = ["success", "error"].map(|result| metrics.counter(&catalog::STATE_SAVES, &[result]));
        let closing = CancellationToken::new();
        let saving = tokio::spawn(keep_saving(Arc::new(keeper), settings.interval, saves, closing.clone()));
        Ok(Self { saving, closing: closing.drop_guard() })
    }

    pub async fn close(self) {
        drop(self.closing);
        _ = self.saving.await;
    }
}

async fn keep_saving(keeper: Arc<Keeper>, interval: Duration, saves: [Counter; 2], closing: CancellationToken) {
    let warning = Throttle::once_per(Duration::from_millis(MINUTE));
    loop {
        // A crash must not bring back a lock that an operator has lifted.
        let is_due = tokio::time::timeout(interval, keeper.memory.erased.notified());
        let is_last = closing.run_until_cancelled(is_due).await.is_none();
        let saver = keeper.clone();
        let saved = spawn_blocking(move || saver.save()).await.unwrap_or_else(|error| Err(error.into()));
        saves[usize::from(saved.is_err())].increment(1);
        if let Err(error) = saved
            && (is_last || warning.is_due())
        {
            tracing::error!("{}", cannot("write", &keeper.path)(error));
        }
        if is_last {
            return;
        }
    }
}

struct Keeper {
    path: PathBuf,
    secret: Fingerprint,
    memory: Arc<MemoryStore>,
    /// Two processes on one path would overwrite each other's locks.
    lock: File,
}

impl Keeper {
    fn open(path: PathBuf, secret: Fingerprint, memory: Arc<MemoryStore>) -> Result<Self, StateError> {
        // A rename would replace a link, not what it points to.
        let path = fs::canonicalize(&path).unwrap_or(path);
        if path.exists() && !path.is_file() {
            return Err(cannot("use", &path)(io::Error::other("it is not a regular file")));
        }
        let lock = private().create(true).open(beside(&path, "lock")).map_err(cannot("write", &path))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let error = cannot("use", &path)(io::Error::other("another edgeward is using it"));
            return Err(StateError { fix: "stop that one first, or give each its own --state", ..error });
        }
        let keeper = Self { path, secret, memory, lock };
        keeper.load()?;
        keeper.save().map_err(cannot("write", &keeper.path))?;
        Ok(keeper)
    }

    fn load(&self) -> Result<(), StateError> {
        let file = self.path.display();
        match File::open(&self.path).and_then(|file| format::read(file, &self.secret, &self.memory)) {
            Ok(Ok(())) => tracing::info!(%file, "restored locks and counts"),
            Ok(Err(why)) => {
                let aside = self.set_aside(&why).map_err(cannot("set aside", &self.path))?;
                let aside = aside.display();
                tracing::error!("starting without the locks and counts of {file}: {why}; it is kept as {aside}");
            }
            Err(error) if error.kind() == ErrorKind::NotFound => tracing::info!(%file, "starting a new state file"),
            Err(error) => return Err(cannot("read", &self.path)(error)),
        }
        Ok(())
    }

    fn set_aside(&self, why: &Unusable) -> io::Result<PathBuf> {
        let mut names = (1..u32::MAX).map(|number| beside(&self.path, &format!("{}-{number}", why.suffix())));
        let free = names.find(|name| name.symlink_metadata().is_err()).ok_or(ErrorKind::AlreadyExists)?;
        fs::rename(&self.path, &free).map(|()| free)
    }

    /// A crash at any point leaves the old file or the new one, whole.
    fn save(&self) -> io::Result<()> {
        let draft = beside(&self.path, "tmp");
        // Made afresh, so that it has our mode and is no link.
        _ = fs::remove_file(&draft);
        let mut file = private().create_new(true).open(&draft)?;
        format::write(&mut file, &self.secret, &self.memory)
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&draft, &self.path))
            .inspect_err(|_| _ = fs::remove_file(&draft))?;
        let folder = self.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still shares the descriptor.
        _ = self.lock.unlock();
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(format!(".{suffix}"));
    name.into()
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> StateError {
    let fix = "give --state a file in a folder that exists, has room, and that this user may read and write";
    move |cause| StateError { action, path: path.to_owned(), cause, fix }
}
