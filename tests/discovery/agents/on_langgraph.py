from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from prompts import PLANNER, SOLVER, look_up

model = ChatOpenAI(model="gpt-4o")


def plan(state):
    return {"messages": [("user", model.invoke([("system", PLANNER), *state["messages"]]).text)]}


def solve(state):
    messages = [("system", SOLVER), *state["messages"]]
    return {"messages": [model.bind_tools([look_up]).invoke(messages)]}


graph = StateGraph(MessagesState).add_sequence([plan, solve]).add_edge(START, "plan")
graph.add_node("tools", ToolNode([look_up])).add_edge("tools", "solve")
app = graph.add_conditional_edges("solve", tools_condition).compile()


def support_agent(ticket):
    return app.invoke({"messages": [("user", ticket)]})["messages"][-1].text
