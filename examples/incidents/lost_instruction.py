"""Summarising at turn 18 drops what the user asked for at turn 1. The fix: the summary keeps standing requests."""

from loop import FIXED, Agent

LONGEST_HISTORY = 34
KEPT = 4
PARTS = ["saddle", "chain", "bell", "pump", "lock", "helmet", "rack", "lamp", "tyre"]

agent = Agent("You quote prices for a bicycle shop.")
agent.ask("Always give prices in euros, never in dollars.")
for question in [f"How much is a {quality} {part}?" for quality in ("basic", "racing") for part in PARTS]:
    if len(agent.messages) > LONGEST_HISTORY:
        summariser = Agent("You summarise chats." + " Keep standing requests word for word." * FIXED)
        summary = summariser.ask("Shorten this:\n" + "\n".join(f"> {m['content']}" for m in agent.messages[1:-KEPT]))
        agent.messages[1:-KEPT] = [{"role": "user", "content": f"Summary so far: {summary}"}]
    answer = agent.ask(question)
print(answer)
