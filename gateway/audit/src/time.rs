//! Times as people type them. Those without an offset are in the machine's time zone.

use jiff::{Span, Timestamp, ToSpan, Zoned, civil};

pub fn instant(text: &str) -> Result<Timestamp, String> {
    instant_at(text, &Zoned::now()).ok_or_else(|| {
        "use a date (2027-01-05), a time (\"2027-01-05 14:30\" or RFC 3339), a weekday, today, yesterday, or an age (90m, 7d)".into()
    })
}

/// The start of a day, and of the next.
pub fn day(text: &str) -> Result<(Timestamp, Timestamp), String> {
    day_at(text, &Zoned::now()).ok_or_else(|| "use a date (2027-01-05), a weekday, today or yesterday".into())
}

pub(super) fn instant_at(text: &str, now: &Zoned) -> Option<Timestamp> {
    let local = || Some(text.parse::<civil::DateTime>().ok()?.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let ago = || Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
    text.parse().ok().or_else(local).or_else(ago).or_else(|| Some(day_at(text, now)?.0))
}

/// A weekday is the latest one, which may be today.
pub(super) fn day_at(text: &str, now: &Zoned) -> Option<(Timestamp, Timestamp)> {
    let is_named =
        |date: &civil::Date| ["%A", "%a"].iter().any(|form| date.strftime(form).to_string().eq_ignore_ascii_case(text));
    let date = match text.to_lowercase().as_str() {
        "today" => now.date(),
        "yesterday" => now.date().yesterday().ok()?,
        _ => now.date().series(-1.day()).take(7).find(is_named).or_else(|| text.parse().ok())?,
    };
    let start = |date: civil::Date| Some(date.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    Some((start(date)?, start(date.tomorrow().ok()?)?))
}
