//! What a trajectory's `final_metrics` add to its steps' own.

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;
use swarm_model::dialect::token_count;

use super::step::Step;
use super::trajectory::Trajectory;
use crate::notes::Notes;
use crate::spans::Attributes;

/// Steps whose costs are rounded can add up to this much of their total.
const ROUNDING: f64 = 1.05;

/// Shares the total cost among the steps by their tokens, where their own costs add up to more
/// than it, or are missing. A total may cover subagents too, so a larger one contradicts nothing.
pub fn share_cost(steps: &mut [Step], totals: &Value, notes: &mut Notes) {
    let Some(total_usd) = totals["total_cost_usd"].as_f64().filter(|usd| *usd > 0.0) else {
        return;
    };
    let mut calls = Vec::from_iter(steps.iter_mut().filter(|step| step.is_model_call()));
    let sum = |of: &dyn Fn(&Step) -> f64| calls.iter().map(|step| of(step)).sum::<f64>();
    let stated_usd = sum(&|step| step.metrics["cost_usd"].as_f64().unwrap_or(0.0));
    let (all_tokens, prompt_tokens) =
        (sum(&tokens), sum(&|step| count(&step.metrics["prompt_tokens"])));
    let total_prompt_tokens = token_count(&totals["total_prompt_tokens"]).map(|total| total as f64);
    let contradicts = stated_usd > total_usd * ROUNDING
        && total_prompt_tokens.is_none_or(|total| total >= prompt_tokens);
    let is_missing = stated_usd == 0.0 && total_prompt_tokens == Some(prompt_tokens);
    if all_tokens == 0.0 || !(contradicts || is_missing) {
        return;
    }
    if contradicts {
        notes.add(
            "the steps' costs add up to more than the total, which was shared among them instead",
        );
    }
    for step in calls.iter_mut().filter(|step| step.metrics.is_object()) {
        let share = total_usd * tokens(step) / all_tokens;
        step.metrics["stated_cost_usd"] =
            std::mem::replace(&mut step.metrics["cost_usd"], share.into());
    }
}

/// Whether `final_metrics` are all that the trajectory says about its tokens and cost.
pub fn stand_alone(trajectory: &Trajectory) -> bool {
    let has_usage =
        |step: &Step| tokens(step) > 0.0 || step.metrics["cost_usd"].as_f64() > Some(0.0);
    !trajectory.steps.iter().any(|step| step.is_model_call() && has_usage(step))
}

/// Makes the totals a turn's own usage, which counts because its calls have none.
pub fn describe(totals: &Value, model: Option<&str>, turn: &mut Span) {
    let stated = |name: &str| token_count(&totals[name]);
    if stated("total_prompt_tokens").max(stated("total_completion_tokens")) > Some(0) {
        turn.attributes.put("gen_ai.request.model", model);
        turn.attributes.put("gen_ai.usage.input_tokens", stated("total_prompt_tokens"));
        turn.attributes.put("gen_ai.usage.output_tokens", stated("total_completion_tokens"));
        turn.attributes.put("gen_ai.usage.cache_read.input_tokens", stated("total_cached_tokens"));
    }
    turn.attributes
        .put("llm.cost.total", totals["total_cost_usd"].as_f64().filter(|usd| *usd > 0.0));
}

fn tokens(step: &Step) -> f64 {
    let names = ["prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"];
    names.iter().map(|name| count(&step.metrics[name])).sum()
}

fn count(value: &Value) -> f64 {
    token_count(value).unwrap_or(0) as f64
}
