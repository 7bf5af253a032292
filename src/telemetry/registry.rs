//! One service's metrics. Nothing is global, so several services can share a process.

use std::collections::HashSet;
use std::sync::Arc;

use metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::RwLock;

use super::catalog::Metric;

pub const DEFAULT_MAX_SERIES: usize = 2_000;
/// Stands for the names of rules and domains once there are too many label sets.
pub const OVERFLOW: &str = "_overflow";
const METADATA: Metadata<'static> = Metadata::new("edgeward", Level::INFO, None);
const SECONDS: [f64; 14] = [25e-6, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];

/// Look-ups here are slow: keep the handle.
#[derive(Clone)]
pub struct Metrics(Arc<Registry>);

struct Registry {
    recorder: PrometheusRecorder,
    max_series: usize,
    named: RwLock<HashSet<Vec<String>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new(DEFAULT_MAX_SERIES)
    }
}

impl Metrics {
    /// `max_series` caps the distinct sets of names, of rules, domains or descriptors, that appear in labels.
    pub fn new(max_series: usize) -> Self {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS).unwrap_or_default();
        Self(Arc::new(Registry { recorder: builder.build_recorder(), max_series, named: RwLock::default() }))
    }

    /// `values` go with the metric's labels, in order.
    pub fn counter(&self, metric: &Metric, values: &[&str]) -> Counter {
        self.0.recorder.describe_counter(metric.name.into(), None, metric.help.into());
        self.0.recorder.register_counter(&self.key(metric, values), &METADATA)
    }

    pub fn gauge(&self, metric: &Metric, values: &[&str]) -> Gauge {
        self.0.recorder.describe_gauge(metric.name.into(), None, metric.help.into());
        self.0.recorder.register_gauge(&self.key(metric, values), &METADATA)
    }

    pub fn histogram(&self, metric: &Metric, values: &[&str]) -> Histogram {
        self.0.recorder.describe_histogram(metric.name.into(), None, metric.help.into());
        self.0.recorder.register_histogram(&self.key(metric, values), &METADATA)
    }

    /// The Prometheus text format.
    pub fn render(&self) -> String {
        self.0.recorder.handle().render()
    }

    /// Folds the samples that histograms hold. Without it they grow until the next scrape.
    pub fn upkeep(&self) {
        self.0.recorder.handle().run_upkeep();
    }

    fn key(&self, metric: &Metric, values: &[&str]) -> Key {
        let open = metric.open_labels.min(values.len());
        let fits = open == 0 || self.admits(&values[..open]);
        let label = |(i, (name, value)): (usize, (&&'static str, &&str))| {
            Label::new(*name, if fits || i >= open { value.to_string() } else { OVERFLOW.to_owned() })
        };
        Key::from_parts(metric.name, metric.labels.iter().zip(values).enumerate().map(label).collect::<Vec<_>>())
    }

    fn admits(&self, names: &[&str]) -> bool {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        if self.0.named.read().contains(&names) {
            return true;
        }
        let mut named = self.0.named.write();
        named.len() < self.0.max_series && {
            named.insert(names);
            true
        }
    }
}
