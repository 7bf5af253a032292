//! Runs the real engine over access logs, on the logs' own clock. docs/tuning.md is the manual.

mod change;
mod clerk;
mod figures;
mod filters;
mod lacks;
mod log;
mod observer;
mod peaks;
mod report;
mod run;
mod text;

use std::sync::Arc;

use anyhow::Context;

use self::change::Comparison;
use self::log::{Columns, Timeline, format_time};
pub use self::log::{Format, LogFile, LogSettings};
pub use self::report::Report;
use self::run::Run;
use crate::policy::Policy;

/// Requests between two sweeps of the store, and two reports of progress.
const BATCH: u64 = 2_048;

/// A policy, and the domain of it that the logged requests would have been sent to.
pub struct Trial {
    pub policy: Policy,
    pub domain: Arc<str>,
}

/// `top` is how many callers are listed for each rule. `progress` is told the lines read.
pub async fn replay(
    new: Trial,
    old: Option<Trial>,
    logs: Vec<LogFile>,
    settings: LogSettings,
    top: usize,
    mut progress: impl FnMut(u64),
) -> anyhow::Result<Report> {
    let domains = [&new].into_iter().chain(&old).map(|trial| trial.policy.domain(trial.domain.as_bytes()));
    let domains: Vec<_> = domains.collect::<Option<_>>().context("the policy does not have that domain")?;
    // The readers' threads borrow it, and one that waits on standard input cannot be joined.
    let columns: &Columns = Box::leak(Columns::for_policies(domains.iter().map(|domain| &domain.layers)).into());
    let domain = new.domain.to_string();
    let mut timeline = Timeline::open(logs, columns, settings)?;
    let mut runs = Vec::new();
    for trial in [new].into_iter().chain(old) {
        runs.push(Run::start(trial).await?);
    }
    let (mut comparison, mut requests, mut span) = (Comparison::default(), 0, None);
    while let Some(record) = timeline.read()? {
        span = Some((span.map_or(record.start, |(first, _)| first), record.start));
        for run in &mut runs {
            run.arrive(requests, &record).await?;
        }
        comparison.take_from(&mut runs);
        if requests % BATCH == 0 {
            progress(timeline.reading.lines);
            // Its own sweeper goes by the wall clock, which here is far too slow to keep the tables small.
            runs.iter().for_each(|run| run.filters.sweep());
            tokio::task::yield_now().await;
        }
        requests += 1;
    }
    for run in &mut runs {
        run.drain().await?;
    }
    comparison.take_from(&mut runs);
    let runs = runs.into_iter().map(Run::finish).collect::<anyhow::Result<Vec<_>>>()?;

    let has = |fact: &str| timeline.reading.has(fact, columns);
    let totals = runs[0].totals;
    Ok(Report {
        domain,
        requests,
        first: span.map(|(first, _)| format_time(first)),
        last: span.map(|(_, last)| format_time(last)),
        refused: totals.refused,
        refused_in_log: totals.refused_in_log,
        refused_in_both: totals.refused_in_both,
        rules: report::rules_of(&runs[0], &has, top),
        against: runs.get(1).map(|old| comparison.report(&runs[0], old, &has, top)),
        log: timeline.reading,
    })
}
