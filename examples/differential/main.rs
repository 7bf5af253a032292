//! Sends envoyproxy/ratelimit and `edgeward ratelimit` the same random rules, settings and requests, and fails at
//! the first difference in a reply or in Redis. `make differential` runs it; docs/migrating.md says what it leaves out.
//!
//! Both services read the real clock, so requests go in bursts that fit within one second. A burst counts once Redis
//! has been compared after it. One that overruns its second proves nothing, and is sent again to fresh services.

mod case;
mod side;

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use edgeward::clock::{Clock, Millis, SECOND};
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::google::protobuf::Struct;
use envoy_types::pb::google::protobuf::value::Kind;
use tokio::try_join;

use self::case::Case;
use self::side::{Answer, Counters, Side};

const REQUESTS_PER_CASE: usize = 250;
/// How far into a second a request may begin.
const LAST_START: Millis = 800;
const MAX_OVERRUNS_PER_CASE: usize = 50;

#[derive(Parser)]
struct Options {
    /// The binary of envoyproxy/ratelimit
    #[arg(long)]
    reference: PathBuf,
    /// The binary of edgeward
    #[arg(long)]
    edgeward: PathBuf,
    /// How many requests to compare, at least
    #[arg(long, default_value_t = 100_000)]
    requests: usize,
    /// The seed of the first case; each further case takes the next
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many cases run side by side
    #[arg(long, default_value_t = 4)]
    jobs: usize,
}

#[derive(Default)]
struct Tally {
    cases: Cell<usize>,
    unloadable: Cell<usize>,
    requests: Cell<usize>,
    refused: Cell<usize>,
    counters: Cell<usize>,
    overruns: Cell<usize>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, tally) = (Options::parse(), Tally::default());
    futures_util::future::try_join_all((0..options.jobs.max(1)).map(|_| work(&options, &tally))).await?;
    let Tally { cases, unloadable, requests, refused, counters, overruns } = tally;
    println!("No difference in {} requests, of which {} were over the limit.", requests.get(), refused.get());
    println!("Configurations: {}, of which both refused to load {}.", cases.get(), unloadable.get());
    println!("Redis counters compared: {}. Bursts sent again: {}.", counters.get(), overruns.get());
    Ok(())
}

async fn work(options: &Options, tally: &Tally) -> Result<()> {
    let mut pair = Pair {
        theirs: Side::new(&options.reference, &[]).await?,
        ours: Side::new(&options.edgeward, &["ratelimit"]).await?,
        tally,
    };
    while (tally.cases.get() - tally.unloadable.get()) * REQUESTS_PER_CASE < options.requests {
        let seed = options.seed.wrapping_add(tally.cases.replace(tally.cases.get() + 1) as u64);
        let case = Case::new(seed, REQUESTS_PER_CASE);
        pair.compare(&case).await.with_context(|| {
            let logs = format!("reference's log:\n{}\nedgeward's log:\n{}", pair.theirs.log(), pair.ours.log());
            format!("seed {seed}\n{:?}\n{}\n{logs}", case.environment, case.files.join("---\n"))
        })?;
        if seed.is_multiple_of(40) {
            eprintln!("{} requests so far", tally.requests.get());
        }
    }
    Ok(())
}

struct Pair<'a> {
    theirs: Side,
    ours: Side,
    tally: &'a Tally,
}

impl Pair<'_> {
    async fn compare(&mut self, case: &Case) -> Result<()> {
        let mut left = &case.requests[..];
        for _ in 0..MAX_OVERRUNS_PER_CASE {
            let (theirs, ours) = try_join!(self.theirs.start(case), self.ours.start(case))?;
            ensure!(theirs == ours, "the rules load in the reference: {theirs}; in edgeward: {ours}");
            if !theirs {
                self.tally.unloadable.update(|count| count + 1);
                return Ok(());
            }
            // If a busy machine made its first connection time out, edgeward began by counting in memory.
            let has_redis = !self.ours.log().contains("Redis is not answering");
            while has_redis && let Some(sent) = self.burst(left, case).await? {
                left = &left[sent..];
                if left.is_empty() {
                    return Ok(());
                }
            }
            self.tally.overruns.update(|count| count + 1);
        }
        bail!("too many bursts overran their second: use fewer --jobs, or a quieter machine")
    }

    /// How many requests were compared, or `None` if the second ended first.
    async fn burst(&mut self, requests: &[RateLimitRequest], case: &Case) -> Result<Option<usize>> {
        let second = usable_second().await;
        let (mut sent, mut refused) = (0, 0);
        for request in requests.iter().take_while(|_| now() < second * SECOND + LAST_START) {
            let (theirs, ours) = try_join!(self.theirs.ask(request), self.ours.ask(request))?;
            if now() / SECOND != second {
                return Ok(None);
            }
            let (theirs, ours) = (normalised(theirs), normalised(ours));
            ensure!(
                theirs == ours,
                "replies differ\nrequest:   {request:?}\nreference: {theirs:?}\nedgeward:  {ours:?}"
            );
            sent += 1;
            refused += usize::from(theirs.is_ok_and(|reply| reply.overall_code() == Code::OverLimit));
        }
        let (theirs, ours) = try_join!(self.theirs.counters(), self.ours.counters())?;
        if now() / SECOND != second {
            return Ok(None);
        }
        let compared = compare_counters(&theirs, &ours, second, case)?;
        self.tally.requests.update(|count| count + sent);
        self.tally.refused.update(|count| count + refused);
        self.tally.counters.update(|count| count + compared);
        Ok(Some(sent))
    }
}

fn now() -> Millis {
    Clock::system().now()
}

/// Avoids a minute's first second: there a limit per second shares its key with longer ones, and cuts its life short.
async fn usable_second() -> u64 {
    loop {
        let (second, into) = (now() / SECOND, now() % SECOND);
        if into < LAST_START && !second.is_multiple_of(60) {
            return second;
        }
        tokio::time::sleep(Duration::from_millis(SECOND - into)).await;
    }
}

fn compare_counters(theirs: &Counters, ours: &Counters, second: u64, case: &Case) -> Result<usize> {
    // The counter of an earlier second may have expired on one side only.
    let is_lapsed = |key: &str| {
        let start = key.rsplit('_').next().and_then(|start| start.parse::<u64>().ok());
        start.is_some_and(|start| start < second && !start.is_multiple_of(60))
    };
    for key in theirs.keys().chain(ours.keys()).filter(|(_, key)| !is_lapsed(key)) {
        let (theirs, ours) = (theirs.get(key), ours.get(key));
        // Where counting stops, the reference adds 0 to the other keys, which creates or renews them. edgeward does not.
        let is_same = match (theirs, ours) {
            (Some(theirs), Some(ours)) => {
                theirs.0 == ours.0 && ours.1 >= 0 && (case.stops || (theirs.1 - ours.1).abs() <= case.jitter + 1)
            }
            (Some((count, _)), None) => case.stops && count == "0",
            (None, _) => false,
        };
        ensure!(is_same, "Redis differs at {key:?}: the reference has {theirs:?}, edgeward {ours:?} (value, TTL)");
    }
    Ok(theirs.keys().filter(|(_, key)| !is_lapsed(key)).count())
}

fn normalised(mut answer: Answer) -> Answer {
    if let Some(metadata) = answer.as_mut().ok().and_then(|reply| reply.dynamic_metadata.as_mut()) {
        single_space_overrides(metadata);
    }
    answer
}

/// Go prints an override with one space or two, depending on the build.
fn single_space_overrides(metadata: &mut Struct) {
    let Some(Kind::ListValue(list)) = metadata.fields.get_mut("descriptors").and_then(|list| list.kind.as_mut()) else {
        return;
    };
    for descriptor in &mut list.values {
        if let Some(Kind::StructValue(descriptor)) = &mut descriptor.kind
            && let Some(Kind::StringValue(text)) =
                descriptor.fields.get_mut("limit").and_then(|limit| limit.kind.as_mut())
        {
            *text = text.replace("  ", " ");
        }
    }
}
