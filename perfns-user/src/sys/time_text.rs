//! Times and durations as people write and read them.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, Zoned, civil};

/// Reads `10m` (ago), `14:05` (the last such time), `now`, `today`, `yesterday 14:05`, ISO 8601 or
/// seconds since 1970, as nanoseconds since 1970.
pub fn parse_time(text: &str) -> Result<i64, String> {
    time_from(text.trim(), &Zoned::now()).ok_or_else(|| {
        "give a time such as 10m (ago), 14:05, yesterday, 2026-03-01T14:05 or 2026-03-01T14:05:00Z".into()
    })
}

fn time_from(text: &str, now: &Zoned) -> Option<i64> {
    let ago = || {
        now.timestamp()
            .checked_sub(
                humantime::parse_duration(text.trim_start_matches('-').trim_end_matches(" ago"))
                    .ok()?,
            )
            .ok()
    };
    let local = || {
        Some(
            text.parse::<civil::DateTime>()
                .ok()?
                .to_zoned(now.time_zone().clone())
                .ok()?
                .timestamp(),
        )
    };
    let at = |day: &Zoned, time: &str| {
        day.with()
            .time(format!("{time:0>5}").parse().ok().filter(|_| time.contains(':'))?)
            .build()
            .ok()
    };
    let time_of_day = || {
        let today = at(now, text)?;
        Some(if today > *now { today.yesterday().ok()? } else { today }.timestamp())
    };
    let by_word = || {
        let (word, time) = text.split_once(' ').unwrap_or((text, "00:00"));
        let day = match &*word.to_lowercase() {
            "now" if word == text => return Some(now.timestamp()),
            "today" => now.clone(),
            "yesterday" => now.yesterday().ok()?,
            _ => return None,
        };
        Some(at(&day, time.trim())?.timestamp())
    };
    // A shorter number is a duration that lacks its unit, or a date.
    let seconds = || {
        let seconds =
            text.trim_start_matches('@').parse().ok().filter(|&seconds| seconds >= 1e9)?;
        Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
    };
    let time = text.parse::<Timestamp>().ok().or_else(by_word).or_else(seconds);
    time.or_else(local).or_else(time_of_day).or_else(ago)?.as_nanosecond().try_into().ok()
}

/// Reads `10s` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| format!("'{text}' is not a duration such as 500ms, 10s, 5m or 7d"))
}

/// Nanoseconds since 1970, in this machine's time zone.
pub fn local(time: i64) -> Zoned {
    Timestamp::from_nanosecond(time.into()).unwrap_or_default().to_zoned(TimeZone::system())
}

/// In a form that [`parse_time`] reads the same anywhere.
pub fn exact_time(time: i64) -> String {
    local(time).strftime("%FT%T%.f%:z").to_string().replace("+00:00", "Z")
}

/// Such as `2.5 s` or `1h 30m`.
pub fn rounded_duration(nanoseconds: u64) -> String {
    match Duration::from_nanos(nanoseconds).as_secs_f64() {
        seconds @ ..100.0 => format!("{} s", (seconds * 100.0).round() / 100.0),
        seconds => {
            let unit = if seconds < 3600.0 { 1.0 } else { 60.0 };
            humantime::format_duration(Duration::from_secs_f64((seconds / unit).round() * unit))
                .to_string()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now: Zoned = "2026-03-01T10:00:00+02:00[+02:00]".parse().unwrap();
        let read = |text| {
            time_from(text, &now)
                .map(|time| Timestamp::from_nanosecond(time.into()).unwrap().to_string())
        };
        for (text, expected) in [
            ("10m", "2026-03-01T07:50:00Z"),
            ("1h 30m", "2026-03-01T06:30:00Z"),
            ("9:30", "2026-03-01T07:30:00Z"),
            ("14:05", "2026-02-28T12:05:00Z"),
            ("2026-02-01T14:05", "2026-02-01T12:05:00Z"),
            ("2026-02-01T14:05:00Z", "2026-02-01T14:05:00Z"),
            ("yesterday", "2026-02-27T22:00:00Z"),
            ("Yesterday 9:30", "2026-02-28T07:30:00Z"),
            ("today", "2026-02-28T22:00:00Z"),
            ("1772352000.5", "2026-03-01T08:00:00.5Z"),
            ("2026-02-01", "2026-01-31T22:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
        assert_eq!([read("10"), read("25:00"), read("soon")], [None, None, None]);
    }
}
