//! CPU time a decision, service plus Redis, with 64 calls in flight.

use std::time::Instant;

use anyhow::Result;

use crate::driver::{Client, IN_FLIGHT, Until, closed_loop};
use crate::server::{Product, Server};
use crate::work::{KEYS, Work};
use crate::{Options, chart, median, print_head};

/// Microseconds a decision, and decisions a second.
pub struct Cost {
    pub service: f64,
    pub redis: f64,
    pub rate: f64,
}

impl Cost {
    pub fn total(&self) -> f64 {
        self.service + self.redis
    }
}

/// The cases take turns, so that whatever disturbs the machine disturbs them all.
pub async fn measure(cases: &[(Product, &Work)], options: &Options) -> Result<Vec<Cost>> {
    let mut running = Vec::new();
    for (product, work) in cases {
        let server = Server::start(product, work).await?;
        let client = Client::connect(server.address).await?;
        let warm_up = Until::Calls(work.requests.len().max(KEYS));
        closed_loop(IN_FLIGHT, warm_up, async |turn| client.perform(work, turn).await).await?;
        running.push((server, client, *work, Vec::new()));
    }
    let (turns, time) = options.turns();
    for _ in 0..turns {
        for (server, client, work, samples) in &mut running {
            let (before, started) = (server.cpu_times()?, Instant::now());
            let calls = closed_loop(IN_FLIGHT, Until::Time(time), async |turn| client.perform(work, turn).await);
            let (calls, elapsed, after) = (calls.await? as f64, started.elapsed(), server.cpu_times()?);
            let [service, redis] = [0, 1].map(|i| after[i].saturating_sub(before[i]).as_secs_f64() * 1e6 / calls);
            samples.push(Cost { service, redis, rate: calls / elapsed.as_secs_f64() });
            server.ensure_exact().await?;
        }
    }
    let middle = |samples: &[Cost], part: fn(&Cost) -> f64| median(samples.iter().map(part).collect());
    let cost = |samples: &[Cost]| Cost {
        service: middle(samples, |cost| cost.service),
        redis: middle(samples, |cost| cost.redis),
        rate: middle(samples, |cost| cost.rate),
    };
    Ok(running.iter().map(|(.., samples)| cost(samples)).collect())
}

pub async fn against_peers(options: &Options) -> Result<()> {
    let works = [
        Work::one_limit(false),
        Work::one_limit(true),
        Work::descriptors("three limits a call", true, 3, KEYS),
        Work::descriptors("one hot key", true, 1, 1),
    ];
    print_head("CPU time a decision", &["Work", "Server", "Service, us", "Redis, us", "x the floor", "Calls a second"]);
    let mut bars = Vec::new();
    for work in works.iter().filter(|work| work.name.contains(&options.only)) {
        let products = [Product::Floor(None)].into_iter().chain(options.products(work.on_redis));
        let cases: Vec<_> = products.map(|product| (product, work)).collect();
        let costs = measure(&cases, options).await?;
        for ((product, _), cost) in cases.iter().zip(&costs) {
            let (name, ratio, Cost { service, redis, rate }) = (product.name(), cost.total() / costs[0].total(), cost);
            println!("| {} | {name} | {service:.1} | {redis:.1} | {ratio:.2} | {rate:.0} |", work.name);
            bars.extend((!product.is_floor()).then_some((work.name.as_str(), name, ratio)));
        }
    }
    Ok(options.chart.iter().try_for_each(|path| std::fs::write(path, chart::draw(&bars)))?)
}

/// edgeward alone. Each group's first case is what the others are compared with.
pub async fn by_policy(options: &Options) -> Result<()> {
    let many_keys = |on_redis| Work::descriptors("100,000 keys", on_redis, 1, 10 * KEYS);
    let as_reference = Work::one_limit(true).with_reference_counting();
    let watched = Work::one_limit(false).watched();
    let groups = [
        vec![Work::one_limit(false), Work::built_in(false), many_keys(false), Work::logins(false), watched],
        vec![Work::one_limit(true), Work::built_in(true), many_keys(true), Work::logins(true), as_reference],
        vec![Work::descriptor_routes(10), Work::descriptor_routes(10_000)],
        vec![Work::layered_routes(10), Work::layered_routes(10_000)],
        vec![Work::built_in(false), Work::blocks()],
    ];
    print_head("CPU time by policy", &["Work", "Service, us", "Redis, us", "x", "Compared with"]);
    for group in groups.iter().filter(|group| group.iter().any(|work| work.name.contains(&options.only))) {
        let cases: Vec<_> = group.iter().map(|work| (Product::Edgeward, work)).collect();
        let costs = measure(&cases, options).await?;
        for (work, cost) in group.iter().zip(&costs).skip(1) {
            let (ratio, base) = (cost.total() / costs[0].total(), costs[0].total());
            let (name, Cost { service, redis, .. }) = (&work.name, cost);
            println!("| {name} | {service:.1} | {redis:.1} | {ratio:.2} | {} ({base:.1} us) |", group[0].name);
        }
    }
    Ok(())
}
