//! What one domain's rules need of a proxy.

use std::collections::{BTreeSet, HashSet};

use super::Wiring;
use crate::clock::{Millis, SECOND};
use crate::policy::{Condition, Cost, Domain, FactSource, Layers, Origin, PathPattern};

/// Leaves time for Redis, yet a hung service does not hold requests for long.
const USUAL_TIMEOUT: Millis = 250;
const USUAL_HEARTBEAT: Millis = 10 * SECOND;

/// A path that ext_authz must see.
pub struct Defended<'a> {
    pub path: &'a PathPattern,
    /// The condition of its rule, for the hosts.
    pub when: &'a Condition,
    pub methods: &'a [String],
    /// False for a challenge, which the application never sees.
    pub has_outcome: bool,
}

pub struct Needs<'a> {
    pub(super) domain: &'a Domain,
    pub(super) layers: &'a Layers,
    pub(super) defended: Vec<Defended<'a>>,
    pub(super) location: bool,
    pub(super) cookies: bool,
    pub(super) releases: bool,
    pub(super) heartbeat: Option<Millis>,
    pub(super) timeout: Millis,
    used: HashSet<&'a str>,
}

impl<'a> Needs<'a> {
    pub fn of(domain: &'a Domain) -> Self {
        let layers = &domain.layers;
        let (logins, limits) = (layers.logins.all(), layers.limits.all());
        let mut defended = Vec::new();
        let of_logins = logins.iter().map(|login| (&login.rule.when, login.unlocked_by.as_ref(), &login.challenge));
        let of_signups = layers.signups.all().iter().map(|signup| (&signup.rule.when, None, &signup.challenge));
        for (when, unlock, challenge) in of_logins.chain(of_signups) {
            for Condition { paths, methods, .. } in [when].into_iter().chain(unlock.map(|unlock| &unlock.when)) {
                defended.extend(paths.iter().map(|path| Defended { path, when, methods, has_outcome: true }));
            }
            let challenge = challenge.iter().map(|challenge| &challenge.path);
            defended.extend(challenge.map(|path| Defended { path, when, methods: &[], has_outcome: false }));
        }
        let endings = logins.iter().flat_map(|login| {
            let unlocking = login.unlocked_by.iter().map(|unlock| &unlock.success);
            unlocking.chain([&login.outcome.failure, &login.outcome.success])
        });
        let keys = layers.keyed_rules().flat_map(|(_, key)| &key.facts);
        let compared = layers.conditions().flat_map(Condition::facts_read);
        let costs =
            limits.iter().filter_map(|limit| if let Cost::Fact(fact) = &limit.cost { Some(fact) } else { None });
        let used = keys.chain(costs).map(String::as_str).chain(compared).collect();
        let ttl = layers.concurrency.all().iter().map(|ceiling| ceiling.ttl).min();
        Self {
            domain,
            layers,
            defended,
            location: endings.clone().any(|ending| !ending.locations.is_empty()),
            cookies: endings.clone().any(|ending| !ending.cookies.is_empty()),
            releases: ttl.is_some() || limits.iter().any(|limit| limit.charge_after),
            heartbeat: ttl.map(|ttl| (ttl / 3).clamp(1, USUAL_HEARTBEAT)),
            timeout: limits.iter().map(|limit| limit.timeout_for_queue()).fold(USUAL_TIMEOUT, Millis::max),
            used,
        }
    }

    pub(super) fn uses(&self, fact: &str) -> bool {
        self.used.contains(fact)
    }

    /// Unlike `uses`, without logins and sign-ups: ext_authz is told their facts anyway.
    pub(super) fn is_limited_by(&self, fact: &str) -> bool {
        let of_rules = self.layers.keyed_rules().flat_map(|(rule, _)| std::iter::once(&rule.when).chain(&rule.unless));
        of_rules.chain(self.layers.block.all()).flat_map(Condition::facts_read).any(|read| read == fact)
            || self.layers.keyed_rules().any(|(_, key)| key.facts.iter().any(|own| own == fact))
    }

    pub(super) fn counts_by_label(&self) -> bool {
        self.layers.keyed_rules().any(|(_, key)| key.facts.iter().any(|fact| fact == "label"))
    }

    pub(super) fn source_of(&self, fact: &str) -> Option<&'a FactSource> {
        self.layers.facts.iter().find(|source| source.fact == fact)
    }

    pub(super) fn facts_from(&self, origin: Origin) -> impl Iterator<Item = &'a FactSource> {
        self.layers.facts.iter().filter(move |source| source.origin == origin)
    }

    /// Each spelling in the policy once.
    pub(super) fn defended_paths(&self) -> Vec<&'a PathPattern> {
        let mut seen = HashSet::new();
        self.defended.iter().map(|defended| defended.path).filter(|path| seen.insert(path.text())).collect()
    }

    /// Whether a token's claims could change an answer.
    pub(super) fn reads_tokens(&self) -> bool {
        self.layers.needs_tokens || self.uses("issuer") || self.facts_from(Origin::Claim).next().is_some()
    }

    /// Whether some rule is dead without a JWT filter. `principal` alone is not: it falls back to the address.
    pub(super) fn depends_on_tokens(&self) -> bool {
        let names = ["identity", "subject", "issuer"];
        let asks_for_caller = names.iter().any(|fact| self.uses(fact))
            || self.layers.conditions().any(|when| when.authenticated == Some(true));
        self.facts_from(Origin::Claim).next().is_some()
            || (asks_for_caller && names.iter().all(|fact| self.source_of(fact).is_none()))
    }

    /// Labels without which a rule or block never applies.
    pub(super) fn enforcing_labels(&self) -> BTreeSet<String> {
        labels_in(self.layers.rules().map(|rule| &rule.when).chain(self.layers.block.all()))
    }

    pub(super) fn lifting_labels(&self) -> BTreeSet<String> {
        labels_in(self.layers.rules().flat_map(|rule| &rule.unless).chain(self.layers.exempt.all()))
    }

    /// What a proxy that was configured for `earlier` does not do.
    pub fn beyond(&self, earlier: &Needs<'_>) -> Vec<String> {
        let mut more: Vec<_> = self.wants().difference(&earlier.wants()).cloned().collect();
        more.extend((self.timeout > earlier.timeout).then(|| "a longer timeout for a queue".into()));
        let is_quicker = self.heartbeat.is_some_and(|own| earlier.heartbeat.is_none_or(|earlier| own < earlier));
        more.extend(is_quicker.then(|| "heartbeats at a shorter interval".into()));
        more
    }

    fn wants(&self) -> BTreeSet<String> {
        let parts = [
            (self.location, "the `location` of a login's response"),
            (self.cookies, "the cookies that a login sets"),
            (self.releases, "the `release` descriptor"),
            (self.reads_tokens(), "the claims of tokens"),
            (!self.layers.block.all().is_empty(), "the status 403 for blocks"),
            (!self.layers.allow_origins.is_empty(), "the header `origin`"),
        ];
        let parts = parts.into_iter().filter(|(is_wanted, _)| *is_wanted).map(|(_, part)| part.to_owned());
        let paths = self.defended.iter().map(|defended| format!("ext_authz on {:?}", defended.path.text()));
        let labels = self.enforcing_labels().into_iter().map(|label| format!("a route with the label {label:?}"));
        let declared = self.layers.facts.iter().map(|it| format!("the fact {:?} from {:?}", it.fact, it.name));
        let built_in = ["host", "upgrade", "label"].into_iter().filter(|fact| self.uses(fact));
        parts.chain(paths).chain(labels).chain(declared).chain(built_in.map(|it| format!("the fact {it:?}"))).collect()
    }

    /// Refuses what Envoy would refuse to load.
    pub fn validate(&self) -> Result<(), String> {
        let mut headers = self.facts_from(Origin::Header).chain(self.facts_from(Origin::ResponseHeader));
        let is_name = |name: &str| http::HeaderName::try_from(name.strip_prefix(':').unwrap_or(name)).is_ok();
        if let Some(FactSource { fact, name, .. }) = headers.find(|source| !is_name(&source.name)) {
            return Err(format!("the fact {fact:?} comes from {name:?}, which is not a header's name: correct it"));
        }
        Ok(())
    }

    /// What the generated configuration leaves unenforced, and the fix.
    pub fn warnings(&self, wiring: &Wiring) -> Vec<String> {
        let unplaced =
            self.enforcing_labels().into_iter().filter(|name| wiring.labels.iter().all(|it| it.name != *name));
        let mut warnings: Vec<_> = unplaced
            .map(|name| format!("no route has the label {name:?}, so its rules never apply: add --label"))
            .collect();
        let others = [
            (
                self.depends_on_tokens() && wiring.tokens.is_none(),
                "every caller is anonymous unless the proxy already verifies tokens: add --jwks and --issuer",
            ),
            (
                self.uses("identity") && self.source_of("identity").is_none(),
                "nothing sends `identity`: declare its claim under `facts`, or use `subject`",
            ),
            (
                self.domain.tree.limits().next().is_some(),
                "nothing is generated for the rules under `descriptors`: add their actions to `rate_limits`",
            ),
        ];
        warnings.extend(others.iter().filter(|(applies, _)| *applies).map(|(_, warning)| (*warning).to_owned()));
        warnings
    }
}

fn labels_in<'a>(conditions: impl Iterator<Item = &'a Condition>) -> BTreeSet<String> {
    let labels = conditions.flat_map(|when| &when.facts).filter(|values| values.fact == "label");
    labels.flat_map(|values| &values.exact).map(|label| String::from_utf8_lossy(label).into_owned()).collect()
}
