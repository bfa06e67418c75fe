"""Drafts reach a client of another process on PostgreSQL."""

import trio

from appliance import open_control_plane
from appliance.eval import Reply, ScriptedModel
from tests.support.runtime import ME, PATIENCE, happens, open_runtime


class Typist(ScriptedModel):
    """Writes each piece when it is told to."""

    def __init__(self, *pieces):
        super().__init__(lambda messages: "")
        self.pieces = pieces
        self.go = [trio.Event() for _ in range(len(pieces) + 1)]
        self.wrote = [trio.Event() for _ in pieces]

    async def generate(self, prompt, on_text):
        for piece, go, wrote in zip(self.pieces, self.go, self.wrote, strict=False):
            await go.wait()
            on_text(piece)
            wrote.set()
        await self.go[-1].wait()
        return Reply("".join(self.pieces))


async def read_draft(stream, text, expected):
    with trio.fail_after(PATIENCE):
        while text != expected:
            for draft in (frame.data for frame in await anext(stream) if frame.kind == "draft"):
                assert draft["offset"] <= len(text)
                text = text[: draft["offset"]] + draft["text"]
    return text


async def test_a_client_elsewhere_gets_the_draft_so_far_and_then_its_pieces(postgres_database):
    # The second piece needs several notifications, of which two would be alike.
    first, second = "Before anyone looked. ", 'é\x00"😀' * 4000
    model = Typist(first, second)
    async with open_runtime(postgres_database, model=model) as runtime, open_control_plane(postgres_database) as other:
        await runtime.send()
        model.go[0].set()
        await happens(model.wrote[0])
        async with other.follow(ME, "s") as stream:
            text = await read_draft(stream, "", first)
            model.go[1].set()
            await read_draft(stream, text, first + second)
            async with other.follow(ME, "s") as late:
                await read_draft(late, "", first + second)
        model.go[2].set()
        assert (await other.wait(ME, "r")).answer == first + second
