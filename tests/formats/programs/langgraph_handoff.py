"""One LangGraph agent hands a request to another, by a tool that returns a `Command`."""

import sys
from typing import Annotated

from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, create_react_agent
from langgraph.types import Command
from openinference.instrumentation.langchain import LangChainInstrumentor
from scripted import ANSWER, QUESTION, serve_model, tracer_provider


@tool
def transfer_to_billing(
    state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
) -> Command:
    """Passes the request to billing."""
    messages = [*state["messages"], ToolMessage("Transferred.", tool_call_id=call_id)]
    return Command(goto="billing", graph=Command.PARENT, update={"messages": messages})


@tool
def refund(order: int) -> str:
    """Refunds an order."""
    return f"refunded {order}"


provider = tracer_provider(sys.argv[1])
LangChainInstrumentor().instrument(tracer_provider=provider)

model = ChatOpenAI(model="gpt-4o", base_url=serve_model(), api_key="none")
team = StateGraph(MessagesState)
team.add_node(create_react_agent(model, [transfer_to_billing], name="triage"))
team.add_node(create_react_agent(model, [refund], name="billing"))
team.add_edge(START, "triage")

result = team.compile().invoke({"messages": [{"role": "user", "content": QUESTION}]})
assert result["messages"][-1].content == ANSWER
provider.shutdown()
