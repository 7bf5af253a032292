//! An explanation for the terminal.

use std::fmt::{self, Display, Formatter};

use super::{Effect, Explanation, Finding};

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Domain: {}", self.domain.escape_debug())?;
        if !self.request.is_empty() {
            writeln!(f, "Request: {}", self.request.join(" "))?;
            if self.is_path_ambiguous {
                writeln!(f, "Servers read this path in different ways: each reading is matched, and none is exempt.")?;
            }
            match (self.blocked_by, self.exempted_by) {
                (Some(line), _) => {
                    return writeln!(f, "Blocked by line {line}: the answer is 403, and no rule is asked.");
                }
                (_, Some(line)) => writeln!(f, "Exempt by line {line}, from limits and concurrency rules."),
                (None, None) => writeln!(f, "No block or exemption matches."),
            }?;
        }
        for descriptor in &self.unmatched_descriptors {
            writeln!(f, "The descriptor {descriptor} leads to no limit.")?;
        }
        let (applying, others): (Vec<_>, Vec<_>) =
            self.rules.iter().partition(|rule| matches!(rule.effect, Effect::Counts { .. } | Effect::Refuses { .. }));
        writeln!(f, "\n{}", if applying.is_empty() { "No rule applies." } else { "Rules that apply" })?;
        applying.iter().try_for_each(|rule| write!(f, "{rule}"))?;
        if !others.is_empty() {
            writeln!(f, "\nRules that do not")?;
        }
        others.iter().try_for_each(|rule| write!(f, "{rule}"))
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(f, "  {} ({}{}{line}): ", self.name, if self.shadow { "shadow " } else { "" }, self.kind)?;
        match &self.effect {
            Effect::Counts { keys } => {
                writeln!(f, "{}\n    counted under {}", self.enforces, keys.join(", and under "))
            }
            Effect::Refuses { reason } => {
                writeln!(f, "{}\n    {}: {reason}", self.enforces, if self.shadow { "would refuse" } else { "refuses" })
            }
            Effect::Skips { reason } | Effect::None { reason } => writeln!(f, "{reason}"),
        }
    }
}
