//! The statistics in the Prometheus text format.
//!
//! The registry in `telemetry` has fixed names and buckets. Here a mapping file chooses both.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::SocketAddr;

use parking_lot::Mutex;

use super::mapping::Mapped;
use super::{Mappings, RESPONSE_TIME, Tags, Totals};

#[derive(Clone)]
pub struct PrometheusSettings {
    pub address: SocketAddr,
    pub path: String,
    pub mappings: Mappings,
}

pub struct Prometheus {
    mappings: Mappings,
    tags: Tags,
    response_time: Option<Histogram>,
}

struct Histogram {
    mapped: Mapped,
    /// The samples within each bucket's bound, and their sum.
    seen: Mutex<(Vec<u64>, f64)>,
}

impl Prometheus {
    pub fn new(mappings: Mappings, tags: Tags) -> Self {
        let response_time = mappings.apply(RESPONSE_TIME, "observer").map(|mut mapped| {
            mapped.buckets.sort_by(f64::total_cmp);
            mapped.buckets.dedup();
            mapped.buckets.push(f64::INFINITY);
            Histogram { seen: Mutex::new((vec![0; mapped.buckets.len()], 0.0)), mapped }
        });
        Self { mappings, tags, response_time }
    }

    pub fn time(&self, millis: f64) {
        let Some(Histogram { mapped, seen }) = &self.response_time else { return };
        let sample = millis * mapped.scale;
        let (counts, sum) = &mut *seen.lock();
        counts.iter_mut().zip(&mapped.buckets).for_each(|(count, bound)| *count += u64::from(sample <= *bound));
        *sum += sample;
    }

    pub fn render(&self, totals: &Totals) -> String {
        // Several names can map to one series.
        let mut families: BTreeMap<String, BTreeMap<String, f64>> = BTreeMap::new();
        for (name, total) in totals {
            let Some(mapped) = self.mappings.apply(name, "counter") else { continue };
            let family = families.entry(identifier(&mapped.name)).or_default();
            *family.entry(self.labels(&mapped, None)).or_default() += *total as f64 * mapped.scale;
        }
        let mut text = String::new();
        if let Some(Histogram { mapped, seen }) = &self.response_time {
            let (name, labels, (counts, sum)) =
                (identifier(&mapped.name), self.labels(mapped, None), seen.lock().clone());
            families.remove(&name);
            _ = writeln!(text, "# TYPE {name} histogram");
            for (bound, count) in mapped.buckets.iter().zip(&counts) {
                let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
                _ = writeln!(text, "{name}_bucket{} {count}", self.labels(mapped, Some(&bound)));
            }
            _ = writeln!(text, "{name}_sum{labels} {sum}\n{name}_count{labels} {}", counts.last().unwrap_or(&0));
        }
        for (name, series) in families {
            _ = writeln!(text, "# TYPE {name} counter");
            series.iter().for_each(|(labels, total)| _ = writeln!(text, "{name}{labels} {total}"));
        }
        text
    }

    fn labels(&self, mapped: &Mapped, bound: Option<&str>) -> String {
        let given = self.tags.iter().chain(&mapped.labels).map(|(label, value)| (identifier(label), value.as_str()));
        let labels: BTreeMap<_, _> = given.chain(bound.map(|bound| ("le".into(), bound))).collect();
        let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<_> = labels.iter().map(|(label, value)| format!("{label}=\"{}\"", escaped(value))).collect();
        if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) }
    }
}

fn identifier(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("_{name}") }
}
