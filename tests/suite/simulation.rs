//! An hour of logins by 1,000 users during each of four attacks, on the real engine and an injected clock.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use edgeward::clock::ManualClock;
use edgeward::credentials::Submission;
use edgeward::engine::{Authorization, AuthzCall, Call, Deadline, Descriptor, Engine};
use edgeward::reload::PolicySource;
use edgeward::store::{Store, StoreSettings};
use edgeward::telemetry::Metrics;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::service::START;
use crate::support::{BUILT_IN, DAY, HOUR, Millis, PATIENCE, SECOND};

const USERS: u32 = 1_000;
/// The last users share one address.
const IN_THE_OFFICE: u32 = 200;
/// A spray's list of names, of which the first are the users'.
const NAMES: u32 = 20_000;
const MISTYPE_CHANCE: f64 = 0.1;
/// The difficulty changes no decision, and the lowest keeps the run short.
const HARDENING: &str = "
    per_ip: {after: 20, within: 10m}
    challenge: {path: /auth/challenge, after: 3, surge: 100/min, difficulty: 2}
    unlocked_by:";

struct Attack {
    name: &'static str,
    /// Evenly spread over the hour, and over the addresses.
    guesses: u32,
    addresses: u32,
    /// The account that each guess is for.
    target: fn(u32) -> u32,
}

const ONE_ACCOUNT: Attack =
    Attack { name: "One account, 500 addresses", guesses: 1_800, addresses: 500, target: |_| 0 };
static ATTACKS: [Attack; 4] = [
    ONE_ACCOUNT,
    Attack { name: "Spray, one address", guesses: 3_600, addresses: 1, target: |n| n * 7 % NAMES },
    Attack { name: "Spray, 1,000 addresses", guesses: 9_000, addresses: 1_000, target: |n| n * 7 % NAMES },
    Attack { name: "Locking 50 users out", guesses: 3_000, addresses: 50, target: |n| n % 50 },
];

#[derive(Clone, Copy, PartialEq)]
enum Who {
    /// A user at an address from which they have logged in before.
    Known,
    Travelling,
    Attacker,
}

struct Login {
    at: Millis,
    who: Who,
    account: u32,
    address: IpAddr,
    is_right: bool,
}

fn address(network: u8, host: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, network, 0, 0).to_bits() + host).into()
}

fn usual_address(user: u32) -> IpAddr {
    address(1, user.min(USERS - IN_THE_OFFICE))
}

/// Each user logs in once, after any typos. Every tenth is at a new address.
fn hour_of(attack: &Attack) -> Vec<Login> {
    let mut rng = StdRng::seed_from_u64(1);
    let mut logins = Vec::new();
    for account in 0..USERS {
        let (who, address) = if account % 10 == 9 {
            (Who::Travelling, address(2, account))
        } else {
            (Who::Known, usual_address(account))
        };
        let mut at = rng.random_range(0..HOUR);
        while rng.random_bool(MISTYPE_CHANCE) {
            logins.push(Login { at, who, account, address, is_right: false });
            at += rng.random_range(3 * SECOND..15 * SECOND);
        }
        logins.push(Login { at, who, account, address, is_right: true });
    }
    logins.extend((0..attack.guesses).map(|n| Login {
        at: HOUR * Millis::from(n) / Millis::from(attack.guesses),
        who: Who::Attacker,
        account: (attack.target)(n),
        address: address(3, n % attack.addresses),
        is_right: false,
    }));
    logins.sort_by_key(|login| login.at);
    logins
}

/// Makes the calls that Envoy would, in its order.
struct Edge(Arc<Engine>);

impl Edge {
    async fn start(policy: &str, clock: &ManualClock) -> Self {
        let (source, metrics) = (PolicySource::Text(policy.into()), Metrics::default());
        let policy = source.load(&source.read().unwrap()).unwrap();
        let store = Store::open(StoreSettings::default(), clock.clock(), &metrics).await.unwrap();
        Self(Engine::new(policy, store, None, clock.clock(), &metrics).unwrap())
    }

    /// Whether the login reaches the application. Users solve a challenge; the attacker does not.
    async fn admits(&self, login: &Login) -> bool {
        let mut proof = None;
        loop {
            let ip = login.address.to_string();
            let request =
                [("edgeward", "request"), ("remote_address", &ip), ("method", "POST"), ("path", "/auth/login")];
            if !self.rate_limit(&request).await {
                return false;
            }
            let body = json!({"email": format!("user{}@example.com", login.account), "altcha": proof.as_deref().unwrap_or("")});
            match self.check("POST", "/auth/login", login.address, &body.to_string()).await {
                Authorization::Allow { attempt } => {
                    let (attempt, status) = (attempt.unwrap(), if login.is_right { "200" } else { "401" });
                    self.rate_limit(&[("edgeward", "outcome"), ("attempt", &attempt), ("status", status)]).await;
                    return true;
                }
                Authorization::Refuse(reply)
                    if reply.status == 403 && login.who != Who::Attacker && proof.is_none() =>
                {
                    proof = Some(self.solve_challenge(login.address).await);
                }
                _ => return false,
            }
        }
    }

    async fn solve_challenge(&self, address: IpAddr) -> String {
        let Authorization::Answer(reply) = self.check("GET", "/auth/challenge", address, "").await else {
            panic!("no challenge is served");
        };
        let challenge = serde_json::from_str(&reply.body).unwrap();
        let solution = altcha::solve_challenge(altcha::SolveChallengeOptions::new(&challenge)).unwrap();
        STANDARD.encode(json!({"challenge": challenge, "solution": solution}).to_string())
    }

    async fn rate_limit(&self, facts: &[(&str, &str)]) -> bool {
        let entries = facts.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes())).collect();
        let descriptors = &[Descriptor { entries, hits: 1, is_refund: false, limit: None }];
        let call = Call { domain: b"edge", descriptors, deadline: Deadline::after(Some(PATIENCE)) };
        !self.0.rate_limit(&call).await.unwrap().is_refused
    }

    async fn check(&self, method: &str, path: &str, client: IpAddr, body: &str) -> Authorization {
        let headers = &[(&b"content-type"[..], &b"application/json"[..])];
        let submission = Submission { method, target: path.as_bytes(), headers, body: body.as_bytes() };
        let deadline = Deadline::after(Some(PATIENCE));
        self.0
            .authorize(&AuthzCall { domain: None, client: Some(client), host: b"app.test", submission, deadline })
            .await
    }
}

#[derive(Default)]
struct Tally {
    guesses_admitted: u32,
    /// Right passwords alone.
    known_refused: u32,
    travelling_refused: u32,
}

async fn simulate(policy: String, attack: &Attack) -> Tally {
    let clock = ManualClock::at(START);
    let edge = Edge::start(&policy, &clock).await;
    for account in 0..USERS {
        clock.advance(10 * SECOND);
        let earlier = Login { at: 0, who: Who::Known, account, address: usual_address(account), is_right: true };
        assert!(edge.admits(&earlier).await);
    }
    let mut tally = Tally::default();
    for login in hour_of(attack) {
        clock.set(START + DAY + login.at);
        match (login.who, edge.admits(&login).await) {
            (Who::Attacker, true) => tally.guesses_admitted += 1,
            (Who::Known, false) if login.is_right => tally.known_refused += 1,
            (Who::Travelling, false) if login.is_right => tally.travelling_refused += 1,
            _ => {}
        }
    }
    tally
}

/// Five at once, then one after each lock: 1 s, doubling up to 300 s.
fn guesses_the_backoff_allows() -> u32 {
    let locks = std::iter::successors(Some(SECOND), |lock| Some((lock * 2).min(300 * SECOND)));
    let ends = locks.scan(0, |elapsed, lock| {
        *elapsed += lock;
        Some(*elapsed)
    });
    5 + ends.take_while(|end| *end < HOUR).count() as u32
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn attacks_get_no_more_than_the_backoff_allows_and_shut_out_no_known_user() {
    println!("| Attack | Policy | Guesses without | Guesses with | Refused, of 900 known | Refused, of 100 new |");
    println!("|---|---|--:|--:|--:|--:|");
    let hardened = BUILT_IN.replace("\n    unlocked_by:", HARDENING);
    assert_ne!(hardened, BUILT_IN);
    for attack in &ATTACKS {
        let runs = [BUILT_IN, &hardened].map(|policy| tokio::spawn(simulate(policy.into(), attack)));
        for (policy, run) in ["built-in", "hardened"].into_iter().zip(runs) {
            let Tally { guesses_admitted, known_refused, travelling_refused } = run.await.unwrap();
            let Attack { name, guesses, .. } = *attack;
            println!("| {name} | {policy} | {guesses} | {guesses_admitted} | {known_refused} | {travelling_refused} |");
            assert_eq!(known_refused, 0, "{name}, {policy}");
            if name == ONE_ACCOUNT.name {
                assert!((1..=guesses_the_backoff_allows()).contains(&guesses_admitted), "{policy}");
            }
        }
    }
}
