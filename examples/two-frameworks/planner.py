"""A LangGraph agent that asks another agent, in another process. No trace context crosses."""

import os
import subprocess
import sys
from pathlib import Path

import scripted_model
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openinference.instrumentation.langchain import LangChainInstrumentor
from tracing import tracer_provider


def ask_reviewer(request: str) -> str:
    """Asks the reviewer, and waits for the answer."""
    reviewer = [sys.executable, str(Path(__file__).with_name("reviewer.py")), request]
    return subprocess.check_output(reviewer, text=True).strip()


os.environ.update(OPENAI_BASE_URL=scripted_model.serve(), OPENAI_API_KEY="none")
LangChainInstrumentor().instrument(tracer_provider=tracer_provider("planner"))

model = ChatOpenAI(model="gpt-4o-mini").bind_tools([ask_reviewer])
graph = StateGraph(MessagesState)
graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([ask_reviewer]))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", tools_condition)
graph.add_edge("tools", "think")

result = graph.compile().invoke({"messages": [("user", "Are the release notes ready?")]})
print(result["messages"][-1].content)
