//! Pushes the statistics to statsd over TCP, or to DogStatsD over UDP.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UdpSocket, lookup_host};

use super::{Mappings, RESPONSE_TIME, Tags, Totals};
use crate::telemetry::Throttle;

const FLUSH_TIME: Duration = Duration::from_secs(3);
/// Of more calls than this between two flushes, an even sample is timed.
const MAX_SAMPLES: usize = 1_000;
/// Fits an Ethernet frame.
const DATAGRAM: usize = 1_432;

#[derive(Clone)]
pub struct StatsdSettings {
    pub host: String,
    pub port: u16,
    pub interval: Duration,
    pub dialect: Dialect,
}

#[derive(Clone)]
pub enum Dialect {
    Plain,
    Datadog(Mappings),
}

#[derive(Default)]
struct Samples {
    kept: Vec<f64>,
    seen: usize,
}

pub struct Statsd {
    settings: StatsdSettings,
    tags: Tags,
    samples: Mutex<Samples>,
    /// The totals at the last flush that worked. What a failed one held is sent with the next.
    sent: tokio::sync::Mutex<Totals>,
    warning: Throttle,
}

impl Statsd {
    pub fn new(settings: StatsdSettings, mut tags: Tags) -> Self {
        tags.sort();
        let warning = Throttle::once_per(Duration::from_secs(600));
        Self { settings, tags, samples: Mutex::default(), sent: Default::default(), warning }
    }

    pub fn time(&self, millis: f64) {
        let mut samples = self.samples.lock();
        samples.seen += 1;
        if samples.kept.len() < MAX_SAMPLES {
            samples.kept.push(millis);
        } else {
            let place = rand::random_range(0..samples.seen);
            samples.kept.get_mut(place).into_iter().for_each(|kept| *kept = millis);
        }
    }

    pub async fn flush(&self, totals: impl FnOnce() -> Totals) {
        let mut sent = self.sent.lock().await;
        let (totals, samples) = (totals(), std::mem::take(&mut *self.samples.lock()));
        let rises = totals.iter().map(|(name, total)| (name, total.wrapping_sub(sent.get(name).copied().unwrap_or(0))));
        let counts = rises.filter(|(_, rise)| *rise > 0).map(|(name, rise)| (self.frame(name), rise));
        let mut lines: Vec<_> = counts.map(|((name, tags), rise)| format!("{name}:{rise}|c{tags}\n")).collect();
        let rate = samples.kept.len() as f64 / samples.seen as f64;
        let rate = if rate < 1.0 { format!("|@{rate:.6}") } else { String::new() };
        let (name, tags) = self.frame(RESPONSE_TIME);
        lines.extend(samples.kept.iter().map(|millis| format!("{name}:{millis:.3}|ms{rate}{tags}\n")));
        if lines.is_empty() {
            return;
        }
        match tokio::time::timeout(FLUSH_TIME, self.send(&lines)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(()) => *sent = totals,
            Err(error) if self.warning.is_due() => {
                tracing::warn!(%error, "cannot reach statsd: check STATSD_HOST and STATSD_PORT, or set USE_STATSD=false");
            }
            Err(_) => {}
        }
    }

    /// What stands before a line's value, and at its end.
    fn frame(&self, name: &str) -> (String, String) {
        let Dialect::Datadog(mappings) = &self.settings.dialect else {
            let plain = |text: &str| text.replace(['.', ':', '|'], "_");
            let tags: String = self.tags.iter().map(|(tag, value)| format!(".__{tag}={}", plain(value))).collect();
            return (format!("{name}{tags}"), String::new());
        };
        let (name, labels) = mappings.apply(name, "").map(|mapped| (mapped.name, mapped.labels)).unwrap_or_default();
        let tags = self.tags.iter().chain(&labels).map(|(tag, value)| format!("{tag}:{}", value.replace(',', "_")));
        let tags = tags.collect::<Vec<_>>().join(",");
        (name, if tags.is_empty() { tags } else { format!("|#{tags}") })
    }

    /// Connects anew each time, so that nothing is written to a server that has gone or moved.
    async fn send(&self, lines: &[String]) -> io::Result<()> {
        let server = (self.settings.host.as_str(), self.settings.port);
        if matches!(self.settings.dialect, Dialect::Plain) {
            return TcpStream::connect(server).await?.write_all(lines.concat().as_bytes()).await;
        }
        let server = lookup_host(server).await?.min_by_key(|address| address.is_ipv6());
        let server = server.ok_or(io::ErrorKind::NotFound)?;
        let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        let mut datagram = String::new();
        for line in lines {
            if !datagram.is_empty() && datagram.len() + line.len() > DATAGRAM {
                socket.send_to(std::mem::take(&mut datagram).as_bytes(), server).await?;
            }
            datagram.push_str(line);
        }
        socket.send_to(datagram.as_bytes(), server).await.map(drop)
    }
}
