//! The settings that shape trees, costs and findings. Collectors publish theirs, so that a reader
//! shows what their own dashboards would.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use swarm_bucket::CollectorStatus;
use swarm_model::handoff::HandoffTool;
use swarm_model::{Prices, Rates};
use swarm_stitcher::{Budget, RouteRule, Rules};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TeamSettings {
    /// Of several with one name, the first counts.
    pub handoff_tools: Vec<HandoffTool>,
    pub routes: Vec<RouteRule>,
    /// By the model's name, in lower case.
    pub prices: BTreeMap<String, Rates>,
    pub token_budget: Option<i64>,
    pub cost_budget: Option<f64>,
}

impl TeamSettings {
    pub fn into_rules(self) -> Rules {
        let budget = Budget { tokens: self.token_budget, usd: self.cost_budget };
        Rules::new(self.handoff_tools, Prices::new(self.prices), budget).with_routes(self.routes)
    }

    /// Adds what the collectors set and these leave open. Also returns a sentence for each
    /// disagreement: this reader's own value wins, and then that of the first collector by name.
    pub fn with_published(
        mut self,
        collectors: &BTreeMap<String, CollectorStatus>,
    ) -> (Self, Vec<String>) {
        let own = self.values().map(|(what, value)| (what, (value, "this reader")));
        let (mut in_force, mut differences) = (BTreeMap::from_iter(own), Vec::new());
        for (name, status) in collectors.iter().filter(|(_, status)| !status.settings.is_null()) {
            let Ok(theirs) = Self::deserialize(&status.settings) else {
                differences
                    .push(format!("cannot read the settings of {name}; is it a newer swarm?"));
                continue;
            };
            for (what, value) in theirs.values() {
                match in_force.entry(what) {
                    Entry::Vacant(open) => _ = open.insert((value, name)),
                    Entry::Occupied(set) if set.get().0 == value => {}
                    Entry::Occupied(set) => {
                        let (what, (_, owner)) = (set.key(), set.get());
                        differences
                            .push(format!("{name} differs on {what}; using that of {owner}"));
                    }
                }
            }
            self.fill_from(theirs);
        }
        (self, differences)
    }

    fn fill_from(&mut self, other: Self) {
        for tool in other.handoff_tools {
            if self.handoff_tools.iter().all(|own| name_of(own) != name_of(&tool)) {
                self.handoff_tools.push(tool);
            }
        }
        for route in other.routes {
            if !self.routes.contains(&route) {
                self.routes.push(route);
            }
        }
        for (model, rates) in other.prices {
            self.prices.entry(model).or_insert(rates);
        }
        self.token_budget = self.token_budget.or(other.token_budget);
        self.cost_budget = self.cost_budget.or(other.cost_budget);
    }

    /// Each thing that is set, named for a person.
    fn values(&self) -> impl Iterator<Item = (String, Value)> + use<> {
        let tools =
            self.handoff_tools.iter().map(|it| (format!("the tool {}", name_of(it)), json!(it)));
        let prices =
            self.prices.iter().map(|(model, it)| (format!("the price of {model:?}"), json!(it)));
        let budgets = [
            ("the token budget".into(), json!(self.token_budget)),
            ("the cost budget".into(), json!(self.cost_budget)),
        ];
        Vec::from_iter(tools.chain(prices).chain(budgets))
            .into_iter()
            .filter(|(_, it)| !it.is_null())
    }
}

fn name_of(tool: &HandoffTool) -> Value {
    json!(tool)["name"].take()
}
