"""A LangGraph agent whose tool fails, under one of two tracers: COLLECTOR TRACER."""

import os
import sys

from langchain_core.tools import ToolException, tool
from langchain_core.tracers.langchain import get_client
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry import trace
from scripted import QUESTION, SCRIPT, serve_model, tracer_provider


@tool
def refund(order: int) -> str:
    """Refunds an order."""
    raise ToolException(f"Заказа {order} нет")


collector, tracer = sys.argv[1:]
provider, model_url = tracer_provider(collector), serve_model()
trace.set_tracer_provider(provider)
if tracer == "openinference":
    LangChainInstrumentor().instrument()
else:
    switches = ["LANGSMITH_TRACING", "LANGSMITH_OTEL_ENABLED", "LANGSMITH_OTEL_ONLY"]
    # Whatever LangSmith's client would ask of its own service stays on this machine.
    os.environ.update(dict.fromkeys(switches, "true"), LANGSMITH_ENDPOINT=model_url)

# There is no second agent to transfer to.
del SCRIPT[0]
refund.handle_tool_error = True
model = ChatOpenAI(model="gpt-4o", base_url=model_url, api_key="none")
create_react_agent(model, [refund]).invoke({"messages": [("user", QUESTION)]})
if tracer == "langsmith":
    get_client().flush()
provider.shutdown()
