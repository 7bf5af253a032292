//! Times and numbers as logs write them.

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::Offset;

use crate::clock::Millis;

static ISO: DateTimeParser = DateTimeParser::new();

/// RFC 3339, nginx's `$time_local`, or a count from the epoch. A time without a zone is UTC.
pub fn parse_time(text: &[u8]) -> Option<Millis> {
    let time = match text {
        [_, _, b'/', ..] => strtime::parse("%d/%b/%Y:%H:%M:%S %z", text).ok()?.to_timestamp(),
        [_, _, _, _, b'-', _, _, _, _, _, _, ..] => {
            ISO.parse_timestamp(text).or_else(|_| Offset::UTC.to_timestamp(ISO.parse_datetime(text)?))
        }
        _ => return from_epoch(number(text)?),
    };
    time.ok()?.as_millisecond().try_into().ok()
}

/// Seconds, milliseconds, microseconds or nanoseconds: only one of them gives a year from 2001 to 2286.
fn from_epoch(count: f64) -> Option<Millis> {
    let readings = [(count * 1e3).round(), count, count / 1e3, count / 1e6];
    readings.into_iter().find(|millis| (1e12..1e13).contains(millis)).map(|millis| millis as Millis)
}

pub fn number(text: &[u8]) -> Option<f64> {
    text.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(text).ok()?.parse().ok()
}

pub fn format_time(time: Millis) -> String {
    Timestamp::from_millisecond(time as i64).map_or_else(|_| time.to_string(), |time| time.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_time_agree() {
        let spellings = [
            "2026-03-01T12:00:00Z",
            "2026-03-01T12:00:00.000999Z",
            "2026-03-01T13:00:00.000+0100",
            "2026-03-01 12:00:00",
            "01/Mar/2026:07:00:00 -0500",
            "1772366400",
            "1772366400.000",
            "1772366400000",
            "1772366400000000000",
        ];
        for text in spellings {
            assert_eq!(parse_time(text.as_bytes()), Some(1_772_366_400_000), "{text}");
        }
        for text in ["", "-", "12", "2026-03-01", "2026-02-30T12:00:00Z", "1969-12-31T23:59:59Z", "1e400"] {
            assert_eq!(parse_time(text.as_bytes()), None, "{text}");
        }
    }
}
