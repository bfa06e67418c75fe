"""The script as a model, slowed down for a person to follow."""

import re
from collections.abc import Callable

import trio

from appliance.eval.demo.scenario import MODEL_NAME
from appliance.eval.demo.script import next_line
from appliance.eval.scripted import ScriptedModel
from appliance.models.model import Prompt, Reply

_THINKING_SECONDS = 0.7
_WORD_SECONDS = 0.04


class DemoModel(ScriptedModel):
    def __init__(self, pace: float = 1.0) -> None:
        """`pace` stretches its pauses, and 0 leaves them out."""
        super().__init__(next_line, name=MODEL_NAME)
        self._pace = pace

    async def generate(self, prompt: Prompt, on_text: Callable[[str], None]) -> Reply:
        await trio.sleep(_THINKING_SECONDS * self._pace)
        reply = await super().generate(prompt, lambda text: None)
        for word in re.findall(r"\S+\s*", reply.text):
            on_text(word)
            await trio.sleep(_WORD_SECONDS * self._pace)
        return reply
