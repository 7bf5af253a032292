//! How long a caller waits: alone, and at a fixed rate of arrivals.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::driver::{Client, Until, closed_loop};
use crate::process::{DRIVER_CORE, SERVER_CORE, pin_self};
use crate::server::{Product, Server};
use crate::work::{Work, descriptor_rules};
use crate::{Options, cpu, median, print_head};

const TICK: Duration = Duration::from_millis(1);
/// An open loop that has this many calls outstanding has overrun its server.
const MAX_OUTSTANDING: usize = 100_000;

fn microseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e6
}

pub async fn run(options: &Options) -> Result<()> {
    print_head("One call in flight", &["Work", "Server", "Median, us"]);
    for work in [Work::one_limit(false), Work::one_limit(true)] {
        let floor = (!work.on_redis).then_some(Product::Floor);
        for product in floor.into_iter().chain(options.products(work.on_redis)) {
            let server = Server::start(&product, &work).await?;
            let client = Client::connect(server.address).await?;
            let time = median_time(options, async |turn| client.perform(&work, turn).await).await?;
            println!("| {} | {} | {time:.0} |", work.name, product.name());
            if let (Product::Edgeward, Some((_, address))) = (&product, &server.redis) {
                println!("| A round trip to Redis | `PING` | {:.0} |", redis_round_trip(*address, options).await?);
            }
        }
    }

    print_head(
        "Arrivals at half the server's own peak",
        &["Work", "Server", "Calls a second", "p50, ms", "p99, ms", "p99.9, ms"],
    );
    for work in [Work::one_limit(false), Work::one_limit(true)] {
        for product in options.products(work.on_redis) {
            let rate = cpu::measure(&[(product.clone(), &work)], options).await?[0].rate / 2.0;
            let reloading = (product == Product::Edgeward).then_some(true);
            for reloads in [false].into_iter().chain(reloading) {
                let server = Server::start(&product, &work).await?;
                let mut times = open_loop(&server, &work, rate, 3 * options.time(), reloads).await?;
                times.sort_by(f64::total_cmp);
                let [p50, p99, p999] =
                    [0.5, 0.99, 0.999].map(|share| times[(times.len() as f64 * share) as usize] / 1e3);
                let name = if reloads { "edgeward, reloading each second" } else { product.name() };
                println!("| {} | {name} | {rate:.0} | {p50:.2} | {p99:.2} | {p999:.2} |", work.name);
            }
        }
    }
    Ok(())
}

async fn median_time(options: &Options, call: impl AsyncFn(usize) -> Result<()>) -> Result<f64> {
    let times = RefCell::new(Vec::new());
    let timed = async |turn| {
        let started = Instant::now();
        call(turn).await?;
        times.borrow_mut().push(microseconds(started));
        Ok(())
    };
    closed_loop(1, Until::Time(options.time()), timed).await?;
    Ok(median(times.take()))
}

/// From the server's core, as the server would see it.
async fn redis_round_trip(address: std::net::SocketAddr, options: &Options) -> Result<f64> {
    pin_self(SERVER_CORE)?;
    let stream = tokio::sync::Mutex::new(tokio::net::TcpStream::connect(address).await?);
    let ping = async |_| {
        let mut stream = stream.lock().await;
        stream.write_all(b"PING\r\n").await?;
        stream.read_exact(&mut [0; b"+PONG\r\n".len()]).await?;
        Ok(())
    };
    let time = median_time(options, ping).await;
    pin_self(DRIVER_CORE)?;
    time
}

/// Each millisecond sends the calls that have come due, whether or not earlier ones were answered.
async fn open_loop(server: &Server, work: &Work, rate: f64, time: Duration, reloads: bool) -> Result<Vec<f64>> {
    let client = &Client::connect(server.address).await?;
    closed_loop(8, Until::Calls(work.requests.len()), async |turn| client.perform(work, turn).await).await?;
    let (started, mut ticks) = (Instant::now(), tokio::time::interval(TICK));
    let (mut outstanding, mut times, mut sent, mut edits) = (FuturesUnordered::new(), Vec::new(), 0, 0);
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
                if reloads && (now - started).as_secs() >= edits {
                    edits += 1;
                    std::fs::write(&server.policy_file, descriptor_rules(true, 10 + edits as usize))?;
                }
            }
        }
    }
    if reloads {
        ensure!(server.metric("edgeward_policy_reloads_total{result=\"success\"} ").await? > 0, "nothing was reloaded");
    }
    server.ensure_exact().await?;
    Ok(times)
}
