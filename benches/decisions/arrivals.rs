//! How long a caller waits at a fixed rate of arrivals, and whether a reload changes that.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::driver::{Client, Until, closed_loop};
use crate::server::{Product, Server};
use crate::work::{Work, descriptor_rules};
use crate::{Options, cpu, median, microseconds, print_head};

const TICK: Duration = Duration::from_millis(1);
/// An open loop that has this many calls outstanding has overrun its server.
const MAX_OUTSTANDING: usize = 100_000;
/// Long enough for an edit to be noticed and a large policy loaded.
const RELOAD_TURN: Duration = Duration::from_millis(1_500);
const RELOADS: &str = "edgeward_policy_reloads_total{result=\"success\"} ";

/// p50, p99 and p99.9, in milliseconds.
type Percentiles = [f64; 3];

pub async fn against_peers(options: &Options) -> Result<()> {
    print_head(
        "Arrivals at half the server's own peak",
        &["Work", "Server", "Calls a second", "p50, ms", "p99, ms", "p99.9, ms"],
    );
    for work in [Work::one_limit(false), Work::one_limit(true)] {
        for product in options.products(work.on_redis) {
            let load = Load::at_half_peak(&product, &work, options).await?;
            let [p50, p99, p999] = load.offer(3 * options.time()).await?;
            println!("| {} | {} | {:.0} | {p50:.2} | {p99:.2} | {p999:.2} |", work.name, product.name(), load.rate);
        }
    }
    Ok(())
}

/// Turns with one reload each alternate with turns without, on one server.
pub async fn across_reloads(options: &Options) -> Result<()> {
    print_head(
        "Arrivals without and with a reload",
        &["Work", "Rules", "Calls a second", "p99, ms", "With a reload", "p99.9, ms", "With a reload"],
    );
    for work in [Work::one_limit(false), Work::one_limit(true)].iter().filter(|work| work.name.contains(&options.only))
    {
        let load = Load::at_half_peak(&Product::Edgeward, work, options).await?;
        for rules in [10, 10_000] {
            let (mut steady, mut reloading) = (Vec::new(), Vec::new());
            for turn in 0..options.turns().0 {
                let before = load.server.metric(RELOADS).await?;
                // The second write changes nothing, but disturbs the machine as much as the first.
                for turns in [&mut reloading, &mut steady] {
                    std::fs::write(&load.server.policy_file, descriptor_rules(true, rules + turn % 2))?;
                    turns.push(load.offer(RELOAD_TURN).await?);
                    ensure!(load.server.metric(RELOADS).await? == before + 1, "the reload outlasted its turn");
                }
            }
            let [p99, p999] = [1, 2].map(|percentile| {
                let middle = |turns: &[Percentiles]| median(turns.iter().map(|turn| turn[percentile]).collect());
                format!("{:.2} | {:.2}", middle(&steady), middle(&reloading))
            });
            println!("| {} | {rules} | {:.0} | {p99} | {p999} |", work.name, load.rate);
        }
    }
    Ok(())
}

struct Load<'a> {
    server: Server,
    client: Client,
    work: &'a Work,
    rate: f64,
}

impl<'a> Load<'a> {
    async fn at_half_peak(product: &Product, work: &'a Work, options: &Options) -> Result<Self> {
        let rate = cpu::measure(&[(product.clone(), work)], options).await?[0].rate / 2.0;
        let server = Server::start(product, work).await?;
        let client = Client::connect(server.address).await?;
        closed_loop(8, Until::Calls(work.requests.len()), async |turn| client.perform(work, turn).await).await?;
        Ok(Self { server, client, work, rate })
    }

    /// Each millisecond sends the calls that have come due, whether or not earlier ones were answered.
    async fn offer(&self, time: Duration) -> Result<Percentiles> {
        let Self { server, client, work, rate } = self;
        let (started, mut ticks) = (Instant::now(), tokio::time::interval(TICK));
        let (mut outstanding, mut times, mut sent) = (FuturesUnordered::new(), Vec::new(), 0);
        while started.elapsed() < time || !outstanding.is_empty() {
            tokio::select! {
                Some(answered) = outstanding.next() => times.push(answered?),
                _ = ticks.tick() => {
                    let now = Instant::now();
                    while (sent as f64) < (now - started).min(time).as_secs_f64() * rate {
                        outstanding.push(async move { client.perform(work, sent).await.map(|()| microseconds(now)) });
                        sent += 1;
                    }
                    ensure!(outstanding.len() < MAX_OUTSTANDING, "the server does not keep up");
                }
            }
        }
        server.ensure_exact().await?;
        times.sort_by(f64::total_cmp);
        Ok([0.5, 0.99, 0.999].map(|share| times[(times.len() as f64 * share) as usize] / 1e3))
    }
}
