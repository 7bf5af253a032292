//! The statistics of envoyproxy/ratelimit, under its dotted names, for `edgeward ratelimit`.

mod mapping;
mod prometheus;
mod rules;
mod statsd;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use self::mapping::{Mapping, Mappings};
use self::prometheus::Prometheus;
pub use self::prometheus::PrometheusSettings;
use self::rules::RuleTable;
use self::statsd::Statsd;
pub use self::statsd::{Dialect, StatsdSettings};
use crate::engine::{HitSink, Hits};
use crate::policy::Policy;

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";

type Tags = Vec<(String, String)>;
/// Running totals by name. Those at 0 are left out.
type Totals = BTreeMap<String, u64>;

#[derive(Clone, Default)]
pub struct StatsSettings {
    pub export: Export,
    /// Added to everything that is exported.
    pub tags: Tags,
}

#[derive(Clone, Default)]
pub enum Export {
    #[default]
    None,
    Statsd(StatsdSettings),
    Prometheus(PrometheusSettings),
}

#[derive(Clone, Copy)]
pub enum Event {
    Request,
    ServiceError,
    RedisError,
    GlobalShadow,
    LoadSuccess,
    LoadError,
}

/// In the order of [`Event`].
const EVENTS: [&str; 6] = [
    "ratelimit_server.ShouldRateLimit.total_requests",
    "ratelimit.service.call.should_rate_limit.service_error",
    "ratelimit.service.call.should_rate_limit.redis_error",
    "ratelimit.service.global_shadow_mode",
    "ratelimit.service.config_load_success",
    "ratelimit.service.config_load_error",
];

enum Exporter {
    None,
    Statsd(Statsd),
    Prometheus(Prometheus),
}

pub struct Stats {
    events: [AtomicU64; EVENTS.len()],
    rules: RuleTable,
    exporter: Exporter,
}

impl Stats {
    pub fn new(settings: StatsSettings, max_series: usize) -> Self {
        let exporter = match settings.export {
            Export::None => Exporter::None,
            Export::Statsd(statsd) => Exporter::Statsd(Statsd::new(statsd, settings.tags)),
            Export::Prometheus(prometheus) => Exporter::Prometheus(Prometheus::new(prometheus.mappings, settings.tags)),
        };
        Self { events: Default::default(), rules: RuleTable::new(max_series), exporter }
    }

    pub fn count(&self, event: Event) {
        self.events[event as usize].fetch_add(1, Ordering::Relaxed);
    }

    /// How long a gRPC call took.
    pub fn time(&self, taken: Duration) {
        let millis = taken.as_secs_f64() * 1e3;
        match &self.exporter {
            Exporter::None => {}
            Exporter::Statsd(statsd) => statsd.time(millis),
            Exporter::Prometheus(prometheus) => prometheus.time(millis),
        }
    }

    pub fn policy_loaded(&self, policy: &Policy) {
        self.count(Event::LoadSuccess);
        let limits = policy.domains().flat_map(|domain| domain.tree.limits());
        self.rules.favour(limits.map(|limit| limit.path.as_bytes().into()).collect());
    }

    /// `name: total`, one a line.
    pub fn listing(&self) -> String {
        self.totals().iter().map(|(name, total)| format!("{name}: {total}\n")).collect()
    }

    /// The Prometheus text format, if that is the export.
    pub fn render(&self) -> String {
        match &self.exporter {
            Exporter::Prometheus(prometheus) => prometheus.render(&self.totals()),
            _ => String::new(),
        }
    }

    /// Sends what statsd has not yet been told, if that is the export.
    pub async fn flush(&self) {
        if let Exporter::Statsd(statsd) = &self.exporter {
            statsd.flush(|| self.totals()).await;
        }
    }

    fn totals(&self) -> Totals {
        let events = EVENTS.iter().zip(&self.events);
        let mut totals: Totals =
            events.map(|(name, total)| ((*name).to_owned(), total.load(Ordering::Relaxed))).collect();
        totals.retain(|_, total| *total > 0);
        self.rules.add_to(&mut totals);
        totals
    }
}

impl HitSink for Stats {
    fn hits(&self, path: &[u8], hits: &Hits) {
        self.rules.hits(path, hits);
    }

    fn unknown_domain(&self, domain: &[u8]) {
        self.rules.unknown_domain(domain);
    }

    fn shadowed_call(&self) {
        self.count(Event::GlobalShadow);
    }

    fn store_failure(&self) {
        self.count(Event::RedisError);
    }
}
