//! `make bench`: what a decision costs in edgeward, in its peers, and in a server that does nothing.
//!
//! Linux only. The server runs on the first core; this driver, Redis and Envoy's client on the second.

mod arrivals;
mod chart;
mod cpu;
mod driver;
mod engine;
mod floor;
mod latency;
mod memory;
mod process;
mod proxied;
mod replay;
mod server;
mod work;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::server::Product;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Cpu,
    Rules,
    Latency,
    Reload,
    Memory,
    Envoy,
    Engine,
    Replay,
}

#[derive(Parser)]
pub struct Options {
    /// Parts to run [default: all]
    parts: Vec<Part>,
    /// A limitador-server binary to compare with
    #[arg(long)]
    limitador: Option<PathBuf>,
    /// An envoyproxy/ratelimit binary to compare with
    #[arg(long)]
    ratelimit: Option<PathBuf>,
    /// The length of one measurement
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Measurements of each case, taken in turns; the median counts
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Only the cases whose name contains this
    #[arg(long, default_value = "")]
    only: String,
    /// Where to draw the chart
    #[arg(long)]
    chart: Option<PathBuf>,
    #[arg(long, hide = true)]
    serve_floor: Option<SocketAddr>,
    #[arg(long, hide = true)]
    errand: Option<String>,
    /// cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    /// How many turns each case takes, and for how long. Short turns let a disturbance fall on all cases alike.
    fn turns(&self) -> (usize, Duration) {
        const SLICES: u32 = 8;
        (self.rounds * SLICES as usize, self.time() / SLICES)
    }

    /// edgeward and the peers that can count in this store.
    fn products(&self, on_redis: bool) -> Vec<Product> {
        let reference = self.ratelimit.clone().filter(|_| on_redis).map(Product::Reference);
        [Product::Edgeward].into_iter().chain(self.limitador.clone().map(Product::Limitador)).chain(reference).collect()
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(address) = options.serve_floor {
        return floor::serve(address, options.errand.as_deref().map(serde_json::from_str).transpose()?);
    }
    let wants = |part| options.parts.is_empty() || options.parts.contains(&part);
    if wants(Part::Engine) {
        engine::run(&options)?;
    }
    if wants(Part::Replay) {
        replay::run(&options)?;
    }
    process::pin_self(process::DRIVER_CORE)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        if wants(Part::Cpu) {
            cpu::against_peers(&options).await?;
        }
        if wants(Part::Rules) {
            cpu::by_policy(&options).await?;
        }
        if wants(Part::Latency) {
            latency::run(&options).await?;
            arrivals::against_peers(&options).await?;
        }
        if wants(Part::Reload) {
            arrivals::across_reloads(&options).await?;
        }
        if wants(Part::Memory) {
            memory::run(&options).await?;
        }
        if wants(Part::Envoy) {
            proxied::run(&options).await?;
        }
        Ok(())
    })
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn microseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e6
}

fn print_head(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}
