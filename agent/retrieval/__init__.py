"""One text index in SQL, for recall, knowledge search and web search.

BM25 over stemmed words and Chinese characters and bigrams; hybrid when given `Embeddings`.

    index = Index(database, settings, embeddings=None)
    pages = Collection("web", thread=thread_key)     # or Collection(f"user:{user_id}")

    # The slow part (terms, embeddings) comes before the transaction.
    batch = await index.prepare([Passage(c.text, url, start=c.start) for c in chunks(text)])

    def save(connection):                            # commits with your own records
        remove(connection, pages, [url])
        add(connection, pages, batch)

    await database.write(save)

    found = await index.search(pages, "a question", k=10)
    found.hits                                       # `Hit`s, best first
    found.degraded, batch.degraded                   # reasons; empty when all is well

A `Passage` with `thread` and `seq` points into that journal row's text, from `start`. Its text is
not stored again, so its hits have none, and it is found only while the row is live.

Adding the same passage twice indexes it twice. Guard against that with a record of your own in
the same transaction: `lock(connection, collection)` first makes check-then-add safe. When an
embedding fails the words are still indexed, and `index.embed_missing` makes up for it later.

Erasure: a collection with a `thread` goes with that thread by cascade. A collection that spans
threads packs their terms together, so `forget_threads` must run before a thread's row is deleted.
To erase a user, `drop` the collection first, which spares repacking it for each thread.

`chunks` cuts a text into passages, and `excerpt` shortens one around what a query asks for.
"""

from agent.retrieval.chunking import Chunk, chunks, excerpt, mentions
from agent.retrieval.index import MAX_QUERY_CHARS, Index
from agent.retrieval.records import Batch, Collection, Found, Hit, Passage
from agent.retrieval.writing import add, drop, forget_threads, lock, remove

__all__ = [
    "MAX_QUERY_CHARS",
    "Batch",
    "Chunk",
    "Collection",
    "Found",
    "Hit",
    "Index",
    "Passage",
    "add",
    "chunks",
    "drop",
    "excerpt",
    "forget_threads",
    "lock",
    "mentions",
    "remove",
]
