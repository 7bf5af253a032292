//! What is asked of the servers: their rules, and the calls.

use std::fmt::Write;

use bytes::Bytes;
use edgeward::policy::presets::BUILT_IN;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;

use crate::driver::framed;

pub const KEYS: usize = 10_000;
pub const TIGHT_LIMIT: u32 = 5;
/// Never reached, so that every call does the whole work of counting.
const AMPLE: u32 = 4_000_000_000;
const LIMITS: [&str; 3] = ["user", "address", "route"];

pub struct Work {
    pub name: String,
    pub on_redis: bool,
    /// Descriptors in a call.
    pub limits: usize,
    /// edgeward's. Peers get the same rules in their own formats.
    pub policy: String,
    /// With the admin API on, which ranks the callers.
    pub is_watched: bool,
    /// Sent in turn.
    pub requests: Vec<Bytes>,
}

pub fn request(descriptors: &[&[(&str, &str)]]) -> Bytes {
    let descriptor = |entries: &&[(&str, &str)]| RateLimitDescriptor {
        entries: entries.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() }).collect(),
        ..Default::default()
    };
    framed(&RateLimitRequest {
        domain: "edge".into(),
        descriptors: descriptors.iter().map(descriptor).collect(),
        hits_addend: 0,
    })
}

/// As many descriptors as the work's calls have, since Limitador fails a call that lacks one which a limit names.
pub fn tight_request(limits: usize) -> Bytes {
    request(&[&[("tight", "one")][..], &[(LIMITS[1], "one")], &[(LIMITS[2], "one")]][..limits])
}

fn rule(key: &str, limit: u32) -> String {
    format!("  - {{{key}, rate_limit: {{unit: day, requests_per_unit: {limit}}}}}\n")
}

/// With `routes` further rules, one for each value of `path`.
pub fn descriptor_rules(is_exact: bool, routes: usize) -> String {
    format!("domain: edge\n{}", tree(is_exact, routes))
}

fn tree(is_exact: bool, routes: usize) -> String {
    let mut text = format!("{}descriptors:\n", if is_exact { "counting: exact\n" } else { "" });
    text.extend(LIMITS.map(|key| rule(&format!("key: {key}"), AMPLE)));
    text.extend((0..routes).map(|route| rule(&format!("key: path, value: /r{route}"), AMPLE)));
    text + &rule("key: tight", TIGHT_LIMIT)
}

pub fn limitador_limits(limits: usize) -> String {
    let limit = |(index, key): (usize, &str), most: u32| {
        let variable = format!("descriptors[{index}]['{key}']");
        format!(
            "- {{namespace: edge, max_value: {most}, seconds: 86400, conditions: [], variables: [\"{variable}\"]}}\n"
        )
    };
    LIMITS
        .into_iter()
        .enumerate()
        .take(limits)
        .map(|key| limit(key, AMPLE))
        .chain([limit((0, "tight"), TIGHT_LIMIT)])
        .collect()
}

pub fn address_of(caller: usize) -> String {
    format!("198.{}.{}.{}", 18 + (caller >> 16), (caller >> 8) & 255, caller & 255)
}

impl Work {
    fn new(name: &str, on_redis: bool, policy: String, requests: impl Iterator<Item = Bytes>) -> Self {
        let name = format!("{}, {name}", if on_redis { "Redis" } else { "Memory" });
        Self { name, on_redis, limits: 1, is_watched: false, policy, requests: requests.collect() }
    }

    pub fn descriptors(name: &str, on_redis: bool, limits: usize, keys: usize) -> Self {
        let call = |key: usize| {
            let value = format!("caller-{key}");
            let entries = LIMITS.map(|name| [(name, value.as_str())]);
            request(&entries.iter().take(limits).map(|entries| &entries[..]).collect::<Vec<_>>())
        };
        Self { limits, ..Self::new(name, on_redis, descriptor_rules(true, 0), (0..keys).map(call)) }
    }

    pub fn one_limit(on_redis: bool) -> Self {
        Self::descriptors("one limit", on_redis, 1, KEYS)
    }

    pub fn with_reference_counting(self) -> Self {
        Self { name: format!("{}, the reference's counting", self.name), policy: descriptor_rules(false, 0), ..self }
    }

    pub fn watched(self) -> Self {
        Self { name: format!("{}, with the admin API on", self.name), is_watched: true, ..self }
    }

    /// The calls are spread over all the rules.
    pub fn descriptor_routes(routes: usize) -> Self {
        let calls = (0..KEYS).map(|key| request(&[&[("path", &format!("/r{}", key % routes))]]));
        Self::new(&format!("{routes} descriptor rules"), false, descriptor_rules(true, routes), calls)
    }

    /// Signed-in callers with the facts that envoy/envoy.yaml sends. Of `policy`'s routes, each gets its share.
    fn layered(name: &str, on_redis: bool, policy: &str, routes: usize) -> Self {
        let call = |key: usize| {
            let (address, user) = (address_of(key), format!("caller-{key}"));
            let path = format!("/api/r{}/items?page=2", key % routes);
            let facts = [("edgeward", "request"), ("remote_address", &address), ("method", "GET"), ("path", &path)];
            let more = [("host", "shop.example.com"), ("subject", &user), ("issuer", "lab"), ("bearer", "true")];
            request(&[&[facts, more].concat()])
        };
        Self::new(name, on_redis, format!("{policy}\n{}", tree(true, 0)), (0..KEYS).map(call))
    }

    fn ample_built_in() -> String {
        BUILT_IN.replace("300/min", &format!("{AMPLE}/min"))
    }

    pub fn built_in(on_redis: bool) -> Self {
        Self::layered("the built-in policy", on_redis, &Self::ample_built_in(), 10)
    }

    pub fn layered_routes(routes: usize) -> Self {
        let mut policy = String::from("domain: edge\nlimits:\n");
        for route in 0..routes {
            _ = writeln!(
                policy,
                "  - {{name: r{route}, when: {{paths: [/api/r{route}/**]}}, key: principal, rate: {AMPLE}/day}}"
            );
        }
        Self::layered(&format!("{routes} layered rules"), false, &policy, routes)
    }

    /// The built-in policy, and a block of 100,000 networks that lie between the callers' and beside them.
    pub fn blocks() -> Self {
        let mut policy = Self::ample_built_in() + "\nblock:\n  - networks:\n";
        for network in 0..100_000_u32 {
            let [_, high, middle, low] = (network * 2).to_be_bytes();
            _ = writeln!(policy, "    - {}.{}.{low}.0/24", 196 + high, if middle == 18 { 17 } else { middle });
        }
        Self::layered("the built-in policy and 100,000 blocked networks", false, &policy, 10)
    }

    pub fn logins(on_redis: bool) -> Self {
        Self { requests: Vec::new(), ..Self::layered("a login's check and outcome", on_redis, BUILT_IN, 1) }
    }
}
