//! Counts, durations and rates as people write them.

use crate::clock::{DAY, HOUR, MINUTE, Millis, SECOND};
use crate::limit::{MAX_DURATION, Period};

const UNITS: [(Millis, &[&str]); 7] = [
    (365 * DAY, &["y", "yr", "year", "years"]),
    (7 * DAY, &["w", "wk", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms", "millisecond", "milliseconds"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub limit: u32,
    pub period: Period,
}

pub fn parse_count(text: &str) -> Result<u32, String> {
    let digits = text.trim().replace('_', "");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!("`{}` is not a whole number: write digits alone, as in 1000 or 1_000", text.trim()));
    }
    digits.parse().map_err(|_| format!("{digits} is too large: the most is {}", u32::MAX))
}

/// `90s`, `1.5 hours`, `1h30m`.
pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let unclear = || format!("`{text}` is not a length of time: write a number and ms, s, m, h, d, w or y, as in 30s");
    let lower = text.to_lowercase();
    let (mut rest, mut total) = (lower.trim(), 0.0);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(unclear)?);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let (length, _) = UNITS.iter().find(|(_, names)| names.contains(&unit)).ok_or_else(unclear)?;
        total += number.parse::<f64>().map_err(|_| unclear())? * *length as f64;
        rest = after.trim_start();
    }
    match total.round() as Millis {
        length @ 1..=MAX_DURATION => Ok(length),
        _ => Err(format!("`{text}` is out of range: a length of time is from 1ms to 366d")),
    }
}

/// `10/s`, `3/5m`, `1000 per day`, `50000/month`.
pub fn parse_rate(text: &str) -> Result<Rate, String> {
    let lower = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let (count, period) = (lower.split_once('/').or_else(|| lower.split_once(" per ")))
        .ok_or_else(|| format!("`{text}` is not a rate: write a count and a period, as in 300/min or 3/5m"))?;
    let period = match period.trim() {
        "month" | "1month" | "1 month" | "mo" => Period::Month,
        counted if counted.starts_with(|c: char| c.is_ascii_digit()) => Period::Every(parse_duration(counted)?),
        unit => Period::Every(parse_duration(&format!("1{unit}")).map_err(|_| {
            format!("`{unit}` is not a period: use s, min, hour, day, week, month, year, or a length such as 5m")
        })?),
    };
    Ok(Rate { limit: parse_count(count)?, period })
}

/// In the largest unit, up to days, that divides it.
pub fn format_duration(length: Millis) -> String {
    let (unit, names) = UNITS[2..].iter().find(|(unit, _)| length.is_multiple_of(*unit)).unwrap_or(&UNITS[6]);
    format!("{}{}", length / unit, names[0])
}

/// As a policy may write it after the slash.
pub fn format_period(period: Period) -> String {
    match period {
        Period::Every(SECOND) => "s".into(),
        Period::Every(MINUTE) => "min".into(),
        Period::Every(HOUR) => "hour".into(),
        Period::Every(DAY) => "day".into(),
        Period::Every(length) => format_duration(length),
        Period::Month => "month".into(),
    }
}
