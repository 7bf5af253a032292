//! Values mean what people who write them expect.

use super::{layers, limit, load};
use crate::clock::{DAY, HOUR, MINUTE, SECOND};
use crate::limit::Period::{Every, Month};
use crate::limit::{Algorithm, MAX_COST, OnFailure, Quota};
use crate::policy::{Cost, Request};

fn quotas(rest: &str) -> Vec<Quota> {
    layers(&load(&limit(rest))).limits.all()[0].quotas.iter().map(|(quota, _)| *quota).collect()
}

#[test]
fn a_rate_may_be_spelled_in_many_ways() {
    let rows = [
        ("10 per minute", 10, Every(MINUTE)),
        ("10 / Min", 10, Every(MINUTE)),
        ("3/5m", 3, Every(5 * MINUTE)),
        ("3 per 1h30m", 3, Every(90 * MINUTE)),
        ("3/1.5 hours", 3, Every(90 * MINUTE)),
        ("1_000/day", 1_000, Every(DAY)),
        ("010/hour", 10, Every(HOUR)),
        ("0/s", 0, Every(SECOND)),
        ("4294967295/s", u32::MAX, Every(SECOND)),
        ("5/year", 5, Every(365 * DAY)),
        ("5/30d", 5, Every(30 * DAY)),
        ("5 per month", 5, Month),
    ];
    for (rate, limit, period) in rows {
        let expected = Quota { limit, period, algorithm: Algorithm::FixedWindow };
        assert_eq!(quotas(&format!("rate: {rate}")), [expected], "{rate}");
    }
}

#[test]
fn a_burst_belongs_to_the_shortest_rate() {
    let quotas = quotas("rate: [1000/day, 10/s]\nalgorithm: token_bucket\nburst: 50");
    assert_eq!(quotas.iter().map(Quota::capacity).collect::<Vec<_>>(), [1_000, 50]);
}

#[test]
fn a_rule_beats_what_it_merges_and_the_files_defaults() {
    let policy = load(
        "domain: edge\non_store_failure: deny\nlimits:
  - &base {name: a, key: ip, rate: 1/s}
  - {name: b, rate: 2/s, on_store_failure: allow, <<: *base}",
    );
    let read = layers(&policy).limits.all().iter().map(|limit| (limit.quotas[0].0.limit, limit.rule.on_store_failure));
    assert_eq!(read.collect::<Vec<_>>(), [(1, OnFailure::Deny), (2, OnFailure::Allow)]);
}

#[test]
fn a_cost_from_a_fact_neither_refunds_nor_overflows() {
    let rows = [("7", 7), (" 2.1", 3), ("0", 1), ("-5", 1), ("NaN", 1), ("inf", 1), ("", 1), ("1e999", MAX_COST)];
    for (value, expected) in rows {
        let facts = [(&b"tokens"[..], value.as_bytes())];
        assert_eq!(Cost::Fact("tokens".into()).before(&Request::new(&facts)), expected, "{value:?}");
    }
}
