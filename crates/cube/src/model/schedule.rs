//! Cuts time into periods. Every instant is in microseconds since 1970.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use croner::Cron;
use serde::{Deserialize, Serialize};

use crate::names::quoted;

const SECOND: i64 = 1_000_000;
const DAY_SECS: u64 = 86_400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    cadence: Cadence,
    timezone: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Cadence {
    /// Counted from midnight in UTC.
    Seconds(u64),
    Cron(String),
}

impl Schedule {
    pub fn every(millis: u64) -> Result<Self, String> {
        let cadence = match millis / 1000 {
            seconds if !millis.is_multiple_of(1000) || !DAY_SECS.is_multiple_of(seconds) => {
                return Err("`every` is whole seconds that divide a day, such as 5m or 1d; \
                            for anything else give a `schedule`"
                    .to_owned());
            }
            // A day has not always 24 hours.
            DAY_SECS => Cadence::Cron("0 0 * * *".to_owned()),
            seconds => Cadence::Seconds(seconds),
        };
        Ok(Self { cadence, timezone: Tz::UTC.to_string() })
    }

    pub fn cron(text: &str) -> Result<Self, String> {
        let refusal = |cause: &dyn std::fmt::Display| {
            format!(
                "{} is no schedule ({cause}); write minute, hour, day, month and weekday, as in \"30 2 * * *\"",
                quoted(text)
            )
        };
        let cron: Cron = text.parse().map_err(|cause| refusal(&cause))?;
        cron.find_next_occurrence(&DateTime::UNIX_EPOCH, false)
            .map_err(|_| refusal(&"it never comes"))?;
        Ok(Self { cadence: Cadence::Cron(text.to_owned()), timezone: Tz::UTC.to_string() })
    }

    pub fn in_zone(self, name: &str) -> Result<Self, String> {
        if matches!(self.cadence, Cadence::Seconds(3601..)) {
            return Err("such periods are counted in UTC; in a time zone give a `schedule`, such as \"0 */6 * * *\"".to_owned());
        }
        let zone =
            chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        let unknown = || format!("{} is no time zone; write one such as Europe/Oslo", quoted(name));
        Ok(Self { timezone: zone.ok_or_else(unknown)?.to_string(), ..self })
    }

    /// The first end of a period after `time`.
    pub fn next_after(&self, time: i64) -> Option<i64> {
        self.edge(time, |cron, time| cron.find_next_occurrence(time, false).ok(), 1)
    }

    /// The last one at `time` or before.
    pub fn last_until(&self, time: i64) -> Option<i64> {
        self.edge(time, |cron, time| cron.find_previous_occurrence(time, true).ok(), 0)
    }

    pub fn date_of(&self, time: i64) -> Option<NaiveDate> {
        Some(self.local(time)?.date_naive())
    }

    /// The first instant of a day. Where clocks skip midnight, that is an hour later.
    pub fn start_of(&self, date: NaiveDate) -> Option<i64> {
        let (zone, midnight) = (self.timezone.parse::<Tz>().ok()?, date.and_time(NaiveTime::MIN));
        let at = |hours| zone.from_local_datetime(&(midnight + TimeDelta::hours(hours))).earliest();
        (0..=24).find_map(at).map(|time| time.timestamp_micros())
    }

    fn edge(
        &self,
        time: i64,
        of_cron: fn(&Cron, &DateTime<Tz>) -> Option<DateTime<Tz>>,
        periods_on: i64,
    ) -> Option<i64> {
        match &self.cadence {
            Cadence::Seconds(seconds) => {
                let length = seconds.cast_signed() * SECOND;
                Some((time.div_euclid(length) + periods_on) * length)
            }
            Cadence::Cron(text) => {
                Some(of_cron(&text.parse().ok()?, &self.local(time)?)?.timestamp_micros())
            }
        }
    }

    fn local(&self, time: i64) -> Option<DateTime<Tz>> {
        self.timezone.parse::<Tz>().ok()?.timestamp_opt(time.div_euclid(SECOND), 0).single()
    }
}

#[test]
fn periods_follow_each_other_with_no_gap_when_clocks_change() {
    let micros = |text: &str| DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros();
    let (daily, skipped) = (Schedule::every(86_400_000), Schedule::cron("30 2 * * *"));
    for schedule in [daily, skipped].map(|own| own.unwrap().in_zone("europe/oslo").unwrap()) {
        let (mut start, mut hours) = (schedule.last_until(micros("2026-01-01T12:00:00Z")), vec![]);
        for _ in 0..365 {
            let end = schedule.next_after(start.unwrap()).unwrap();
            assert_eq!(schedule.last_until(end - 1), start, "{schedule:?}");
            hours.push((end - start.replace(end).unwrap()) / SECOND / 3600);
        }
        assert_eq!((hours.iter().min(), hours.iter().max()), (Some(&23), Some(&25)));
    }
}
