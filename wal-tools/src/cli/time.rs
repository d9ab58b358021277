//! Times and durations are parsed from the notations that users write.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil};
use wal_tools::Time;

/// A number from this value on counts as milliseconds. As seconds it would be the year 5138, and as
/// milliseconds it is 1973.
const MILLISECONDS_FROM: Duration = Duration::from_secs(100_000_000_000);
const INTERVAL_MIN: Duration = Duration::from_millis(100);
const NOT_A_TIME: &str =
    "expected RFC 3339, '2026-03-01 14:30', Unix seconds or milliseconds, or '10m ago'";

pub fn parse_time(text: &str) -> Result<Time, String> {
    time_at(text, Timestamp::now(), TimeZone::try_system)
}

fn time_at(
    text: &str,
    now: Timestamp,
    local: impl FnOnce() -> Result<TimeZone, jiff::Error>,
) -> Result<Time, String> {
    let time = if text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        let number = parse_duration(&format!("{text}s")).map_err(|_| NOT_A_TIME);
        let number =
            number.or_else(|error| text.parse().map(Duration::from_secs).or(Err(error)))?;
        let since_epoch = number / if number >= MILLISECONDS_FROM { 1000 } else { 1 };
        Timestamp::UNIX_EPOCH.checked_add(since_epoch)
    } else if let Some(duration) = text.strip_suffix(" ago") {
        now.checked_sub(parse_duration(duration)?)
    } else if text == "now" {
        Ok(now)
    } else if let Ok(time) = text.parse() {
        Ok(time)
    } else {
        let time: civil::DateTime = text.parse().map_err(|_| NOT_A_TIME)?;
        let zone = local().map_err(|_| "the local time zone is unknown: add an offset, or Z")?;
        let time = zone.to_ambiguous_timestamp(time).unambiguous();
        Ok(time.map_err(|_| "the clocks changed then: add an offset, as in +01:00")?)
    };
    let micros = time
        .ok()
        .and_then(|time| time.as_microsecond().try_into().ok());
    Ok(Time(
        micros.ok_or("it is not between the years 1970 and 9999")?,
    ))
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.and_then(|signed: SignedDuration| signed.try_into());
    duration.map_err(|_| "expected a duration in w, d, h, m, s or ms, as in 7d or 1h30m")
}

pub fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let interval = Some(parse_duration(text)?).filter(|it| *it >= INTERVAL_MIN);
    interval.ok_or("the interval must be at least 100ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: u64 = 1_772_366_400;

    fn parse(text: &str) -> Result<Time, String> {
        let berlin = || TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3");
        time_at(text, Timestamp::from_second(NOON as i64).unwrap(), berlin)
    }

    #[test]
    fn every_notation_names_the_same_moments() {
        for (text, micros_after_noon) in [
            ("2026-03-01T12:00:00Z", 0),
            ("2026-03-01T12:00:00.000007Z", 7),
            ("2026-03-01T14:00:01+02:00", 1_000_000),
            ("2026-03-01 13:00", 0),
            ("2026-03-01 12:00Z", 0),
            ("1772366400", 0),
            ("1772366400.25", 250_000),
            ("1772366400123", 123_000),
            ("now", 0),
            ("10m ago", -600_000_000),
            ("1d 2h ago", -26 * 3_600_000_000),
        ] {
            let expected = (NOON * 1_000_000).checked_add_signed(micros_after_noon);
            assert_eq!(parse(text).ok(), expected.map(Time), "{text}");
        }
    }

    #[test]
    fn a_time_that_is_not_one_moment_is_refused() {
        for (text, cause) in [
            ("", "expected RFC 3339"),
            ("yesterday", "expected RFC 3339"),
            ("14:30", "expected RFC 3339"),
            ("2026-02-30 10:00", "expected RFC 3339"),
            ("10 ago", "expected a duration"),
            ("-5m ago", "expected a duration"),
            ("1mo ago", "expected a duration"),
            ("2026-10-25 02:30", "the clocks changed"),
            ("2026-03-29 02:30", "the clocks changed"),
            ("1969-01-01T00:00:00Z", "it is not between"),
            ("1772366400123456", "it is not between"),
        ] {
            assert!(parse(text).unwrap_err().starts_with(cause), "{text}");
        }
    }
}
