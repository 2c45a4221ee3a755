//! The frame around every page, and the panels that the script fills.

use maud::{DOCTYPE, Markup, html};
use swarm_query::View;

use crate::site::{Result, revision_of};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Team,
    Trees,
    Sessions,
    Handoffs,
    Problems,
    Findings,
    Compare,
    Sql,
}

const SECTIONS: [(Section, &str, &str); 8] = [
    (Section::Team, "/", "Team"),
    (Section::Trees, "/trees", "Trees"),
    (Section::Sessions, "/sessions", "Sessions"),
    (Section::Handoffs, "/handoffs", "Handoffs"),
    (Section::Problems, "/problems", "Problems"),
    (Section::Findings, "/findings", "Findings"),
    (Section::Compare, "/compare", "Compare"),
    (Section::Sql, "/sql", "SQL"),
];

/// A page. `view` must be no newer than `content`, so that the script misses no change.
pub fn page(place: Option<(Section, &View)>, title: &str, content: Markup) -> Markup {
    let (current, view) = place.unzip();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · swarm" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/script.js" {}
            }
            body data-revision=[view.map(revision_of)] {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="/" { img src="/icon.svg" alt=""; "swarm" }
                    nav aria-label="Pages" {
                        @for (section, path, name) in SECTIONS {
                            a href=(path) aria-current=[(current == Some(section)).then_some("page")] { (name) }
                        }
                    }
                    form action="/trees" role="search" {
                        input #search type="search" name="search" aria-label="Search every message"
                            placeholder="Search messages, or paste an id";
                        kbd { "/" }
                    }
                    span #connection role="status" {}
                    button #theme type="button" aria-label="Switch between light and dark" title="Light or dark" {
                        svg viewBox="0 0 16 16" {
                            circle cx="8" cy="8" r="6.5" {}
                            path d="M8 1.5a6.5 6.5 0 0 1 0 13z" {}
                        }
                    }
                }
                main #main { (content) }
            }
        }
    }
}

/// A page about trees. While there are none, it says how to send the first span.
pub fn page_of_trees(
    section: Section,
    view: &View,
    title: &str,
    content: impl FnOnce() -> Result<Markup>,
) -> Result<Markup> {
    let content = if view.starts_since(0)?.is_some() { content()? } else { welcome() };
    Ok(page(Some((section, view)), title, content))
}

/// A part of a page that follows the store. With no content, it is fetched after the first paint.
pub fn live(source: &str, content: Option<Markup>) -> Markup {
    html! {
        div data-source=(source) data-live aria-busy=[content.is_none().then_some("true")] {
            (content.unwrap_or_default())
        }
    }
}

/// A part of a page that is fetched once, after the first paint.
pub fn deferred(source: &str) -> Markup {
    html! { div data-source=(source) aria-busy="true" {} }
}

/// A part of a page that is folded away, and fetched when it is first opened.
pub fn folded(summary: Markup, source: &str) -> Markup {
    html! { details.part { summary { (summary) } div data-folded=(source) aria-live="polite" {} } }
}

fn welcome() -> Markup {
    let ways = [
        ("Start a team of Hermes bots", "They are traced from their first message.", "swarm up"),
        (
            "Point your own agents here",
            "While swarm collect runs. This is its address, unless you gave it another.",
            "export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318",
        ),
        (
            "Import recordings",
            "Files, folders and archives of OTLP, ATIF or ATOF.",
            "swarm import PATH",
        ),
        (
            "Or look around first",
            "A simulated team, in a store and a dashboard of its own.",
            "swarm demo",
        ),
    ];
    html! {
        section #welcome {
            img src="/icon.svg" alt="";
            h1 { "No spans yet" }
            p.faint { "This page fills as soon as the first one arrives." }
            @for (title, remark, command) in ways {
                div.card { h2 { (title) } p.faint { (remark) } pre { (command) } }
            }
        }
    }
}
