//! Logins and sign-ups: no guess goes uncounted or buys a reset, and no real user is shut out.

mod accounts;
mod challenges;
mod gaps;
mod outcomes;
mod presets;
mod privacy;
mod refusals;
mod signups;
mod sources;
mod spellings;
mod unreadable;

use crate::support::*;

const BOB: &str = "bob@x.test";
const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=b";
/// More than any rule here allows.
const UNLIMITED: usize = 12;

/// One rule, as an item of `logins`: three failures lock for a minute. A setting replaces the default of its name.
fn login_rule(settings: &[&str]) -> String {
    let defaults = [
        "name: login",
        "when: {paths: [/auth/login]}",
        "account: {field: email}",
        "failure: {status: [401]}",
        "lockout: {after: 3, lock_for: 1m}",
    ];
    let is_kept = |default: &&str| !settings.iter().any(|own| own.split(':').next() == default.split(':').next());
    let lines: Vec<_> = defaults.into_iter().filter(is_kept).chain(settings.iter().copied()).collect();
    format!("  - {}\n", lines.join("\n    "))
}

fn login_policy(settings: &[&str]) -> String {
    format!("domain: edge\nlogins:\n{}", login_rule(settings))
}

fn multipart(fields: &[(&str, &str)]) -> String {
    let part = |(name, value): &(&str, &str)| {
        format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    fields.iter().map(part).collect::<String>() + "--b--\r\n"
}

async fn fail(service: &Service, times: usize, check: &Check) {
    for _ in 0..times {
        service.attempt(check, 401).await;
    }
}

/// Repeats an attempt with that answer until it is refused, and counts those that passed.
async fn passes_with(service: &Service, check: &Check, status: u16) -> usize {
    for passed in 0..UNLIMITED {
        let reply = service.check(check).await;
        if !reply.passed() {
            assert_ne!(reply.code(), "unreadable_request", "{}", reply.text());
            return passed;
        }
        if let Some(attempt) = reply.metadata.get("attempt") {
            service.report(attempt, status).await;
        }
    }
    UNLIMITED
}

/// Uses them up.
async fn guesses_left(service: &Service, check: &Check) -> usize {
    passes_with(service, check, 401).await
}

/// The same through Envoy. The request must be one that a rule counts.
async fn guesses_left_at(site: &Site, request: &Request) -> usize {
    let before = site.application.reached();
    for _ in 0..UNLIMITED {
        if !site.attempt(request).await.code().is_empty() {
            break;
        }
    }
    site.application.reached() - before
}

async fn gap(service: &Service, kind: &str) -> u64 {
    service.metric("edgeward_gaps_total", &[("kind", kind)]).await
}
