//! What an operator does to counts: look at them, and empty them on every replica.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::fallback::{StandIn, stand_in};
use super::{Key, Step, Store, l1};
use crate::limit::Outcome;

const TIME_LIMIT: Duration = Duration::from_secs(2);

pub struct Inspected {
    pub outcome: Outcome,
    /// False if it is this replica's own count, by the rule's choice or because Redis is away.
    pub is_shared: bool,
}

impl Store {
    /// Reads the step's count, past the L1 and without changing it.
    pub async fn inspect(&self, step: &Step) -> Inspected {
        let mut step = Step { op: step.op.inspecting(), ..step.clone() };
        if let Some(shared) = self.shared.as_ref().filter(|_| !step.placement.local) {
            if let Some((outcomes, _)) =
                shared.redis.send(vec![step.clone()], Instant::now() + TIME_LIMIT).received().await
            {
                return Inspected { outcome: outcomes[0], is_shared: true };
            }
            match stand_in(&step, shared.redis.replicas()) {
                StandIn::Step(share) => step = share,
                StandIn::Answer(outcome) => return Inspected { outcome, is_shared: false },
            }
        }
        Inspected { outcome: self.memory.execute(&[step]).0[0], is_shared: false }
    }

    /// Empties the steps' counts, and returns once that holds on every replica that reaches Redis.
    /// False if Redis did not answer, so that it may hold on this replica alone.
    pub async fn erase(&self, steps: &[Step]) -> bool {
        steps.iter().map(|step| step.key).for_each(self.local_eraser());
        let Some(shared) = &self.shared else { return true };
        let deadline = Instant::now() + TIME_LIMIT;
        let clear = |step: &Step| shared.redis.send(vec![Step { op: step.op.clearing(), ..step.clone() }], deadline);
        let cleared = join_all(steps.iter().filter(|step| !step.placement.local).map(|step| clear(step).received()));
        if cleared.await.iter().any(Option::is_none) {
            return false;
        }
        let posted = shared.redis.erasures().post(steps.iter().map(|step| step.key));
        let is_posted = matches!(timeout_at(deadline, posted).await, Ok(Ok(())));
        if is_posted {
            sleep(Duration::from_millis(l1::LIFETIME)).await;
        }
        is_posted
    }

    /// Calls `erase` with each key that is erased through Redis, by any replica.
    pub fn on_erasure(&self, erase: impl Fn(Key) + Send + 'static) {
        if let Some(shared) = &self.shared {
            shared.redis.erasures().follow(erase);
        }
    }

    /// For counts that have just been read from a file, which may be older than an unlock.
    pub(super) fn repeat_recent_erasures(&self) {
        self.shared.iter().flat_map(|shared| shared.redis.erasures().recent()).for_each(self.local_eraser());
    }

    /// Holds the store weakly, since the task that calls it ends only with the store.
    pub(super) fn local_eraser(&self) -> impl Fn(Key) + Send + use<> {
        let ledger = self.shared.as_ref().map(|shared| Arc::downgrade(&shared.ledger));
        let memory = Arc::downgrade(&self.memory);
        move |key| {
            memory.upgrade().inspect(|memory| memory.erase(key));
            ledger.as_ref().and_then(|ledger| ledger.upgrade()).inspect(|ledger| ledger.erase(key));
        }
    }
}
