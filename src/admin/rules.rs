//! The rules in force, each in a line.

use super::views::RuleView;
use crate::engine::RuleName;
use crate::explain::{AnyRule, tree_terms};
use crate::policy::Domain;

pub fn describe(domain: &Domain) -> impl Iterator<Item = RuleView> {
    let layered = AnyRule::all(&domain.layers).map(|any| {
        let by = any.key().map_or(String::new(), |key| match key.facts.join(" and ") {
            facts if facts.is_empty() => ", for all together".into(),
            facts => format!(", by {facts}"),
        });
        let (rule, enforces) = (any.rule(), any.terms() + &by);
        RuleView { name: RuleName::of(rule), kind: any.kind().into(), enforces, shadow: rule.shadow }
    });
    layered.chain(domain.tree.limits().map(|limit| RuleView {
        name: RuleName { domain: domain.name.to_string(), rule: limit.shown_name(&domain.name).into() },
        kind: "descriptor".into(),
        enforces: tree_terms(limit),
        shadow: limit.shadow,
    }))
}
