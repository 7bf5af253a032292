//! How long a caller waits who is the only one.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::driver::{Client, Until, closed_loop};
use crate::floor::{Errand, round_trip};
use crate::process::{DRIVER_CORE, SERVER_CORE, pin_self};
use crate::server::{Product, Server, exchange};
use crate::work::Work;
use crate::{Options, median, microseconds, print_head};

/// A round trip is timed twice: in a bare loop, where caches stay warm and no core sleeps, and as a part of a call.
pub async fn run(options: &Options) -> Result<()> {
    let (in_memory, on_redis) = (Work::one_limit(false), Work::one_limit(true));
    let mut cases = Vec::new();
    for work in [&on_redis, &in_memory] {
        for product in options.products(work.on_redis) {
            cases.push((format!("{}: {}", work.name, product.name()), Server::start(&product, work).await?, work));
        }
    }
    let (redis, first) = (cases[0].1.redis.as_ref().context("edgeward has no Redis")?.1, cases[0].1.address);
    let client = Client::connect(first).await?;
    let script_call = script_call_of(redis, async || client.perform(&on_redis, 0).await).await?;
    let commands = [("`PING`", b"PING\r\n".to_vec()), ("a decision's script call", script_call)];
    let errands = commands
        .iter()
        .map(|(name, command)| (format!(" and {name}"), Some(Errand { redis, command: command.clone() })));
    for (name, errand) in [(String::new(), None)].into_iter().chain(errands) {
        cases.push((format!("The floor{name}"), Server::start(&Product::Floor(errand), &in_memory).await?, &in_memory));
    }

    let clients = try_join_all(cases.iter().map(|(_, server, _)| Client::connect(server.address))).await?;
    let (mut times, (turns, time)) = (vec![Vec::new(); cases.len()], options.turns());
    for _ in 0..turns {
        for (((_, _, work), client), times) in cases.iter().zip(&clients).zip(&mut times) {
            times.extend(times_of(time / 3, async |turn| client.perform(work, turn).await).await?);
        }
    }
    print_head("One call in flight", &["Server", "Median, us"]);
    for ((name, server, _), times) in cases.iter().zip(times) {
        server.ensure_exact().await?;
        println!("| {name} | {:.0} |", median(times));
    }
    pin_self(SERVER_CORE)?;
    let stream = tokio::sync::Mutex::new(TcpStream::connect(redis).await?);
    for (name, command) in &commands {
        let times = times_of(options.time(), async |_| round_trip(&mut *stream.lock().await, command).await).await?;
        println!("| In a bare loop, {name} | {:.0} |", median(times));
    }
    pin_self(DRIVER_CORE)
}

async fn times_of(time: Duration, call: impl AsyncFn(usize) -> Result<()>) -> Result<Vec<f64>> {
    let times = RefCell::new(Vec::new());
    let timed = async |turn| {
        let started = Instant::now();
        call(turn).await?;
        times.borrow_mut().push(microseconds(started));
        Ok(())
    };
    closed_loop(1, Until::Time(time), timed).await?;
    Ok(times.take())
}

/// The command that the server sends for a decision. The slow log keeps it in the form in which it is sent.
async fn script_call_of(redis: SocketAddr, decide: impl AsyncFn() -> Result<()>) -> Result<Vec<u8>> {
    exchange(redis, "CONFIG SET slowlog-log-slower-than 0\r\nQUIT\r\n").await?;
    decide().await?;
    let (mut stream, mut log) = (TcpStream::connect(redis).await?, Vec::new());
    stream.write_all(b"SLOWLOG GET 50\r\nCONFIG SET slowlog-log-slower-than 10000\r\nQUIT\r\n").await?;
    stream.read_to_end(&mut log).await?;
    let start = memmem::find(&log, b"*6\r\n$7\r\nEVALSHA").context("the slow log has no script call")?;
    let length = memmem::find(&log[start..], b"127.0.0.1:").context("the slow log names no client")?;
    Ok(log[start..start + length - b"$15\r\n".len()].to_vec())
}
