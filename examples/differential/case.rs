//! Seeded random rules, settings and requests. The vocabulary is small, so that rules and counters often meet.

use std::collections::HashSet;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{Entry, RateLimitOverride};
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use envoy_types::pb::google::protobuf::UInt64Value;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const DOMAINS: [&str; 2] = ["shop", "shop_a"];
const KEYS: [&str; 5] = ["a", "b", "a_b", "path", "Path"];
const VALUES: [&str; 14] =
    ["b", "c", "b_c", "007", "7", "True", "yes", "0x1F", "200", "/v1/x", "/v1/x/y", "é", "10.0.0.1", "12:30"];
const PATTERNS: [&str; 6] = ["*", "/v1/*", "b*", "*c", "/*/x*", "*0*0*"];
const UNITS: [&str; 9] = ["second", "minute", "MINUTE", "Hour", "hour", "day", "week", "month", "year"];
const COUNTS: [&str; 10] = ["0", "1", "2", "3", "5", "010", "0x10", "40", "1_000", "4294967295"];
const NAMES: [&str; 3] = ["one", "two", "three"];
/// Each makes the whole set of files fail to load.
const FAULTS: [&str; 12] = [
    "{key: z, colour: red}",
    "{value: z}",
    "{key: z}, {key: z}",
    "{key: z, value: y}, {key: z_y}",
    "{key: z, rate_limit: {}}",
    "{key: z, rate_limit: {unit: fortnight}}",
    "{key: z, rate_limit: {unit: day, unlimited: true}}",
    "{key: z, rate_limit: {unit: day, requests_per_unit: 4294967296}}",
    "{key: z, rate_limit: {unit: day, requests_per_unit: -1}}",
    "{key: z, rate_limit: {unit: day, name: z, replaces: [{name: z}]}}",
    "{key: z, value: y, share_threshold: true}",
    "z",
];

type Path = Vec<(&'static str, &'static str)>;

pub struct Case {
    pub files: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    pub jitter: i64,
    /// Whether counting stops at the limit.
    pub stops: bool,
    pub requests: Vec<RateLimitRequest>,
}

struct Generator {
    random: StdRng,
    /// Off where counting stops at the limit: only the reference lets such a rule stop the others.
    has_lenient_rules: bool,
    /// Where replies show metadata, the metric options are off: under them the reference drops it.
    shows_metadata: bool,
    /// The way to each rule, for requests to follow.
    paths: Vec<(&'static str, Path)>,
}

impl Case {
    pub fn new(seed: u64, requests: usize) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (stops, shows_metadata, merges) =
            (random.random_bool(0.3), random.random_bool(0.4), random.random_bool(0.3));
        let mut generator = Generator { random, has_lenient_rules: !stops, shows_metadata, paths: Vec::new() };
        let jitter = generator.pick(&[0, 0, 300]);
        let environment = vec![
            ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", stops.to_string()),
            ("RESPONSE_DYNAMIC_METADATA", shows_metadata.to_string()),
            ("MERGE_DOMAIN_CONFIG", merges.to_string()),
            ("SHADOW_MODE", generator.chance(0.15).to_string()),
            ("QUOTA_MODE", (!stops && generator.chance(0.2)).to_string()),
            ("LIMIT_RESPONSE_HEADERS_ENABLED", generator.chance(0.6).to_string()),
            ("LIMIT_REMAINING_HEADER", generator.pick(&["RateLimit-Remaining", "X-Left"]).into()),
            ("LOCAL_CACHE_SIZE_IN_BYTES", generator.pick(&["0", "0", "10000000"]).into()),
            ("CACHE_KEY_PREFIX", generator.pick(&["", "", "rl:"]).into()),
            ("EXPIRATION_JITTER_MAX_SECONDS", jitter.to_string()),
            ("REDIS_PERSECOND", generator.chance(0.25).to_string()),
        ];
        let files = generator.files(merges);
        Self { files, environment, jitter, stops, requests: (0..requests).map(|_| generator.request()).collect() }
    }
}

impl Generator {
    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.random_range(..items.len())].clone()
    }

    fn files(&mut self, merges: bool) -> Vec<String> {
        let file = |domain, rules: &[String]| format!("domain: {domain}\ndescriptors: [\n  {}]\n", rules.join(",\n  "));
        let mut files = Vec::new();
        for domain in DOMAINS {
            let rules = self.rules(domain, &Vec::new());
            // The reference reads files in no fixed order, so wildcards, whose order counts, stay in one.
            let (first, second): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| !merges || rule.contains('*'));
            files.push(file(domain, &first));
            files.extend(merges.then(|| file(domain, &second)));
        }
        if self.chance(0.1) {
            files.push(file("faulty", &[self.pick(&FAULTS).into()]));
        }
        files
    }

    fn rules(&mut self, domain: &'static str, parent: &Path) -> Vec<String> {
        let (mut rules, mut taken) = (Vec::new(), HashSet::new());
        for _ in 0..self.random.random_range(1..=if parent.is_empty() { 10 } else { 4 }) {
            let (key, value, pattern) = (self.pick(&KEYS), self.pick(&VALUES), self.pick(&PATTERNS));
            let value = self.pick(&["", "", value, value, pattern]);
            if taken.insert(if value.is_empty() { key.to_owned() } else { format!("{key}_{value}") }) {
                rules.push(self.rule(domain, [&parent[..], &[(key, value)]].concat()));
            }
        }
        rules
    }

    fn rule(&mut self, domain: &'static str, path: Path) -> String {
        let (key, value) = path[path.len() - 1];
        let mut fields = vec![format!("key: {key}")];
        match value {
            "" if self.chance(0.8) => {}
            "" => fields.push(format!("value: {}", self.pick(&["~", "null", "''"]))),
            _ if value.contains(['*', ':']) || self.chance(0.3) => fields.push(format!("value: '{value}'")),
            _ => fields.push(format!("value: {value}")),
        }
        let flags = [
            ("shadow_mode", self.has_lenient_rules, 0.15),
            ("quota_mode", self.has_lenient_rules, 0.25),
            ("detailed_metric", !self.shows_metadata, 0.2),
            ("value_to_metric", !self.shows_metadata, 0.2),
            ("share_threshold", value.contains('*'), 0.6),
        ];
        for (flag, is_allowed, probability) in flags {
            if is_allowed && self.chance(probability) {
                fields.push(format!("{flag}: {}", self.pick(&["true", "true", "yes", "On", "TRUE", "y", "off"])));
            }
        }
        if self.chance(0.85) {
            fields.push(format!("rate_limit: {{{}}}", self.limit().join(", ")));
        }
        // The reference also drops the metadata where an entry of the key `a_b` fits a pattern of the key `a`.
        if self.chance(0.4) && !path.iter().any(|(key, value)| *key == "a" && value.contains('*')) {
            // Nested maps all have the same key: merging others changes the reference's rules for later requests.
            let (name, value) =
                (self.pick(&NAMES), self.pick(&["1", "2.5", "yes", "text", "'7'", "[1, a]", "~", "0x10"]));
            fields.push(format!("metadata: {{{name}: {value}, nested: {{of: {key}}}}}"));
        }
        if path.len() < 3 && self.chance(0.4) {
            fields.push(format!("descriptors: [{}]", self.rules(domain, &path).join(", ")));
        }
        self.paths.push((domain, path));
        format!("{{{}}}", fields.join(", "))
    }

    fn limit(&mut self) -> Vec<String> {
        let mut fields = match self.chance(0.1) {
            true => vec!["unlimited: true".to_owned()],
            false => vec![format!("unit: {}, requests_per_unit: {}", self.pick(&UNITS), self.pick(&COUNTS))],
        };
        let (name, replaced) = (self.pick(&NAMES), self.pick(&NAMES));
        fields.extend(self.chance(0.5).then(|| format!("name: {name}")));
        fields.extend((replaced != name && self.chance(0.3)).then(|| format!("replaces: [{{name: {replaced}}}]")));
        // A known key in the wrong place, which has no effect.
        fields.extend(self.chance(0.03).then(|| "shadow_mode: true".to_owned()));
        fields
    }

    fn request(&mut self) -> RateLimitRequest {
        let domain = if self.chance(0.98) { self.pick(&DOMAINS) } else { self.pick(&["", "Shop"]) };
        let count = if self.chance(0.01) { 0 } else { self.pick(&[1, 1, 2, 2, 3, 5]) };
        let descriptors = (0..count).map(|_| self.descriptor(domain)).collect();
        RateLimitRequest { domain: domain.into(), descriptors, hits_addend: self.pick(&[0, 0, 0, 1, 2, 7]) }
    }

    fn descriptor(&mut self, domain: &str) -> RateLimitDescriptor {
        let paths: Vec<_> = self.paths.iter().filter(|(of, _)| *of == domain).map(|(_, path)| path.clone()).collect();
        let mut path = if paths.is_empty() { Vec::new() } else { self.pick(&paths) };
        match self.random.random_range(0..20) {
            0 => path.push((self.pick(&KEYS), "")),
            1 => drop(path.pop()),
            2 => path = vec![(self.pick(&KEYS), "")],
            _ => {}
        }
        let mut entries = Vec::new();
        for (key, value) in path {
            let value = match self.pick(&VALUES) {
                _ if self.chance(0.03) => self.pick(&["", "*", "b*"]).to_owned(),
                other if value.is_empty() || self.chance(0.1) => other.to_owned(),
                other => value.replace('*', self.pick(&["", other])),
            };
            entries.push(Entry { key: key.into(), value });
        }
        // The reference panics at the unit 0, and its override has no week.
        let limit =
            RateLimitOverride { requests_per_unit: self.pick(&[0, 1, 4, 100]), unit: self.random.random_range(1..=6) };
        let hits = UInt64Value { value: self.pick(&[0, 0, 1, 3, 50, u32::MAX.into()]) };
        RateLimitDescriptor {
            entries,
            limit: self.chance(0.07).then_some(limit),
            hits_addend: self.chance(0.15).then_some(hits),
            ..Default::default()
        }
    }
}
