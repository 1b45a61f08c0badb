//! Decisions over time, as bars whose width grows with the period.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use jiff::Timestamp;

use super::{
    html::{Html, html},
    summary::Counts,
};

const MAX_BARS: i64 = 96;

/// A bar's seconds. Each divides the next, so that bars merge exactly. The last spans all of time in 96 bars.
const STEPS: &[(i64, &str)] = &[
    (1, "second"),
    (5, "5 seconds"),
    (15, "15 seconds"),
    (60, "minute"),
    (300, "5 minutes"),
    (900, "15 minutes"),
    (3600, "hour"),
    (10_800, "3 hours"),
    (43_200, "12 hours"),
    (86_400, "day"),
    (604_800, "week"),
    (2_419_200, "4 weeks"),
    (31_449_600, "52 weeks"),
    (31_449_600_000, "52,000 weeks"),
];

#[derive(Default)]
pub struct Chart {
    step: usize,
    /// By their first second.
    bars: BTreeMap<i64, Counts>,
}

impl Chart {
    pub fn add(&mut self, time: Timestamp, counts: Counts) {
        self.put(time.as_second(), counts);
        while self.starts().nth(MAX_BARS as usize).is_some() {
            self.step += 1;
            std::mem::take(&mut self.bars).into_iter().for_each(|(second, counts)| self.put(second, counts));
        }
    }

    fn put(&mut self, second: i64, counts: Counts) {
        self.bars.entry(second - second.rem_euclid(STEPS[self.step].0)).or_default().add(counts);
    }

    /// The first second of every bar, the empty ones included.
    fn starts(&self) -> impl Iterator<Item = i64> + use<> {
        let (first, last) = (self.bars.keys().next().unwrap_or(&1), self.bars.keys().next_back().unwrap_or(&0));
        (*first..=*last).step_by(STEPS[self.step].0 as usize)
    }

    pub fn render(&self) -> Html {
        let (seconds, unit) = STEPS[self.step];
        let format = match seconds {
            ..60 => "%T",
            60..900 => "%H:%M",
            900..86_400 => "%a %-d %b, %H:%M",
            _ => "%-d %b %Y",
        };
        let label = |second| Timestamp::from_second(second).unwrap_or_default().strftime(format).to_string();
        let bars: Vec<_> =
            self.starts().map(|start| (label(start), self.bars.get(&start).copied().unwrap_or_default())).collect();
        let denials: Vec<_> =
            bars.iter().map(|(label, counts)| (label.clone(), Counts { allowed: 0, ..*counts })).collect();
        let every = bars.len().div_ceil(6).max(1);
        let axis = bars
            .iter()
            .enumerate()
            .map(|(index, (label, _))| html!("<i><span>{}</span></i>", if index % every == 0 { label } else { "" }));
        html!(
            "<h3>Requests per {}</h3>{}<h3>Denials alone</h3>{}<div class=axis>{}</div>",
            unit,
            plot(&bars, "tall"),
            plot(&denials, "short"),
            axis.collect::<Html>(),
        )
    }
}

fn plot(bars: &[(String, Counts)], class: &str) -> Html {
    let highest = bars.iter().map(|(_, counts)| counts.total()).max().unwrap_or(0).max(2);
    // An even multiple of a round number, so that the middle line is round too.
    let top = highest.next_multiple_of((10u64.pow(highest.ilog10()) / 5).max(2));
    let bars = bars.iter().map(|(label, counts)| {
        let parts = [(counts.allowed, "allowed"), (counts.monitored, "monitored"), (counts.denied, "denied")];
        let told: String = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(", {} {what}", HumanCount(*count)))
            .collect();
        html!("<div title=\"{}{}\">{}</div>", label, told, segments(*counts, top, "height"))
    });
    html!(
        "<div class=\"plot {}\"><div class=scale><span>{}</span><span>{}</span><span>0</span></div>{}</div>",
        class,
        HumanCount(top),
        HumanCount(top / 2),
        bars.collect::<Html>(),
    )
}

/// The parts of one bar, as shares of `whole` along `dimension`.
pub fn segments(counts: Counts, whole: u64, dimension: &str) -> Html {
    let parts = [("allowed", counts.allowed), ("monitored", counts.monitored), ("denied", counts.denied)];
    let share = |count| format!("{:.2}", count as f64 * 100.0 / whole as f64);
    let present = parts.into_iter().filter(|(_, count)| *count > 0);
    present.map(|(class, count)| html!("<b class={} style=\"{}:{}%\"></b>", class, dimension, share(count))).collect()
}
