"""What goes into the cache: all that a checkpoint refers to, sealed with SQL's rows for it.

The seal opens only for the same checkpoint with the same pending writes. So one comparison turns
away what is old, damaged or somebody else's, before any of it is decoded.
"""

import hashlib
import hmac
from base64 import b64decode, b64encode

from langgraph.checkpoint.serde.base import SerializerProtocol
from ormsgpack import packb, unpackb

from agent.checkpoint.compression import compress, decompress
from agent.checkpoint.queries import Head
from agent.checkpoint.values import Parts

# More would not reach Redis within a short timeout.
MAX_SEALED_BYTES = 4 * 2**20
_SEAL_BYTES = hashlib.sha256().digest_size


def seal(head: Head, parts: Parts, serde: SerializerProtocol) -> str | None:
    """ASCII, which any saver returns as it was given. None if it would be too large."""
    messages = [(seq, *serde.dumps_typed(message)) for seq, message in parts.messages.items()]
    packed = packb([list(parts.values.items()), messages])
    if len(packed) > MAX_SEALED_BYTES:
        return None
    content = compress(packed)
    return b64encode(_seal_of(head, content) + content).decode()


def unseal(head: Head, sealed: object, serde: SerializerProtocol) -> Parts | None:
    try:
        data = b64decode(sealed)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    found, content = data[:_SEAL_BYTES], data[_SEAL_BYTES:]
    if not hmac.compare_digest(found, _seal_of(head, content)):
        return None
    values, messages = unpackb(decompress(content))
    return Parts(dict(values), {seq: serde.loads_typed((t, data)) for seq, t, data in messages})


def _seal_of(head: Head, content: bytes) -> bytes:
    stored = head.stored
    writes = [(slot, *write) for slot, write in sorted(stored.writes.items())]
    rows = packb([head.token, stored.id, tuple(stored.body), writes])
    return hmac.digest(rows, content, "sha256")
