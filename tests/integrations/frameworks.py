"""Each framework's own agent loop and test model, behind one face.

A script is the model's replies: each a list of `(name, arguments)`, or an exception to raise.
After a run, `told` is what the model last heard of each call, and `offered` its tools' names.
"""

import json

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import WrapperToolset

import sergent.integrations


def numbered(script):
    for turn, reply in enumerate(script):
        is_calls = isinstance(reply, list)
        yield [(f"call_{turn}_{n}", *call) for n, call in enumerate(reply)] if is_calls else reply


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


class PydanticAI:
    def __init__(self, tx, *script, before=None):
        """`before` is awaited with each call's ID, from the framework's own kind of hook."""
        replies = numbered(script)

        async def reply(messages, info):
            parts = [part for message in messages for part in message.parts]
            returns = [part for part in parts if isinstance(part, ToolReturnPart)]
            self.told = [part.content for part in returns]
            self.failed = [part.outcome == "failed" for part in returns]
            self.offered = [tool.name for tool in info.function_tools]
            calls = next(replies, [])
            if isinstance(calls, Exception):
                raise calls
            parts = [ToolCallPart(name, as_text(given), id) for id, name, given in calls]
            return ModelResponse(parts or [TextPart("Finished.")])

        class Hooked(WrapperToolset):
            async def call_tool(self, name, tool_args, ctx, tool):
                await before(ctx.tool_call_id)
                return await super().call_tool(name, tool_args, ctx, tool)

        toolset = sergent.integrations.pydantic_ai.toolset(tx)
        toolsets = [Hooked(toolset) if before else toolset]
        self.agent = pydantic_ai.Agent(FunctionModel(reply), toolsets=toolsets)

    async def run(self):
        return (await self.agent.run("Do it")).output

    def run_sync(self):
        return self.agent.run_sync("Do it").output


class OpenAIAgents:
    def __init__(self, tx, *script, before=None):
        class Hooks(agents.AgentHooks):
            async def on_tool_start(self, context, agent, tool):
                await before(context.tool_call_id)

        replies = [
            calls
            if isinstance(calls, Exception)
            else [function_call(name, given, call_id=id) for id, name, given in calls]
            for calls in numbered(script)
        ]
        self.model = ScriptedModel([*replies, [assistant_message("Finished.")]])
        tools = sergent.integrations.openai_agents.tools(tx)
        self.agent = agents.Agent("Clerk", model=self.model, tools=tools, hooks=before and Hooks())

    @property
    def told(self):
        return [item["output"] for item in self.model.last_call.input if "output" in item]

    @property
    def offered(self):
        return [tool.name for tool in self.model.last_call.tools]

    async def run(self, **options):
        return (await agents.Runner.run(self.agent, "Do it", **options)).final_output

    def run_sync(self):
        return agents.Runner.run_sync(self.agent, "Do it").final_output


class LangChain:
    REQUEST = {"messages": [("user", "Do it")]}

    def __init__(self, tx, *script, before=None, middleware=()):
        def replies():
            for calls in numbered(script):
                if isinstance(calls, Exception):
                    raise calls
                made = [{"id": id, "name": name, "args": given} for id, name, given in calls]
                yield AIMessage("", tool_calls=made)
            yield AIMessage("Finished.")

        class Model(GenericFakeChatModel):
            def bind_tools(model, tools, **options):
                self.offered = [tool.name for tool in tools]
                return model

            def _generate(model, messages, *rest, **options):
                answers = [each for each in messages if isinstance(each, ToolMessage)]
                self.told = [each.content for each in answers]
                self.failed = [each.status == "error" for each in answers]
                return super()._generate(messages, *rest, **options)

        @wrap_tool_call
        async def hook(request, handler):
            await before(request.tool_call["id"])
            return await handler(request)

        tools = sergent.integrations.langchain.tools(tx)
        middleware = [hook] if before else middleware
        self.agent = create_agent(Model(messages=replies()), tools, middleware=middleware)

    async def run(self, **config):
        return (await self.agent.ainvoke(self.REQUEST, config))["messages"][-1].content

    def run_sync(self):
        return self.agent.invoke(self.REQUEST)["messages"][-1].content


FRAMEWORKS = [PydanticAI, OpenAIAgents, LangChain]
