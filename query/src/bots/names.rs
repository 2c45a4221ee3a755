//! Which bot a person means by a name.

use itertools::Itertools;
use swarm_index::View;
use swarm_model::bot;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;

use crate::{Result, health};

const NAME_WIDTH: usize = 64;
/// How many bots the hint after an unknown name lists.
const BOTS_NAMED: usize = 20;

/// The name of the bot that a person means.
pub(crate) fn named(view: &View, name: &str) -> Result<String> {
    find(view, name, ErrorKind::NotFound)
}

/// Refuses a filter that names no bot, since its empty answer would pass for good news.
pub(crate) fn refuse_unknown(view: &View, name: Option<&str>) -> Result<()> {
    name.map_or(Ok(()), |name| find(view, name, ErrorKind::Input).map(drop))
}

fn find(view: &View, name: &str, kind_of_failure: ErrorKind) -> Result<String> {
    let mut bots = view.bots()?;
    if !bots.iter().any(|it| it == name) {
        // A bot may send heartbeats long before its first turn. Any instant gives their names.
        bots.extend(health::of_team(view, 0)?.into_iter().map(|it| it.bot));
    }
    let alike = bots.iter().filter(|it| bot::is_same(name, it));
    alike.min_by_key(|it| *it != name).cloned().ok_or_else(|| {
        let names = bots.iter().sorted().dedup().map(|it| one_line(it, NAME_WIDTH));
        let hint = match names.take(BOTS_NAMED).join(", ").as_str() {
            "" => "the store has no bots yet".to_owned(),
            names => format!("the store has {names}"),
        };
        let cause = format!("no bot is called {:?}", one_line(name, NAME_WIDTH));
        Problem::new(kind_of_failure, cause).hint(hint).into()
    })
}
