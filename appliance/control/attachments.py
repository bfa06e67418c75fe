"""Files that come with a request. They are stored first, and reach the workspace when the run reads it."""

import io
from collections.abc import Sequence

from appliance.domain.errors import InvalidRequest, TooLarge
from appliance.domain.messages import StoredFile
from appliance.domain.requests import MAX_ATTACHED_BYTES, MAX_ATTACHMENTS, Attachment, is_id
from appliance.storage.blobs import Blobs


def check_attachments(attachments: Sequence[Attachment]) -> None:
    if len(attachments) > MAX_ATTACHMENTS or sum(len(each.data) for each in attachments) > MAX_ATTACHED_BYTES:
        raise TooLarge(f"a request may bring {MAX_ATTACHMENTS} attachments, of {MAX_ATTACHED_BYTES >> 20} MB together")
    for each in attachments:
        if not is_id(each.name) or len(each.name.encode()) > 200 or each.name.lower() == ".git":
            raise InvalidRequest(f"an attachment's name is a file name without a folder, not {each.name[:100]!r}")


def store_attachments(blobs: Blobs, attachments: Sequence[Attachment]) -> list[StoredFile]:
    return [StoredFile(each.name, *blobs.put(io.BytesIO(each.data)), _shown_as(each.data)) for each in attachments]


def _shown_as(data: bytes) -> str | None:
    from appliance.sandbox.files.reading import MAX_IMAGE_BYTES, image_type

    return image_type(data) if len(data) <= MAX_IMAGE_BYTES else None
