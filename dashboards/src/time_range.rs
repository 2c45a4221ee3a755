//! The stretch of time that a page covers: a period up to now, or from any instant to any other.

use std::ops::Range;

use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::time::{self, LATEST, Nanos, ParseError};
use swarm_query::View;

use crate::parts::{self, href};
use crate::period::Period;
use crate::site::{Error, Result};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Parameters")]
pub struct TimeRange {
    period: Option<Period>,
    since: Option<Nanos>,
    until: Option<Nanos>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    since: String,
    until: String,
}

impl TryFrom<Parameters> for TimeRange {
    type Error = Error;

    fn try_from(Parameters { since, until }: Parameters) -> Result<Self> {
        let period = Period::from_name(&since);
        let since = if period.is_some() { None } else { instant_in(&since)? };
        let times = Self { period, since, until: instant_in(&until)? };
        swarm_query::period(times.start(), times.until)?;
        Ok(times)
    }
}

/// The instant in a parameter, unless that is empty.
pub fn instant_in(parameter: &str) -> std::result::Result<Option<Nanos>, ParseError> {
    (!parameter.is_empty()).then(|| time::parse_instant(parameter)).transpose()
}

/// A field of a form, which the script fills in the browser's zone, and adds that zone to.
pub fn time_field(label: &str, name: &str, instant: Option<Nanos>) -> Markup {
    html! { label { (label) input type="datetime-local" step="1" name=(name) data-instant=[instant.map(time::instant)]; } }
}

impl TimeRange {
    pub fn between(instants: Range<Nanos>) -> Self {
        Self { period: None, since: Some(instants.start), until: Some(instants.end) }
    }

    /// This range if one was asked for, else the latest period in which anything happened.
    pub fn or_latest(self, view: &View) -> Result<Self> {
        if self.is_given() {
            return Ok(self);
        }
        Ok(Self { period: Some(Period::latest(view)?), ..self })
    }

    fn is_given(self) -> bool {
        self.period.is_some() || self.is_custom()
    }

    /// Its start, if one was asked for.
    pub fn start(self) -> Option<Nanos> {
        self.since.or(self.period.map(Period::start))
    }

    pub fn end(self) -> Option<Nanos> {
        self.until
    }

    pub fn range(self) -> Range<Nanos> {
        self.start().unwrap_or(0)..self.until.unwrap_or(LATEST + 1)
    }

    /// A URL over this range.
    pub fn href(self, path: &str, others: &[(&str, &str)]) -> String {
        let [(_, since), (_, until)] = &self.parameters();
        href(path, &[&[("since", since.as_str()), ("until", until)], others].concat())
    }

    /// For a form that changes something else.
    pub fn hidden_fields(self) -> Markup {
        html! { @for (name, value) in self.parameters() { (parts::hidden_field(name, &value)) } }
    }

    /// Links to a page over each period, and a form for any other range.
    pub fn picker(self, path: &str, kept: &[(&str, &str)]) -> Markup {
        let current = (!self.is_custom()).then(|| self.period.unwrap_or_default());
        self.picker_marking(current, path, kept)
    }

    /// The same for a page that has a period of its own until another is given.
    pub fn optional_picker(self, path: &str, kept: &[(&str, &str)]) -> Markup {
        self.picker_marking(self.period.filter(|_| !self.is_custom()), path, kept)
    }

    fn picker_marking(self, current: Option<Period>, path: &str, kept: &[(&str, &str)]) -> Markup {
        let until = self.until.map_or_else(|| html! { "now" }, parts::instant);
        let since = Some(self.range().start).filter(|start| self.is_custom() && *start > 0);
        // Fields that already hold today's date leave only a time to type.
        let last_hour = Self::between(Period::Hour.start()..time::now());
        let offered = if self.is_custom() { Self { since, ..self } } else { last_hour };
        html! {
            div.range {
                (Period::links(current, path, kept))
                details {
                    summary.button aria-current=[self.is_custom().then_some("true")] {
                        @if let Some(since) = since { (parts::instant(since)) " to " (until) }
                        @else if self.is_custom() { "Until " (until) }
                        @else { "Other times" }
                    }
                    form.card action=(path) {
                        (time_field("From", "since", offered.since))
                        (time_field("To", "until", offered.until))
                        @for (name, value) in kept { (parts::hidden_field(name, value)) }
                        button.primary { "Show" }
                    }
                }
            }
        }
    }

    fn is_custom(self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    fn parameters(self) -> [(&'static str, String); 2] {
        let since = self.since.map(time::instant).or(self.period.map(|it| it.name().to_owned()));
        let until = self.until.map(time::instant);
        [("since", since.unwrap_or_default()), ("until", until.unwrap_or_default())]
    }
}
