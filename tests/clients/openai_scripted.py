"""Runs a program of the OpenAI Agents SDK with a scripted model: openai_scripted.py PROGRAM CALLS

The model makes the calls in order, and its last message is the tools' outputs as JSON.
"""

import json
import sys

from agents import set_tracing_disabled
from agents.models.multi_provider import MultiProvider
from agents.testing import ModelCall, ModelStep, ScriptedModel, assistant_message, function_call


def report(call: ModelCall) -> list[object]:
    outputs = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
    return [assistant_message(json.dumps([output[0]["text"] for output in outputs]))]


calls = json.loads(sys.argv[2])
steps = [[function_call(name, arguments, call_id=f"call-{index}")] for index, (name, arguments) in enumerate(calls)]
model = ScriptedModel([*steps, ModelStep.respond(report)])
MultiProvider.get_model = lambda *_: model
set_tracing_disabled(True)
exec(sys.argv[1])
