//! Where descriptors lead in the tree of `descriptors`.

use super::{Effect, Finding, tree_terms};
use crate::policy::{CallerName, Domain, Facts, TreeLimit};

/// A finding for each limit of the tree, and the descriptors that lead to none.
pub fn findings(domain: &Domain, descriptors: &[Facts<'_>], is_blocked: bool) -> (Vec<Finding>, Vec<String>) {
    let sources = &domain.layers.facts;
    let (mut reached, mut unmatched) = (Vec::new(), Vec::new());
    for entries in descriptors {
        match domain.tree.find(entries) {
            Some(found) => reached.push((found.limit, CallerName::of_facts(found.counted(entries), sources))),
            None => unmatched.push(CallerName::of_facts(entries.iter().copied(), sources).to_string()),
        }
    }
    let name_of = |limit: &TreeLimit| limit.shown_name(&domain.name).escape_debug().to_string();
    let finding = |limit: &TreeLimit| {
        let keys = reached.iter().filter(|(other, _)| other.number == limit.number).map(|(_, key)| key.to_string());
        let replacing = reached.iter().find(|(other, _)| other.replaces.contains(&limit.name));
        let effect = match (keys.collect::<Vec<_>>(), replacing) {
            _ if is_blocked => Effect::None { reason: "the block comes first".into() },
            (keys, _) if keys.is_empty() => Effect::None { reason: "no --descriptor leads to it".into() },
            _ if limit.quotas.is_empty() => Effect::Skips { reason: "it is unlimited".into() },
            (_, Some((other, _))) => Effect::None { reason: format!("{} replaces it", name_of(other)) },
            (keys, None) => Effect::Counts { keys },
        };
        Finding {
            name: name_of(limit),
            kind: "descriptor",
            line: None,
            shadow: limit.shadow,
            enforces: tree_terms(limit),
            effect,
        }
    };
    (domain.tree.limits().map(finding).collect(), unmatched)
}
