//! A report for the terminal.

use std::fmt::{self, Display, Formatter};

use super::change::{Change, Difference};
use super::log::Reading;
use super::report::{Caller, Report, RuleReport, RuleResult};
use crate::clock::MINUTE;
use crate::policy::format_duration;

/// `1 line`, `12,345 lines`.
fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

fn grouped(number: u64) -> String {
    if number < 1_000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1_000), number % 1_000) }
}

/// `3 of 400 requests (0.75%)`.
fn share(part: u64, whole: u64, noun: &str) -> String {
    let percent = match 100.0 * part as f64 / whole as f64 {
        _ if part == 0 => String::new(),
        ..0.01 => " (under 0.01%)".into(),
        percent => format!(" ({percent:.2}%)"),
    };
    format!("{} of {}{percent}", grouped(part), count(whole, noun))
}

fn write_callers(f: &mut Formatter<'_>, callers: &[Caller]) -> fmt::Result {
    callers
        .iter()
        .try_for_each(|it| writeln!(f, "    {:>9} of {:<9} {}", grouped(it.count), grouped(it.requests), it.caller))
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.log)?;
        if let (Some(first), Some(last)) = (&self.first, &self.last) {
            writeln!(f, "Replayed {}, from {first} to {last}.", count(self.requests, "request"))?;
        }
        if !self.log.has_milliseconds {
            writeln!(f, "The log's clock has whole seconds, so all requests of a second arrive at once.")?;
        }
        let (replayed, others): (Vec<_>, Vec<_>) = self.rules.iter().partition(|rule| rule.result.is_some());
        write!(f, "The policy refuses {}", share(self.refused, self.requests, "request"))?;
        match others.len() as u64 {
            0 => writeln!(f, "."),
            unknown => writeln!(f, ", without {} that the log has no facts for.", count(unknown, "rule")),
        }?;
        if self.refused_in_log > 0 {
            let (in_log, in_both) = (grouped(self.refused_in_log), grouped(self.refused_in_both));
            writeln!(f, "A limiter refused {in_log} at the time; the policy refuses {in_both} of those.")?;
        }
        replayed.iter().try_for_each(|rule| write!(f, "\n{rule}"))?;
        if !others.is_empty() {
            writeln!(f, "\nNot replayed")?;
        }
        for RuleReport { name, kind, lacks, .. } in others {
            let facts: Vec<_> = lacks.iter().map(|lack| lack.fact.as_str()).collect();
            writeln!(f, "  {name} ({kind}): the log has no {}", facts.join(", and no "))?;
        }
        self.against.iter().try_for_each(|change| write!(f, "\n{change}"))
    }
}

impl Display for Reading {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let formats: Vec<_> = self.formats.iter().map(|format| format.name()).collect();
        let formats = if formats.is_empty() { String::new() } else { format!(" ({})", formats.join(", ")) };
        writeln!(f, "Read {}{formats}.", count(self.lines, "line"))?;
        for skipped in self.skipped.values() {
            let (lines, file, line) = (count(skipped.lines, "line"), &skipped.first_file, skipped.first_line);
            writeln!(f, "  Left out {lines}, first at {file}:{line}: {}", skipped.explanation)?;
        }
        let needed = self.reorder_needed_ms.map(|needed| format_duration(needed.next_multiple_of(MINUTE)));
        needed.iter().try_for_each(|needed| writeln!(f, "  The line furthest out of order needs --reorder {needed}"))
    }
}

impl Display for RuleReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} ({}{}): {}", self.name, if self.shadow { "shadow " } else { "" }, self.kind, self.enforces)?;
        self.lacks.iter().try_for_each(|lack| writeln!(f, "  The log has no {}, so {}.", lack.fact, lack.effect))?;
        self.result.iter().try_for_each(|result| result.write(f, if self.shadow { "Would refuse" } else { "Refuses" }))
    }
}

impl RuleResult {
    fn write(&self, f: &mut Formatter<'_>, verb: &str) -> fmt::Result {
        if self.met == 0 {
            return writeln!(f, "  No request meets it.");
        }
        let callers = share(self.callers_refused as u64, self.callers as u64, "caller");
        writeln!(f, "  {verb} {}, from {callers}.", share(self.refused, self.met, "request"))?;
        write_callers(f, &self.top)?;
        if self.challenged > 0 {
            writeln!(f, "  Asks {} for a proof of work.", count(self.challenged, "request"))?;
        }
        if self.keyless > 0 {
            writeln!(f, "  {} lacked a fact of its key.", count(self.keyless, "request"))?;
        }
        for peaks in &self.peaks {
            let measure = peaks.per.as_ref().map_or("at once".into(), |period| format!("per {period}"));
            let [p50, p99, p99_9, max] = [peaks.p50, peaks.p99, peaks.p99_9, peaks.max].map(grouped);
            writeln!(f, "  Callers' peaks {measure}: p50 {p50}, p99 {p99}, p99.9 {p99_9}, max {max}.")?;
        }
        self.suggestion.iter().try_for_each(|settings| writeln!(f, "  To spare 99.9% of callers: {settings}"))
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "The old policy refuses {}.", count(self.refused_before, "request"))?;
        if !self.not_replayed_before.is_empty() {
            writeln!(f, "  Not replayed: {}", self.not_replayed_before.join(", "))?;
        }
        write!(f, "Newly refused: {}No longer refused: {}", self.newly_refused, self.no_longer_refused)
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", count(self.requests, "request"))?;
        for rule in &self.rules {
            let (requests, callers) = (count(rule.requests, "request"), count(rule.callers as u64, "caller"));
            writeln!(f, "  {} ({}): {requests} from {callers}", rule.name, rule.kind)?;
            write_callers(f, &rule.top)?;
        }
        Ok(())
    }
}
