//! Which rules a request meets.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{layers, limit, load};
use crate::policy::matching::{Condition, Indexed, Seen};
use crate::policy::syntax::parse_documents;
use crate::policy::{Facts, Request};

fn facts<'a>(pairs: &[(&'a str, &'a str)]) -> Facts<'a> {
    pairs.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect()
}

fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices[random.random_range(0..choices.len())]
}

fn path(random: &mut StdRng, segments: &[&str], ends: &[&str]) -> String {
    let stem: String = (0..random.random_range(1..4)).map(|_| format!("/{}", pick(random, segments))).collect();
    stem + pick(random, ends)
}

fn condition(random: &mut StdRng, seen: Seen) -> Condition {
    let mut pattern = || match random.random_range(0..20) {
        0 => "/".to_owned(),
        1 => "/**".to_owned(),
        _ => path(random, &["a", "a", "B", "a.b", "*", "a*", "%61", "é"], &["", "", "/", "/**"]),
    };
    let paths = format!("paths: ['{}', '{}']", pattern(), pattern());
    let hosts = pick(random, &["hosts: [x.test]", "hosts: ['Y.test:80', x.test]", "hosts: [x.test, '*.y.test']"]);
    let mut parts = vec![paths.as_str(), hosts, "methods: [GET]"];
    if seen == Seen::ByRateLimit {
        parts.push(pick(random, &["labels: [one]", "labels: [one, two]"]));
        parts.push(pick(random, &["facts: {plan: [free]}", "facts: {plan: [pro, 'f*']}", "facts: {upgrade: [true]}"]));
    }
    parts.retain(|_| random.random_bool(0.4));
    Condition::read(&parse_documents(&format!("{{{}}}", parts.join(", ")), |_| false).unwrap().0[0], "`when`", seen)
        .unwrap()
}

/// Calls `check` with lists of conditions and requests that often meet them.
fn for_random_requests(mut check: impl FnMut(&Indexed<Condition>, &Request<'_>, &str)) {
    for seed in 0..40 {
        let random = &mut StdRng::seed_from_u64(seed);
        let seen = if seed % 2 == 0 { Seen::ByRateLimit } else { Seen::ByAuthz };
        let index = Indexed::new((0..=seed).map(|_| condition(random, seen)).collect(), |condition| condition);
        for _ in 0..100 {
            let segments = ["a", "a", "A", "b", "a.b", "ab", "", ".", "..", "a%2fb", "a;x", "%C3%89"];
            let path = path(random, &segments, &["", "", "/", ".json", "?q=/a"]);
            let mut pairs = vec![
                ("path", path.as_str()),
                ("method", pick(random, &["GET", "post"])),
                ("host", pick(random, &["x.test", "X.test.:443", "y.test", "z.y.test"])),
                ("label", pick(random, &["one", "two", "three, one"])),
                ("plan", pick(random, &["free", "pro", "full"])),
                ("upgrade", "websocket"),
            ];
            pairs.retain(|_| random.random_bool(0.9));
            check(&index, &Request::new(&facts(&pairs)), &format!("seed {seed}, {pairs:?}"));
        }
    }
}

#[test]
fn the_index_finds_what_a_plain_scan_finds() {
    let mut passed_over = 0;
    for_random_requests(|index, request, context| {
        let matching = |condition: &Condition| condition.matches(request).then_some(std::ptr::from_ref(condition));
        let scanned: Vec<_> = index.all().iter().filter_map(matching).collect();
        assert_eq!(index.candidates(request).filter_map(matching).collect::<Vec<_>>(), scanned, "{context}");
        passed_over += index.all().len() - index.candidates(request).count();
    });
    assert!(passed_over > 0, "the index was never used");
}

#[test]
fn a_condition_that_covers_another_matches_all_that_it_does() {
    for_random_requests(|index, request, context| {
        let (met, missed): (Vec<_>, Vec<_>) = index.all().iter().take(6).partition(|when| when.matches(request));
        assert!(!missed.iter().any(|wide| met.iter().any(|narrow| wide.covers(narrow))), "{context}");
    });
}

#[test]
fn a_path_in_doubt_lifts_no_rule_by_path_or_label_but_leaves_a_plan_alone() {
    let rows = [("paths: [/files/**]", true), ("labels: [files]", true), ("facts: {plan: [pro]}", false)];
    for (unless, applies_in_doubt) in rows {
        let policy = load(&limit(&format!("rate: 1/s\nunless: {{{unless}}}")));
        let applies = |path| {
            let facts = facts(&[("path", path), ("label", "files"), ("plan", "pro")]);
            layers(&policy).limits.all()[0].rule.applies_to(&Request::new(&facts))
        };
        assert_eq!((applies("/files/a"), applies("/files/a%2Fb")), (false, applies_in_doubt), "{unless}");
    }
}
