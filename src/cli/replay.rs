//! `edgeward replay`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::chosen::Chosen;
use crate::clock::Millis;
use crate::policy::{Policy, parse_duration};
use crate::reload::PolicySource;
use crate::replay::{Format, LogFile, LogSettings, Trial, replay};

const REDRAW: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Replay {
    #[command(flatten)]
    chosen: Chosen,
    /// Access logs, plain or gzip, in any order; `-` is standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Also show what changes from this older policy
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Read only lines of this format [default: each line's shape tells]
    #[arg(long, value_parser = formats())]
    format: Option<Format>,
    /// Take the client from X-Forwarded-For, to which this many proxies in front of the logging one have added
    #[arg(long, value_name = "N")]
    trusted_hops: Option<usize>,
    /// How far out of order a line may be, and so the longest request that is replayed
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    reorder: Millis,
    /// How many callers to list for each rule
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn formats() -> impl TypedValueParser<Value = Format> {
    let named = |name: String| Format::ALL.into_iter().find(|format| format.name() == name).ok_or("no such format");
    PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(named)
}

impl Replay {
    pub fn run(self) -> anyhow::Result<()> {
        self.chosen.announce_default();
        let new = self.trial(self.chosen.policy()?)?;
        let old = self.against.clone().map(|path| self.trial(PolicySource::Path(path).policy()?).context("--against"));
        let old = old.transpose()?;
        let mut progress = Progress::of(&self.logs);
        let logs = self.open_logs(&progress.bytes)?;
        let settings = LogSettings { format: self.format, trusted_hops: self.trusted_hops, reorder: self.reorder };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let report = runtime.block_on(replay(new, old, logs, settings, self.top, |lines| progress.show(lines)));
        progress.erase();
        let report = report?;
        if report.requests == 0 {
            ensure!(report.log.lines > 0, "the log is empty: check that the proxy writes an access log");
            bail!("no line of the log is a request that can be replayed\n{}", report.log.to_string().trim_end());
        }
        super::print_report(&report, self.json)
    }

    fn trial(&self, policy: Policy) -> anyhow::Result<Trial> {
        Ok(Trial { domain: self.chosen.domain_of(&policy)?.name.clone(), policy })
    }

    fn open_logs(&self, total: &Arc<AtomicU64>) -> anyhow::Result<Vec<LogFile>> {
        let open = |(index, path): (usize, &PathBuf)| {
            let name = path.display().to_string().escape_debug().to_string();
            ensure!(!self.logs[..index].contains(path), "{name} is given twice, which would double its requests");
            let (name, source): (_, Box<dyn Read + Send>) = if path == Path::new("-") {
                ("standard input".into(), Box::new(io::stdin()))
            } else {
                ensure!(!path.is_dir(), "{name} is a folder: name the logs in it, as in {name}/*.log");
                let file = File::open(path).map_err(|error| anyhow!("cannot read {name}: {error}"))?;
                (name, Box::new(file))
            };
            Ok(LogFile { name, bytes: Box::new(Counted { source, total: total.clone() }) })
        };
        self.logs.iter().enumerate().map(open).collect()
    }
}

struct Counted {
    source: Box<dyn Read + Send>,
    total: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|&read| _ = self.total.fetch_add(read as u64, Relaxed))
    }
}

/// One line on standard error, where that is a terminal.
struct Progress {
    bytes: Arc<AtomicU64>,
    /// Unknown where a log is a pipe.
    size: Option<u64>,
    drawn: Option<Instant>,
    is_terminal: bool,
}

impl Progress {
    fn of(logs: &[PathBuf]) -> Self {
        let size_of = |path| fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len());
        let size = logs.iter().map(size_of).sum();
        Self { bytes: Arc::default(), size, drawn: None, is_terminal: io::stderr().is_terminal() }
    }

    fn show(&mut self, lines: u64) {
        if self.is_terminal && self.drawn.is_none_or(|drawn| drawn.elapsed() >= REDRAW) {
            let percent = self.size.and_then(|size| (self.bytes.load(Relaxed) * 100).checked_div(size));
            let share = percent.map(|percent| format!(", {}%", percent.min(100))).unwrap_or_default();
            _ = write!(io::stderr(), "\r\x1b[Kreplaying: {lines} lines read{share}");
            self.drawn = Some(Instant::now());
        }
    }

    fn erase(self) {
        if self.drawn.is_some() {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
