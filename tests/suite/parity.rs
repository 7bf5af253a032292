//! The Rust algorithms and their Lua twins give the same outcome, field for field.

use edgeward::clock::ManualClock;
use edgeward::limit::{
    Algorithm, AttemptOp, Caller, Forget, LeaseOp, Lockout, MAX_COST, Op, Outcome, Period, Quota, RateOp, Settlement,
    Tag, TallyAction, TallyOp, Verdict, tag_from,
};
use edgeward::store::{Group, Key, MemoryStore, Placement, RedisSettings, RedisStore, Step};
use edgeward::telemetry::Metrics;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;

use crate::support::redis::Redis;
use crate::support::{DAY, HOUR, MINUTE, Millis, PATIENCE, SECOND};

/// 2027-01-01T00:00:00Z.
const START: Millis = 1_798_761_600_000;
const ROUNDS: usize = 120;
/// `PARITY_SEEDS=5000` searches further.
const SEEDS: u64 = 60;

/// What the policy says of one key. A reload changes all but its kind and period.
#[derive(Clone, Copy)]
enum Rule {
    Rate(Quota),
    Ceiling { max: u32, ttl: Millis },
    Login(Lockout),
    Tally { limit: u32 },
}

/// A few keys, and random transactions on them.
struct Scenario {
    random: StdRng,
    seed: u64,
    /// The length around which this scenario's periods and pauses lie, so that they meet.
    scale: Millis,
    now: Millis,
    rules: Vec<Rule>,
    callers: Vec<Caller>,
    /// Admissions asked for so far, by key, for reports to refer to.
    history: Vec<Vec<(Op, Millis)>>,
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        // The last is just before 2100, which has no leap day.
        let now = [START, START + 58 * DAY, 4_102_000_000_000][random.random_range(0..3)];
        let mut new = Self { random, seed, scale: 1, now, rules: vec![], callers: vec![], history: vec![] };
        new.scale = new.pick(&[7, SECOND, MINUTE, HOUR, 30 * DAY, 366 * DAY]);
        let spellings = [0, new.tag(), new.tag()];
        for _ in 0..new.pick(&[1, 3, 40]) {
            let source = if new.chance(0.1) { 0 } else { new.tag() };
            let spelling = spellings[new.pick(&[0, 1, 1, 1, 1, 2])];
            new.callers.push(Caller { source, spelling });
        }
        for _ in 0..new.pick(&[1, 2, 6]) {
            let rule = match new.pick(&[0, 0, 0, 0, 1, 2, 3, 3, 3]) {
                0 => {
                    let period = if new.scale >= DAY && new.chance(0.4) { Period::Month } else { new.period() };
                    Rule::Rate(new.quota(period))
                }
                1 => new.ceiling(),
                2 => Rule::Tally { limit: new.amount() },
                _ => Rule::Login(new.lockout()),
            };
            new.rules.push(rule);
            new.history.push(Vec::new());
        }
        new
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())]
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.random.random_bool(probability)
    }

    fn tag(&mut self) -> Tag {
        tag_from(self.random.random())
    }

    fn length(&mut self) -> Millis {
        let odd = self.random.random_range(1..=self.scale);
        self.pick(&[self.scale, self.scale, odd, self.scale.div_ceil(16)])
    }

    fn period(&mut self) -> Period {
        Period::Every(self.length())
    }

    fn amount(&mut self) -> u32 {
        let (small, any) = (self.random.random_range(1..12), self.random.random_range(1..=u32::MAX));
        self.pick(&[1, small, small, small, 1_000, any, u32::MAX])
    }

    fn quota(&mut self, period: Period) -> Quota {
        let limit = if self.chance(0.04) { 0 } else { self.amount() };
        let sliding = Algorithm::SlidingWindow { segments: self.pick(&[1, 2, 4, 7, 60]) };
        let bucket = Algorithm::TokenBucket { burst: self.amount() };
        let algorithm = match period {
            Period::Month => Algorithm::FixedWindow,
            Period::Every(_) => self.pick(&[Algorithm::FixedWindow, sliding, bucket]),
        };
        Quota { limit, period, algorithm }
    }

    fn ceiling(&mut self) -> Rule {
        Rule::Ceiling { max: self.pick(&[0, 1, 2, 3, 5, 1_000_000]), ttl: self.length() }
    }

    fn lockout(&mut self) -> Lockout {
        let (max_lock, memory, known_for) = (self.length(), self.length(), self.length());
        Lockout {
            after: self.pick(&[1, 2, 3, 5]),
            lock_for: max_lock.div_ceil(self.pick(&[1, 8, 300, 1 << 40])),
            max_lock,
            forget: self.pick(&[Forget::AfterLast(memory), Forget::Each(memory)]),
            known_for: self.pick(&[0, known_for, 366 * DAY]),
            unreported_fails: self.chance(0.9),
        }
    }

    /// Moves the clock, now and then backwards, and perhaps reloads a rule.
    fn pass_time(&mut self) {
        let (length, blink) = (self.length(), self.random.random_range(0..=self.scale.div_ceil(50)));
        self.now = match self.random.random_range(0..40) {
            0 => self.now - blink.min(SECOND),
            1 => self.now + length,
            2 => (self.now + 1).next_multiple_of(length) - self.pick(&[0, 1]),
            3 if self.scale >= DAY => {
                Period::Month.start_of(Period::Month.window_at(self.now) + 1) - self.pick(&[0, 1])
            }
            4..12 => self.now + 1,
            12..20 => self.now,
            _ => self.now + blink,
        };
        if self.chance(0.08) {
            let index = self.random.random_range(0..self.rules.len());
            self.rules[index] = match self.rules[index] {
                Rule::Rate(quota) => Rule::Rate(self.quota(quota.period)),
                Rule::Ceiling { .. } => self.ceiling(),
                Rule::Tally { .. } => Rule::Tally { limit: self.amount() },
                Rule::Login(_) => Rule::Login(self.lockout()),
            };
        }
    }

    fn earlier(&mut self, key: usize) -> Option<(Op, Millis)> {
        let back = self.pick(&[0, 0, 0, 1, 2, 5, 12]);
        self.history[key].iter().rev().nth(back).copied()
    }

    fn op(&mut self, key: usize) -> Op {
        let (earlier, fresh) = (self.earlier(key), self.tag());
        match self.rules[key] {
            Rule::Rate(quota) => {
                let part = self.random.random_range(0..=quota.capacity() / 2 + 1);
                let cost = self.pick(&[1, 1, 1, part, part, part, quota.capacity(), 0, MAX_COST]);
                let (take, refund) = (RateOp::Take(cost), RateOp::Refund { cost, at: earlier.map(|(_, at)| at) });
                let others = [RateOp::NeedBalance, RateOp::Charge(cost), refund, RateOp::Refund { cost, at: None }];
                Op::Rate(quota, if self.chance(0.6) { take } else { self.pick(&others) })
            }
            Rule::Ceiling { max, ttl } => {
                let id = if let Some((Op::Lease(LeaseOp::Acquire { id, .. }), _)) = earlier { id } else { fresh };
                let acquire = LeaseOp::Acquire { id: fresh, max, ttl };
                Op::Lease(self.pick(&[acquire, acquire, LeaseOp::Renew { id, ttl }, LeaseOp::Release { id }]))
            }
            Rule::Tally { limit } => {
                let action = self.pick(&[TallyAction::Add, TallyAction::AddSparingly, TallyAction::Subtract]);
                let cost = self.pick(&[0, 1, 1, 3, limit.into()]);
                Op::Tally(TallyOp { action, cost, limit, ends_in: self.length(), ttl: HOUR })
            }
            Rule::Login(lockout) => {
                use Settlement::{Failure, FailureAnywhere, Neutral, Success, SuccessAnywhere};
                let anyone = self.callers[self.random.random_range(0..self.callers.len())];
                // Some scenarios pile up failures or sources, to reach the caps on both.
                let usual = [Failure, FailureAnywhere, SuccessAnywhere][self.seed as usize % 3];
                let any = self.pick(&[Success, Neutral, Failure, SuccessAnywhere, FailureAnywhere]);
                let how = if self.chance(0.85) { usual } else { any };
                let (pending, challenge_after) = (self.length(), self.pick(&[None, None, None, Some(0), Some(2)]));
                let (caller, op) = match (self.random.random_range(0..20), earlier) {
                    (0, _) => (anyone, AttemptOp::Unlock),
                    (1, _) => (anyone, AttemptOp::Restore { failures: (fresh % 9) as u32, locked_for: pending }),
                    (2..8, _) => (anyone, AttemptOp::Reserve { id: fresh, pending, challenge_after }),
                    (8..16, Some((Op::Attempt(_, caller, AttemptOp::Reserve { id, .. }), _))) => {
                        (caller, AttemptOp::Settle { id, how: any })
                    }
                    _ => (anyone, AttemptOp::Settle { id: fresh, how }),
                };
                Op::Attempt(lockout, caller, op)
            }
        }
    }

    fn transaction(&mut self) -> Vec<Step> {
        let mut steps = Vec::<Step>::new();
        for _ in 0..self.pick(&[1, 1, 2, 3, 6]) {
            let index = self.random.random_range(0..self.rules.len());
            let (key, usual) = (Key(self.seed, index as u64), self.op(index));
            let op = match self.random.random_range(0..100) {
                0 => usual.clearing(),
                1..8 => usual.inspecting(),
                _ => usual,
            };
            // Only reports may share a key.
            if steps.iter().any(|step| step.key == key && (step.op.asks() || op.asks())) {
                continue;
            }
            if op.asks() {
                self.history[index].push((op, self.now));
            }
            let (group, strangers_only) = (Group(self.pick(&[0, 0, 0, 0, 1, 70_000])), self.chance(0.2));
            steps.push(Step { group, strangers_only, ..Step::new(key, op, Placement::default()) });
        }
        steps
    }
}

#[tokio::test]
async fn rust_and_lua_agree_on_random_transactions() {
    let (redis, clock, metrics) = (Redis::start().await, ManualClock::at(START), Metrics::default());
    let mut settings = RedisSettings::new(redis.url());
    (settings.timeout, settings.clock) = (PATIENCE, Some(clock.clock()));
    let lua = RedisStore::open(settings, None, &metrics).await.unwrap();
    let rust = MemoryStore::new(1_000_000, clock.clock(), &metrics);
    let mut verdicts = Vec::<Verdict>::new();
    let mut met_known_source = false;

    for seed in 0..std::env::var("PARITY_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap()) {
        let mut scenario = Scenario::new(seed);
        for round in 0..ROUNDS {
            scenario.pass_time();
            clock.set(scenario.now);
            // All are queued before the lane runs, so they reach Redis as one batch, in this order.
            let batch: Vec<_> = (0..scenario.pick(&[1, 1, 1, 3, 12])).map(|_| scenario.transaction()).collect();
            let sent: Vec<_> = batch.iter().map(|steps| lua.send(steps.clone(), Instant::now() + PATIENCE)).collect();
            for (steps, pending) in batch.iter().zip(sent) {
                let context = || format!("seed {seed}, round {round}, at {}: {steps:#?}", scenario.now);
                let told = pending.received().await.unwrap_or_else(|| panic!("the script failed: {}", context()));
                assert_eq!(rust.execute(steps), told, "Rust is on the left; {}", context());
                for &Outcome { verdict, known, .. } in &told.0 {
                    met_known_source |= known;
                    verdicts.extend(Some(verdict).filter(|verdict| !verdicts.contains(verdict)));
                }
            }
        }
    }
    assert!(met_known_source && verdicts.len() == 7, "the scenarios reach too little: {verdicts:?}");
    let lifetimes = redis.lifetimes();
    assert!(lifetimes.len() > 1 && lifetimes.iter().all(|&left| left > 0), "every key expires: {lifetimes:?}");
}
