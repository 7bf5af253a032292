//! Bytes for one live counter.

use anyhow::Result;

use crate::driver::{Client, IN_FLIGHT, Until, closed_loop};
use crate::process::number_after;
use crate::server::{Product, Server, exchange};
use crate::work::Work;
use crate::{Options, print_head};

/// Tables grow by doubling, so the figure depends on the count. Peers are slow to fill, and get the first alone.
const COUNTS: [usize; 2] = [100_000, 1_000_000];

/// Redis's own account of its memory, or the service's resident size.
async fn bytes_in_use(server: &Server) -> Result<u64> {
    match &server.redis {
        Some((_, address)) => number_after(&exchange(*address, "INFO memory\r\nQUIT\r\n").await?, "used_memory:"),
        None => server.process.resident_bytes(),
    }
}

pub async fn run(options: &Options) -> Result<()> {
    print_head("A live counter", &["Store", "Server", "Counters", "Bytes each"]);
    for (on_redis, count) in [false, true].into_iter().flat_map(|on_redis| COUNTS.map(|count| (on_redis, count))) {
        let work = Work::descriptors("", on_redis, 1, count);
        for product in
            options.products(on_redis).iter().filter(|product| count == COUNTS[0] || **product == Product::Edgeward)
        {
            let server = Server::start(product, &work).await?;
            let client = Client::connect(server.address).await?;
            // Buffers and code pages are not the counters' doing.
            closed_loop(IN_FLIGHT, Until::Calls(20_000), async |_| client.perform(&work, 0).await).await?;
            let before = bytes_in_use(&server).await?;
            closed_loop(IN_FLIGHT, Until::Calls(count), async |turn| client.perform(&work, turn).await).await?;
            server.ensure_exact().await?;
            let each = bytes_in_use(&server).await?.saturating_sub(before) as f64 / count as f64;
            println!("| {} | {} | {count} | {each:.0} |", work.name.trim_end_matches(", "), product.name());
        }
    }
    Ok(())
}
