"""Shapes that several dialects share."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from glassloop.core import jsonio
from glassloop.core.calls import Entry, Failure
from glassloop.core.jsonio import Encoded, Object, as_text, obj, objects, string
from glassloop.core.messages import Message, Opaque, Part, Reasoning, Refusal, Text, ToolDefinition

_ERROR_CODE = re.compile(r"[A-Za-z][\w.\-]{0,63}")
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


class Body:
    """A request's body, cut into the entries that tend to be sent again. Only the rest is decoded."""

    def __init__(self, fields: Mapping[str, Encoded], history_slot: str, prompt_slots: Sequence[str] = ()):
        remaining = dict(fields)
        tools = [Entry("field", s, remaining.pop(s)) for s in ("tools", "functions") if s in remaining]
        self.history = [Entry("field", s, remaining.pop(s)) for s in prompt_slots if s in remaining]
        if (raw := remaining.pop(history_slot, None)) is not None:
            messages = [Entry("message", history_slot, item) for item in jsonio.split_array(raw)]
            self.history += messages or [Entry("field", history_slot, raw)]
        rest = b"{%b}" % b",".join(b"%b:%b" % (jsonio.dumps(k), bytes(v)) for k, v in remaining.items())
        self.setup = [Entry("parameters", "", rest), *tools]
        self.values: Object = jsonio.loads(rest)

    def model(self, path: str) -> str:
        deployment = _DEPLOYMENT.search(path)
        return string(self.values.get("model")) or (unquote(deployment[1]) if deployment else "")

    def parameters(self, **extra: Any) -> dict[str, Any]:
        values = self.values
        stop = values.get("stop", values.get("stop_sequences"))
        found = {
            "max_tokens": jsonio.count(
                values.get("max_completion_tokens"), values.get("max_output_tokens"), values.get("max_tokens")
            ),
            "choice.count": jsonio.count(values.get("n")),
            "seed": values["seed"] if type(values.get("seed")) is int else None,
            "stop_sequences": [stop] if isinstance(stop, str) else [string(s) for s in jsonio.array(stop)],
            **{
                name: float(values[name])
                for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
                if type(values.get(name)) in (int, float)
            },
            **extra,
        }
        return {name: value for name, value in found.items() if value not in (None, "", [])}

    def user(self) -> str:
        values = self.values
        return string(
            values.get("safety_identifier") or values.get("user") or obj(values.get("metadata")).get("user_id")
        )

    def forces_tool(self) -> bool:
        choice = obj(self.values.get("tool_choice") or self.values.get("function_call"))
        return "name" in choice or "name" in obj(choice.get("function"))


def role_of(message: Object) -> str:
    role = string(message.get("role"))
    return {"developer": "system", "function": "tool"}.get(role, role) or "user"


def output_type(response_format: Any) -> str:
    kind = string(obj(response_format).get("type"))
    return "json" if kind.startswith("json") else "text" if kind == "text" else ""


def content_parts(content: Any) -> list[Part]:
    """Content that is a string, or a list of typed blocks."""
    if not isinstance(content, list):
        return [Text(as_text(content))] if content else []
    return [content_part(block) if isinstance(block, dict) else Text(as_text(block)) for block in content]


def content_part(block: Object) -> Part:
    kind = string(block.get("type"))
    if kind in ("text", "input_text", "output_text"):
        return Text(string(block.get("text")))
    if kind == "thinking":
        return Reasoning(flatten(block.get("thinking")))
    if kind == "refusal":
        return Refusal(string(block.get("refusal")))
    return Opaque(kind or "unknown", block)


def flatten(content: Any) -> str:
    """Content as plain text, with a mark for each block that is not text."""
    parts = content_parts(content)
    if all(isinstance(part, Opaque) and part.kind == "unknown" for part in parts):
        return as_text(content)
    return "".join(f"[{p.kind}]" if isinstance(p, Opaque) else getattr(p, "text", "") for p in parts)


def tool_definitions(tools: Any) -> Message:
    definitions = []
    for tool in objects(tools):
        kind = string(tool.get("type"))
        spec = obj(tool.get(kind)) or tool
        schema = spec.get("parameters", spec.get("input_schema"))
        definitions.append(ToolDefinition(string(spec.get("name")) or kind, string(spec.get("description")), schema))
    return Message("tools", tuple(definitions))


def read_failure(error: Any, default_type: str) -> Failure:
    """From the value of a body's `error` key."""
    fields = obj(error)
    codes = (string(fields.get(key)) for key in ("code", "type"))
    code = next((code for code in codes if _ERROR_CODE.fullmatch(code)), default_type)
    return Failure(code, string(fields.get("message")) or as_text(error))


def reported_failure(body: Object) -> Failure | None:
    """An error that arrived in spite of a status of 200."""
    return read_failure(body["error"], "provider_error") if body.get("error") else None
