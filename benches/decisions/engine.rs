//! The engine without gRPC: how it scales over threads, and how long policies take to load.
//!
//! With two cores, a driver would take one of them, so scaling is measured in this process.

use std::time::Instant;

use anyhow::{Result, ensure};
use edgeward::clock::Clock;
use edgeward::engine::{Call, Deadline, Descriptor, Engine};
use edgeward::policy::Policy;
use edgeward::store::{Store, StoreSettings};
use edgeward::telemetry::Metrics;

use crate::work::{KEYS, Work};
use crate::{Options, median, print_head};

pub fn run(options: &Options) -> Result<()> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (home, metrics) = (runtime()?, Metrics::default());
    let store = home.block_on(Store::open(StoreSettings::default(), Clock::system(), &metrics))?;
    let policy = Policy::from_text("bench", &Work::one_limit(false).policy)?;
    let engine = Engine::new(policy, store, None, Clock::system(), &metrics)?;
    let users: Vec<_> = (0..KEYS).map(|user| format!("caller-{user}")).collect();
    let decide = |first: usize| {
        runtime()?.block_on(async {
            let (started, mut decisions) = (Instant::now(), 0);
            while started.elapsed() < options.time() {
                for user in users.iter().cycle().skip(first).take(KEYS) {
                    let descriptors =
                        [Descriptor { entries: vec![(b"user", user.as_bytes())], hits: 1, ..Default::default() }];
                    let call = Call { domain: b"edge", descriptors: &descriptors, deadline: Deadline::after(None) };
                    ensure!(engine.rate_limit(&call).await?.statuses[0].standing.is_some(), "a call was not counted");
                }
                decisions += KEYS;
            }
            Ok(decisions as f64 / started.elapsed().as_secs_f64())
        })
    };
    let on_threads = |threads: usize| -> Result<f64> {
        std::thread::scope(|scope| {
            let running: Vec<_> =
                (0..threads).map(|thread| scope.spawn(move || decide(thread * KEYS / threads))).collect();
            running.into_iter().map(|thread| thread.join().expect("a thread panicked")).sum()
        })
    };
    print_head("The engine alone", &["Threads", "Decisions a second"]);
    for threads in [1, 2] {
        println!(
            "| {threads} | {:.0} |",
            median((0..options.rounds).map(|_| on_threads(threads)).collect::<Result<_>>()?)
        );
    }

    print_head("Loading a policy", &["Policy", "ms"]);
    for work in [Work::blocks(), Work::layered_routes(10_000), Work::descriptor_routes(10_000)] {
        let started = Instant::now();
        Policy::from_text("bench", &work.policy)?;
        println!("| {} | {} |", work.name.trim_start_matches("Memory, "), started.elapsed().as_millis());
    }
    Ok(())
}
