//! The agent frameworks of a mixed team, and the plumbing that each puts around a turn's work.

use std::ops::Range;

use rand::prelude::*;

use crate::scene::{Kind, Step, Turn};
use crate::script::BotIndex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framework {
    /// Microsoft Agent Framework behind an A2A server: dozens of spans with no attributes.
    Microsoft,
    /// Each step of its workflow repeats a message, in OpenInference's attributes.
    LlamaIndex,
    /// Its runtime traces every message that it delivers, under a name that holds an id.
    AutoGen,
    /// It has no plumbing, but the turn's span repeats the whole conversation.
    PydanticAi,
}

/// The names of the spans that come with one step of a turn.
#[derive(Default)]
struct Plumbing {
    /// Its ancestors, the outermost first.
    around: &'static [&'static str],
    /// Brief spans at its start.
    beside: &'static [&'static str],
}

const A2A_SERVER: &[&str] = &[
    "routes.jsonrpc_dispatcher.JsonRpcDispatcher.handle_requests",
    "routes.jsonrpc_dispatcher.JsonRpcDispatcher._process_non_streaming_request",
    "routes.jsonrpc_dispatcher.JsonRpcDispatcher._handle_send_message",
    "request_handlers.default_request_handler_v2.DefaultRequestHandlerV2.on_message_send",
    "request_handlers.default_request_handler_v2.DefaultRequestHandlerV2._setup_active_task",
];
const A2A_TASK: &[&str] = &[
    "events.event_queue_v2.EventQueueSource.tap",
    "events.event_queue_v2.EventQueueSource._dispatch_loop",
    "events.event_queue_v2.EventQueueSource._join_incoming_queue",
    "events.event_queue_v2.EventQueueSource.remove_sink",
    "events.event_queue_v2.EventQueueSource.close",
    "routes.jsonrpc_dispatcher.JsonRpcDispatcher._create_response",
];
const A2A_EVENT: &[&str] = &[
    "events.event_queue_v2.EventQueueSource.enqueue_event",
    "events.event_queue_v2.EventQueueSource._deliver_to_sink",
    "events.event_queue_v2.EventQueueSource.enqueue_event",
    "events.event_queue_v2.EventQueueSource._deliver_to_sink",
    "events.event_queue_v2.EventQueueSource.dequeue_event",
    "events.event_queue_v2.EventQueueSource.task_done",
];
const AUTOGEN_DELIVERY: &[&str] = &["create", "publish", "process", "process", "process"];

impl Framework {
    pub fn of(bot: BotIndex) -> Self {
        [Self::Microsoft, Self::LlamaIndex, Self::AutoGen, Self::PydanticAi][bot % 4]
    }

    pub fn scope(self) -> &'static str {
        match self {
            Self::Microsoft => "agent_framework",
            Self::LlamaIndex => "openinference.instrumentation.llama_index",
            Self::AutoGen => "autogen SingleThreadedAgentRuntime",
            Self::PydanticAi => "pydantic-ai",
        }
    }

    fn plumbing(self, kind: &Kind) -> Plumbing {
        let (around, beside): (&[_], &[_]) = match (self, kind) {
            (Self::Microsoft, Kind::Turn) => (A2A_SERVER, A2A_TASK),
            (Self::Microsoft, _) => (&[], A2A_EVENT),
            (Self::LlamaIndex, Kind::Model { .. }) => (
                &["BaseWorkflowAgent.run_agent_step"],
                &[
                    "BaseWorkflowAgent.setup_agent",
                    "OpenAI._prepare_chat_with_tools",
                    "BaseWorkflowAgent.parse_agent_output",
                ],
            ),
            (Self::LlamaIndex, Kind::Tool { .. }) => {
                (&["BaseWorkflowAgent.call_tool"], &["BaseWorkflowAgent.aggregate_tool_results"])
            }
            (Self::AutoGen, Kind::Turn) => (&["publish", "process"], &["create"]),
            (Self::AutoGen, _) => (&[], AUTOGEN_DELIVERY),
            (Self::LlamaIndex | Self::PydanticAi, _) => return Plumbing::default(),
        };
        Plumbing { around, beside }
    }
}

/// Adds the plumbing of its bot's framework to a finished turn.
pub fn add_plumbing(turn: &mut Turn, rng: &mut StdRng) {
    let framework = Framework::of(turn.bot);
    for mut step in std::mem::take(&mut turn.steps) {
        let Plumbing { around, beside } = framework.plumbing(&step.kind);
        let message = match step.kind {
            Kind::Model { answer, .. } => answer,
            Kind::Tool { result } => result,
            _ => turn.history_len,
        };
        let brief: Vec<_> = beside.iter().map(|_| moment_in(&step.time, rng)).collect();
        let mut add = |name, parent_id, time| {
            let (id, kind) = (rng.random_range(1..=u64::MAX), Kind::Plumbing { name, message });
            turn.steps.push(Step { id, parent_id, time, kind, is_lost: false });
            id
        };
        for &name in around {
            step.parent_id = add(name, step.parent_id, step.time.clone());
        }
        for (&name, time) in beside.iter().zip(brief) {
            add(name, step.parent_id, time);
        }
        turn.steps.push(step);
    }
}

/// Under a millisecond, which is shorter than any step.
fn moment_in(time: &Range<u64>, rng: &mut StdRng) -> Range<u64> {
    let start = time.start + rng.random_range(0..500_000);
    start..start + rng.random_range(10_000..500_000)
}
