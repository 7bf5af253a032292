//! The admin API's replies as text for a terminal.

use crate::admin::views::{Counts, PolicyView, Seen, Status, Talker, Top};
use crate::clock::{HOUR, MINUTE, Millis, SECOND};
use crate::engine::{Count, Counting, RuleName};
use crate::reload::LoadRecord;

/// Escapes whatever a terminal would obey or hide.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if "\\'\"".contains(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

fn roughly(length: Millis) -> String {
    match length {
        _ if length < 2 * MINUTE => format!("{} s", length / SECOND),
        _ if length < 2 * HOUR => format!("{} min", length / MINUTE),
        _ => format!("{} h", length / HOUR),
    }
}

fn name(RuleName { domain, rule }: &RuleName) -> String {
    format!("{domain}/{rule}")
}

fn whose<T>(seen: &Seen<T>) -> String {
    match seen.replicas {
        0 | 1 => seen.replica.clone(),
        replicas => format!("{}, one of {replicas} replicas", seen.replica),
    }
}

fn record_rows(record: &LoadRecord, now: Millis) -> Vec<Vec<String>> {
    let ago = |at: Millis| roughly(now.saturating_sub(at));
    let loaded = match record.fingerprint.as_ref().zip(record.loaded_at) {
        Some((fingerprint, at)) => format!("{} ({fingerprint}), loaded {} ago", record.source, ago(at)),
        None => format!("none yet from {}", record.source),
    };
    let error = record.last_error.iter().map(|error| match record.stale {
        true => row(["FAULTY", &format!("a newer policy was refused {} ago: {}", ago(error.at), error.message)]),
        false => row(["last error", &format!("{} ago, mended since: {}", ago(error.at), error.message)]),
    });
    std::iter::once(row(["policy", &loaded])).chain(error).collect()
}

pub fn status(seen: &Seen<Status>) -> String {
    let Status { version, started_at, store, policy, gaps } = &seen.view;
    let ago = |at: Millis| roughly(seen.now.saturating_sub(at));
    let health = match (store.redis, store.degraded) {
        (false, _) => "memory",
        (true, false) => "Redis",
        (true, true) => "Redis is NOT ANSWERING, so rules follow on_store_failure",
    };
    let mut rows = vec![
        row(["replica", &whose(seen)]),
        row(["version", &format!("{version}, up for {}", ago(*started_at))]),
        row(["store", &format!("{health}; {} keys in memory", store.keys_in_memory)]),
    ];
    rows.extend(record_rows(policy, seen.now));
    rows.extend(gaps.is_empty().then(|| row(["gaps", "none"])));
    rows.extend(gaps.iter().map(|gap| {
        let (subject, when) = ([gap.kind.as_str(), &gap.subject].join(" "), ago(gap.last_seen));
        row(["GAP", &format!("{} ({}x, last {when} ago): {}", subject.trim_end(), gap.count, gap.message)])
    }));
    table(rows)
}

pub fn policy(seen: &Seen<PolicyView>) -> String {
    let mut head = vec![row(["replica", &whose(seen)])];
    head.extend(record_rows(&seen.view.record, seen.now));
    head.extend(seen.view.remarks.iter().map(|remark| row(["remark", remark])));
    let rules = seen.view.rules.iter().map(|rule| {
        row([&name(&rule.name), &rule.kind, &(rule.enforces.clone() + if rule.shadow { ", in shadow" } else { "" })])
    });
    table(head) + "\n" + &table(std::iter::once(row(["RULE", "KIND", "ENFORCES"])).chain(rules))
}

pub fn top(seen: &Seen<Top>) -> String {
    let list = |head: &[&str], talkers: &[Talker]| {
        let line = |talker: &Talker| {
            let figures = talker.requests.into_iter().chain([talker.refused]).map(|figure| figure.to_string());
            figures.chain([name(&talker.rule), talker.caller.to_string()]).collect()
        };
        let head = head.iter().map(ToString::to_string).collect();
        if talkers.is_empty() { "none\n".into() } else { table(std::iter::once(head).chain(talkers.iter().map(line))) }
    };
    format!(
        "The last {} on {}. A figure may be too low, never too high.\n\nHeaviest\n{}\nMost refused\n{}",
        roughly(seen.now.saturating_sub(seen.view.from)),
        printable(&whose(seen)),
        list(&["REQUESTS", "REFUSED", "RULE", "CALLER"], &seen.view.heaviest),
        list(&["REFUSED", "RULE", "CALLER"], &seen.view.most_refused),
    )
}

fn count_row(count: &Count) -> Vec<String> {
    let Count { used, limit, .. } = count;
    let per = count.period.as_ref().map(|period| format!(" per {period}")).unwrap_or_default();
    let (amount, refusing) = match count.counting {
        Counting::Failures => (format!("failures: {used}, locks from {limit}"), "LOCKED"),
        Counting::Requests => (format!("{used} of {limit}{per}"), "REFUSED"),
        Counting::OpenStreams => (format!("{used} of {limit} open"), "REFUSED"),
        Counting::Signups => (format!("{used} of {limit} sign-ups{per}"), "REFUSED"),
        Counting::SignupsWithoutProof => (format!("{used} of {limit} sign-ups without a proof{per}"), "CHALLENGED"),
    };
    let wait = count.retry_after_seconds.map(|seconds| format!(" for {}", roughly(seconds * SECOND)));
    let shadow = if count.shadow { " (in shadow)" } else { "" };
    let state = if count.refusing { format!("{refusing}{}{shadow}", wait.unwrap_or_default()) } else { "ok".into() };
    vec![name(&count.rule), count.caller.to_string(), amount, state, count.key.clone()]
}

fn count_table(seen: &Seen<Counts>, state: &str) -> String {
    let counts = &seen.view.counts;
    let head = row(["RULE", "CALLER", "COUNT", state, "KEY"]);
    let mut text = table(std::iter::once(head).chain(counts.iter().map(count_row)));
    if seen.replicas > 1 && counts.iter().any(|count| !count.shared) {
        text += &format!("These include counts in the memory of {}.\n", printable(&whose(seen)));
    }
    let lacks_issuer =
        |count: &Count| !count.caller.has("issuer") && ["subject", "identity"].iter().any(|it| count.caller.has(it));
    if counts.iter().any(|count| count.used == 0 && lacks_issuer(count)) {
        text += "A caller whose token names an issuer is counted with it: add issuer=...\n";
    }
    text
}

pub fn counts(seen: &Seen<Counts>) -> String {
    count_table(seen, "STATE")
}

pub fn cleared(seen: &Seen<Counts>) -> String {
    let counts = &seen.view.counts;
    let is_seen_whole = seen.replicas <= 1 || counts.iter().all(|count| count.shared);
    count_table(seen, "WAS")
        + match (is_seen_whole && counts.iter().all(|count| count.used == 0), seen.replicas) {
            (true, _) => "There was nothing to clear. `edgeward top` shows who is being refused, and by which rule.\n",
            (false, 0 | 1) => "Cleared.\n",
            (false, _) => "Cleared on every replica.\n",
        }
}
