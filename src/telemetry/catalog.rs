//! Every metric of the service.

pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
    /// How many of the first labels take values that the code does not fix, and so count towards the cap.
    pub open_labels: usize,
}

const fn plain(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Metric {
    Metric { name, help, labels, open_labels: 0 }
}

/// The labels begin with `domain` and `rule`.
const fn by_rule(name: &'static str, labels: &'static [&'static str], help: &'static str) -> Metric {
    Metric { name, help, labels, open_labels: 2 }
}

pub const CALLS: Metric = plain("edgeward_calls_total", &["api", "result"], "Calls answered, by API and result.");
pub const CALL_DURATION: Metric =
    plain("edgeward_call_duration_seconds", &["api"], "Time to answer a call, waiting included.");
pub const DECISIONS: Metric = Metric {
    name: "edgeward_decisions_total",
    help: "What each rule made of the requests it met, by the label of their route.",
    labels: &["domain", "rule", "label", "result"],
    open_labels: 3,
};
pub const OUTCOMES: Metric =
    by_rule("edgeward_outcomes_total", &["domain", "rule", "result"], "How logins and sign-ups ended.");
pub const LOCKOUTS: Metric =
    by_rule("edgeward_lockouts_total", &["domain", "rule", "kind"], "Failures that locked an account or an address.");
pub const CHALLENGES: Metric = by_rule(
    "edgeward_challenges_total",
    &["domain", "rule", "result"],
    "Proofs of work: issued, accepted, invalid or replayed.",
);
pub const UNREADABLE: Metric = by_rule(
    "edgeward_unreadable_total",
    &["domain", "rule", "cause"],
    "Logins that the application could read differently.",
);
pub const OPEN_LEASES: Metric =
    by_rule("edgeward_open_leases", &["domain", "rule"], "Streams open under a concurrency rule's fullest key.");
pub const LEASE_CEILING: Metric = by_rule("edgeward_lease_ceiling", &["domain", "rule"], "A concurrency rule's max.");
pub const ADMIN_ACTIONS: Metric =
    plain("edgeward_admin_actions_total", &["action", "result"], "Unlocks and resets through the admin API.");
pub const GAPS: Metric =
    plain("edgeward_gaps_total", &["kind"], "Signs that a control is missing or wired wrongly. Alert on any rise.");
pub const RELOADS: Metric = plain("edgeward_policy_reloads_total", &["result"], "Changes of the policy, by result.");
pub const POLICY_STALE: Metric =
    plain("edgeward_policy_stale", &[], "1 while the latest policy is faulty and an earlier one is in force.");
pub const L1_HITS: Metric = plain("edgeward_l1_hits_total", &[], "Calls refused without asking Redis.");
pub const DEGRADED: Metric =
    plain("edgeward_store_degraded", &[], "1 while Redis, or a shard of it, is not answering.");
pub const FALLBACKS: Metric = plain(
    "edgeward_store_fallbacks_total",
    &[],
    "Calls that followed on_store_failure for want of an answer from Redis.",
);
pub const REPLICAS: Metric = plain("edgeward_replicas", &[], "Replicas last seen on the same Redis.");
pub const REDIS_ERRORS: Metric = plain("edgeward_redis_errors_total", &[], "Failed commands and tries to connect.");
pub const REDIS_DURATION: Metric = plain("edgeward_redis_duration_seconds", &[], "Round trip of one batch to Redis.");
pub const STATE_SAVES: Metric =
    plain("edgeward_state_saves_total", &["result"], "Writes of the state file, by result.");
pub const MEMORY_KEYS: Metric = plain("edgeward_memory_keys", &[], "Keys held in this replica's memory.");
pub const MEMORY_EVICTIONS: Metric =
    plain("edgeward_memory_evictions_total", &[], "Live keys dropped to stay within --max-keys.");
pub const MEMORY_OVERFLOWS: Metric = plain(
    "edgeward_memory_overflows_total",
    &[],
    "New keys that found no room, every key in reach being a lock or a refusal.",
);

pub const ALL: &[&Metric] = &[
    &CALLS,
    &CALL_DURATION,
    &DECISIONS,
    &OUTCOMES,
    &LOCKOUTS,
    &CHALLENGES,
    &UNREADABLE,
    &OPEN_LEASES,
    &LEASE_CEILING,
    &ADMIN_ACTIONS,
    &GAPS,
    &RELOADS,
    &POLICY_STALE,
    &L1_HITS,
    &DEGRADED,
    &FALLBACKS,
    &REPLICAS,
    &REDIS_ERRORS,
    &REDIS_DURATION,
    &STATE_SAVES,
    &MEMORY_KEYS,
    &MEMORY_EVICTIONS,
    &MEMORY_OVERFLOWS,
];
