"""Which of a conversation's images a model is sent, and what its refusals teach."""

import base64
import re
import weakref
from collections.abc import Sequence

import attrs

from appliance.domain.messages import Image, Message
from appliance.models.failures import ProviderError
from appliance.models.history import is_blank

_PORTABLE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_TAKES_NONE = re.compile(
    r"(not|n't|no endpoints found that) (support|accept)s? \W?(image(s\b|_url|[ _](input|content))|vision|multi.?modal)"
    r"|\b(images|image(_url|[ _]inputs?| content)|vision|multi.?modal)\W{0,3} (is |are )?(not |un|only )supported"
    r"|not a (multi.?modal|vision) model|unknown variant \W{0,2}image|required for image input"
    r"|content\W{0,3} must be a string",
    re.IGNORECASE,
)


class ImageFilter:
    def __init__(self, takes_images: bool | None) -> None:
        self._takes_images = takes_images
        # By identity and weakly, so that an entry lasts only as long as its conversation is in memory.
        self._accepted: weakref.WeakValueDictionary[int, Image] = weakref.WeakValueDictionary()
        self._refused: weakref.WeakValueDictionary[int, Image] = weakref.WeakValueDictionary()

    def sendable(self, messages: Sequence[Message]) -> list[Message]:
        """The messages, with a line of text for each image that the model cannot be sent."""
        return [self._filtered(message) if message.images else message for message in messages]

    def note_accepted(self, sent: Sequence[Message]) -> None:
        self._accepted.update(_images_of(sent))

    def adapt(self, sent: Sequence[Message], complaint: ProviderError) -> bool:
        """Learn from a refused request. True if the next one will differ."""
        if not (images := _images_of(sent)):
            return False
        # Whatever the status: llama.cpp and Ollama say this with 500, and OpenRouter with 404.
        if _TAKES_NONE.search(complaint.text):
            if self._takes_images is None:
                self._takes_images = False
            return not self._takes_images
        if complaint.status not in (400, 415, 422) or "image" not in complaint.text.lower():
            return False
        # One damaged or oversized image must neither end its conversation nor blind the others.
        self._refused.update({key: image for key, image in images.items() if key not in self._accepted} or images)
        return True

    def _filtered(self, message: Message) -> Message:
        kept, lines = [], [] if is_blank(message.text) else [message.text]
        for image in message.images:
            if reason := self._objection(image):
                lines.append(f"[An image was left out: {reason}.]")
            else:
                kept.append(image)
        return attrs.evolve(message, text="\n".join(lines), images=tuple(kept))

    def _objection(self, image: Image) -> str | None:
        if self._takes_images is False:
            return "this model does not take images"
        if image.media_type not in _PORTABLE_TYPES:
            return "models take only JPEG, PNG, GIF and WebP"
        return "the provider refused it" if id(image) in self._refused else None


def in_base64(image: Image) -> str:
    return base64.b64encode(image.data).decode()


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{in_base64(image)}"


def _images_of(messages: Sequence[Message]) -> dict[int, Image]:
    return {id(image): image for message in messages for image in message.images}
