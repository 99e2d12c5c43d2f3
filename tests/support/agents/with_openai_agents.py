from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from common import new_client, play, stock, weather

set_tracing_disabled(True)


def agent():
    model = OpenAIResponsesModel("gpt-4o", new_client())
    return Agent("helper", model=model, tools=[function_tool(weather), function_tool(stock)])


async def in_a_task(question):
    return (await Runner.run(agent(), question, max_turns=200)).final_output


async def streamed(question):
    result = Runner.run_streamed(agent(), question, max_turns=200)
    async for _ in result.stream_events():
        pass
    return result.final_output


play(
    sync=lambda question: Runner.run_sync(agent(), question, max_turns=200).final_output,
    asynchronous=in_a_task,
    streamed=streamed,
)
