"""An agent of the OpenAI Agents SDK, which answers the request on its command line."""

import sys

from agents import Agent, Runner, function_tool, set_default_openai_api
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from tracing import tracer_provider


def read_changelog() -> str:
    """Reads the changelog."""
    return "Added CSV export. Fixed retries."


# This also replaces the SDK's own tracing, which would go to OpenAI.
OpenAIAgentsInstrumentor().instrument(tracer_provider=tracer_provider("reviewer"))
set_default_openai_api("chat_completions")

reviewer = Agent(name="reviewer", model="gpt-4o-mini", tools=[function_tool(read_changelog)])
print(Runner.run_sync(reviewer, sys.argv[1]).final_output)
