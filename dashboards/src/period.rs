//! How far back a page looks.

use maud::{Markup, html};
use swarm_model::named_enum;
use swarm_model::time::{DAY, HOUR, Nanos, now};
use swarm_query::View;

use crate::parts;
use crate::site::Result;

named_enum! {
    #[derive(Default)]
    Period {
        Hour = "1h",
        Day = "24h",
        Week = "7d",
        Month = "30d",
        #[default]
        All = "all",
    }
}

const PERIODS: [(Period, &str); 5] = [
    (Period::Hour, "1 hour"),
    (Period::Day, "24 hours"),
    (Period::Week, "7 days"),
    (Period::Month, "30 days"),
    (Period::All, "All time"),
];

impl Period {
    /// The shortest, from a day up, in which anything happened.
    pub fn latest(view: &View) -> Result<Self> {
        let latest = view.starts_since(0)?.map_or(0, |starts| *starts.end());
        let mut usual = [Self::Day, Self::Week, Self::Month].into_iter();
        Ok(usual.find(|period| period.start() <= latest).unwrap_or_default())
    }

    pub fn start(self) -> Nanos {
        match self {
            Self::Hour => now() - HOUR,
            Self::Day => now() - DAY,
            Self::Week => now() - 7 * DAY,
            Self::Month => now() - 30 * DAY,
            Self::All => 0,
        }
    }

    /// Links to a page over each period.
    pub fn links(current: Option<Self>, path: &str, kept: &[(&str, &str)]) -> Markup {
        html! {
            nav.tabs aria-label="Period" {
                @for (period, label) in PERIODS {
                    @let parameters = [&[("since", period.name())], kept].concat();
                    (parts::tab(label, &parts::href(path, &parameters), Some(period) == current))
                }
            }
        }
    }
}
