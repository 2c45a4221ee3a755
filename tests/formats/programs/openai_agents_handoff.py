"""One agent of the OpenAI Agents SDK hands a request to another."""

import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from scripted import ANSWER, QUESTION, serve_model, tracer_provider


@function_tool
def refund(order: int) -> str:
    """Refunds an order."""
    return f"refunded {order}"


provider = tracer_provider(sys.argv[1])
# Being exclusive removes the SDK's own exporter, which would send the trace to OpenAI.
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider, exclusive_processor=True)

model = OpenAIChatCompletionsModel("gpt-4o", AsyncOpenAI(base_url=serve_model(), api_key="none"))
billing = Agent(name="billing", instructions="Handle refunds.", model=model, tools=[refund])
triage = Agent(name="triage", instructions="Route the request.", model=model, handoffs=[billing])

assert Runner.run_sync(triage, QUESTION).final_output == ANSWER
provider.shutdown()
