from common import new_client, play, stock, weather
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def agent():
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=new_client()))
    return Agent(model, tools=[weather, stock])


def directly(question):
    helper = agent()
    return helper.run_sync(question).output


async def node_by_node(question):
    helper = agent()
    async with helper.iter(question) as run:
        async for _ in run:
            pass
    return f"{run.result.output} ({helper.name})"


async def streamed(question):
    helper = agent()
    async with helper.run_stream(question) as result:
        return "".join([piece async for piece in result.stream_text(delta=True)])


play(sync=directly, asynchronous=node_by_node, streamed=streamed)
