//! Makes the calls to the engine that Envoy's filters would have made for a logged request.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use url::form_urlencoded;

use super::Trial;
use super::lacks::{is_replayable, response_facts_of};
use super::log::Record;
use super::observer::Observer;
use crate::clock::Clock;
use crate::credentials::{AccountSource, Submission};
use crate::engine::{
    Authorization, AuthzCall, Call, CallError, Charged, Deadline, Decision, Descriptor, Engine, RuleName, Ruling,
    Sighting, Watcher,
};
use crate::explain::{AnyRule, form_headers};
use crate::policy::{CallerName, Domain, Facts, Layers, LoginRule, Request};
use crate::store::{KeyMaker, Store, StoreSettings};
use crate::telemetry::Metrics;

pub struct Filters {
    engine: Arc<Engine>,
    domain: Arc<str>,
    pub observer: Arc<Observer>,
    /// The blocks are reported together, as a rule with the number after the last.
    pub block_number: u32,
    block_name: Arc<RuleName>,
    keys: KeyMaker,
    defends: bool,
}

pub enum Checked {
    /// With the ticket of a login or a sign-up, and whether the log can tell how that ended.
    Allowed(Option<(String, bool)>),
    Refused,
    Challenged,
    /// Only attempts that are still open are in the way.
    Busy,
}

/// With no time to spend, the engine never waits. `Run` does the waiting, on the log's clock.
fn at_once() -> Deadline {
    Deadline::after(Some(Duration::ZERO))
}

impl Filters {
    pub async fn start(Trial { mut policy, domain }: Trial, clock: Clock) -> anyhow::Result<Self> {
        policy.adapt_to_replay();
        // Room for every key, since an eviction would change the result.
        let (metrics, settings) = (Metrics::default(), StoreSettings { max_keys: usize::MAX, ..Default::default() });
        let store = Store::open(settings, clock.clone(), &metrics).await?;
        let (block_number, observer) = (policy.rule_count, Arc::<Observer>::default());
        let defends = policy.domains().flat_map(|domain| AnyRule::all(&domain.layers)).any(is_replayable);
        let engine = Engine::new(policy, store, None, clock, &metrics)?;
        engine.watch(observer.clone());
        let block_name = Arc::new(RuleName { domain: domain.to_string(), rule: "block".into() });
        Ok(Self { engine, domain, observer, block_number, block_name, keys: KeyMaker::new(None), defends })
    }

    pub fn with_domain<T: Default>(&self, read: impl FnOnce(&Domain) -> T) -> T {
        self.engine.with_policy(|policy| policy.domain(self.domain.as_bytes()).map(read).unwrap_or_default())
    }

    pub fn sweep(&self) {
        self.engine.store().sweep();
    }

    pub async fn limit(&self, record: &Record<'_>) -> Result<Decision, CallError> {
        let entries = record.facts.after(&[(b"edgeward", b"request")]);
        let descriptors = [Descriptor { entries, hits: 1, ..Descriptor::default() }];
        let call = Call { domain: self.domain.as_bytes(), descriptors: &descriptors, deadline: at_once() };
        let decision = self.engine.rate_limit(&call).await?;
        if decision.is_blocked {
            let ip = Request::new(&descriptors[0].entries).ip;
            let name = &|| CallerName::of_address(ip, 128);
            let key = self.keys.start().push("block").push(name().to_string()).finish();
            let charged = Some(Charged { key, cost: 1, name });
            let (number, rule) = (self.block_number, &self.block_name);
            self.observer.saw(&Sighting { number, rule, ruling: Ruling::Refused, charged });
        }
        Ok(decision)
    }

    /// `number` is the request's own.
    pub async fn check(&self, record: &Record<'_>, number: u64) -> Checked {
        if !self.defends {
            return Checked::Allowed(None);
        }
        let facts = record.facts.after(&[]);
        let request = Request::new(&facts);
        let Some(stand_in) = self.with_domain(|domain| StandIn::for_request(&domain.layers, &request, record, number))
        else {
            return Checked::Allowed(None);
        };
        let named = stand_in.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let headers = form_headers(&request, named);
        // An account in the query would contradict the made-up one.
        let target = request.raw("path").and_then(|path| path.split(|&byte| byte == b'?').next()).unwrap_or_default();
        let method = String::from_utf8_lossy(request.method.as_deref().unwrap_or_default());
        let call = AuthzCall {
            domain: Some(self.domain.as_bytes()),
            client: request.ip,
            host: request.raw("host").unwrap_or_default(),
            submission: Submission { method: &method, target, headers: &headers, body: stand_in.body.as_bytes() },
            deadline: at_once(),
        };
        match self.engine.authorize(&call).await {
            Authorization::Allow { attempt } => {
                Checked::Allowed(attempt.map(|ticket| (ticket, stand_in.shows_outcome)))
            }
            Authorization::Answer(_) => Checked::Allowed(None),
            Authorization::Refuse(reply) if reply.code == "challenge_required" => Checked::Challenged,
            Authorization::Refuse(reply) if reply.code == "busy" => Checked::Busy,
            Authorization::Refuse(_) => Checked::Refused,
        }
    }

    pub async fn release(&self, record: &Record<'_>, lease: &str) -> anyhow::Result<()> {
        let answer = record.answer();
        self.report(answer.facts.after(&[(b"edgeward", b"release"), (b"lease", lease.as_bytes())])).await
    }

    pub async fn settle(&self, record: &Record<'_>, (attempt, shows_outcome): (String, bool)) -> anyhow::Result<()> {
        let answer = record.answer();
        let status = answer.status.filter(|_| shows_outcome && !answer.was_refused).map(|status| status.to_string());
        // Where nobody knows what the application would have said, the attempt is given back.
        let told: (&[u8], &[u8]) = status.as_ref().map_or((b"result", b"neutral"), |it| (b"status", it.as_bytes()));
        self.report(answer.facts.after(&[(b"edgeward", b"outcome"), (b"attempt", attempt.as_bytes()), told])).await
    }

    async fn report(&self, entries: Facts<'_>) -> anyhow::Result<()> {
        for report in self.engine.take_reports(&[Descriptor { entries, ..Descriptor::default() }]) {
            report.await?;
        }
        Ok(())
    }
}

/// No log has the account of a login. Each attempt gets one of its own, which never locks, and so the rest of the
/// rule can run.
struct StandIn {
    headers: Vec<(String, String)>,
    body: String,
    shows_outcome: bool,
}

impl StandIn {
    /// Nothing for a request that no login or sign-up rule could be replayed on.
    fn for_request(layers: &Layers, request: &Request<'_>, record: &Record<'_>, number: u64) -> Option<Self> {
        let logins = || layers.logins.candidates(request).filter(|it| it.rule.when.matches_but_for_method(request));
        let signups = layers.signups.candidates(request).filter(|it| it.rule.when.matches_but_for_method(request));
        logins().map(AnyRule::Login).chain(signups.map(AnyRule::Signup)).find(|rule| is_replayable(*rule))?;

        let (account, mut headers, mut fields) = (number.to_string(), Vec::new(), Vec::new());
        for rule in logins().filter_map(|login| login.account.as_ref()) {
            match &rule.source {
                AccountSource::Field(name) => fields.push((name.as_str(), &account)),
                AccountSource::Header(name) => headers.push((name.clone(), account.clone())),
                AccountSource::Basic => {
                    headers.push(("authorization".into(), format!("Basic {}", STANDARD.encode(format!("{account}:")))));
                }
            }
        }
        headers.sort();
        headers.dedup();
        fields.sort();
        fields.dedup();
        let is_told = |login: &LoginRule| response_facts_of(login).all(|fact| record.answer().facts.has(fact));
        Some(Self {
            headers,
            body: form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish(),
            shows_outcome: logins().filter(|login| is_replayable(AnyRule::Login(login))).all(is_told),
        })
    }
}
