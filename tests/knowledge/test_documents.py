import asyncio
import os
import sys

import docx
import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from agent import InvalidInput, Knowledge, Settings, retrieval
from agent.knowledge import Document

MANUAL = """\
# Shop manual

## Refunds
Money comes back within five days.

```sh
# not a heading
```
Gift cards are final.

## Delivery
### Abroad
Parcels cross borders in a week.
"""


@pytest.fixture
def kb(settings):
    return Knowledge(settings)


async def found(kb, query):
    return [hit.text for hit in (await kb.search(query)).hits]


def statuses(outcomes):
    return {os.path.basename(each.document_id): each.status for each in outcomes}


async def test_adding_again_replaces_and_every_handle_sees_it(database_url):
    kb, other = (Knowledge(Settings(database_url=database_url)) for _ in range(2))
    assert await found(other, "colour") == []
    assert (await kb.add("a", "The colour is red")).status == "added"
    assert await found(other, "colour") == ["The colour is red"]
    assert (await kb.add("a", "The colour is red")).status == "unchanged"
    assert (await other.search("colour")).cached
    assert (await kb.add("a", "The colour is blue\0")).status == "replaced"
    assert await found(other, "colour") == ["The colour is blue\0"]
    assert await kb.remove("a", "unknown") == 1
    assert await found(other, "colour") == []
    assert await other.documents() == []


async def test_two_imports_of_one_document_never_mix(database_url):
    handles = [Knowledge(Settings(database_url=database_url)) for _ in range(4)]
    await asyncio.gather(
        *(kb.add("a", f"# One\nshared v{n}\n# Two\nshared v{n}") for n, kb in enumerate(handles))
    )
    first, second = await found(handles[0], "shared")
    assert first[-2:] == second[-2:]


async def test_a_failed_import_leaves_the_old_document(database_url, monkeypatch):
    kb = Knowledge(Settings(database_url=database_url))
    await kb.add("a", "old words")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(retrieval, "add", lambda *_: 1 / 0)
        await kb.add("a", "new words")
    with pytest.raises(InvalidInput, match="no text"):
        await kb.add("a", " \n")
    assert await found(kb, "words") == ["old words"]
    assert (await kb.add("a", "new words")).status == "replaced"


async def test_hits_carry_their_source_and_headings(kb):
    await kb.add("manual", MANUAL, source="https://shop.test/manual")
    (hit,) = (await kb.search("gift card")).hits
    assert (hit.document_id, hit.source) == ("manual", "https://shop.test/manual")
    assert hit.heading == "Shop manual > Refunds"
    (hit,) = (await kb.search("parcel")).hits
    assert hit.heading == "Shop manual > Delivery > Abroad"


async def test_many_texts_in_order_with_the_last_of_an_id_standing(kb):
    new = map(Document, "abac", ["one", b"bytes", "two", "three"])
    outcomes = await kb.add_many(new)
    assert [each.status for each in outcomes] == ["added", "failed", "replaced", "added"]
    assert sorted(await found(kb, "one two three")) == ["three", "two"]
    assert [d.document_id for d in await kb.documents(limit=1, after="a")] == ["c"]


async def test_a_folder_goes_on_past_what_cannot_be_read(sqlite_url, tmp_path):
    kb = Knowledge(Settings(database_url=sqlite_url, knowledge_max_document_bytes=1000))
    files = {
        "a/README.md": MANUAL.encode(),
        "b/README.MD": b"Another file of that name",
        "latin.txt": "café".encode("latin-1"),
        "broken.pdf": b"%PDF-1.4 nothing",
        "broken.docx": b"not a zip",
        "huge.txt": b"x" * 1001,
        "photo.png": b"",
        ".git/secret.txt": b"hidden",
    }
    for name, data in files.items():
        (path := tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    (tmp_path / "private.txt").write_text("hidden")
    (tmp_path / "docs/link.txt").symlink_to(tmp_path / "private.txt")
    seen = []
    outcomes = await kb.add_files("docs", "missing.md", progress=seen.append)
    assert seen == outcomes
    assert statuses(outcomes) == {
        **dict.fromkeys(["README.md", "README.MD"], "added"),
        **dict.fromkeys(["latin.txt", "broken.pdf", "broken.docx", "huge.txt"], "failed"),
        "photo.png": "skipped",
        "link.txt": "skipped",
        "missing.md": "failed",
    }
    assert all(each.reason for each in outcomes if each.status != "added")
    assert await found(kb, "hidden") == []
    assert (await kb.search("parcels")).hits[0].source == "a/README.md"
    (tmp_path / "docs/b/README.MD").write_text("Edited")
    again = statuses(await kb.add_files(tmp_path / "docs"))
    assert (again["README.md"], again["README.MD"]) == ("unchanged", "replaced")


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
async def test_a_bom_and_other_line_ends_give_the_same_chunks(kb, tmp_path, newline):
    (tmp_path / "unix.md").write_bytes(MANUAL.encode())
    (tmp_path / "windows.md").write_bytes(MANUAL.replace("\n", newline).encode("utf-8-sig"))
    await kb.add_files("unix.md", "windows.md")
    one, other = (await kb.search("money")).hits
    assert (one.text, one.heading) == (other.text, other.heading)


async def test_html_keeps_short_answers_and_its_declared_encoding(kb, tmp_path):
    page = """<html><head><meta charset="gbk"><title>帮助</title></head><body>
        <nav>menu</nav><script>var code</script><!-- remark -->
        <h2>
          <a>退款</a></h2><ul><li>五天</li><li>Five <b>whole</b>
          days</li></ul><table><tr><td>Fee</td><td>none</td></tr></table></body></html>"""
    (tmp_path / "help.html").write_bytes(page.encode("gbk"))
    await kb.add_files("help.html")
    (hit,) = (await kb.search("退款")).hits
    assert hit.heading == "帮助 > 退款"
    assert " ".join(hit.text.split()) == "## 退款 五天 Five whole days Fee | none |"
    assert await found(kb, "menu code remark") == []


async def test_html_with_thousands_of_unclosed_tags_loses_nothing(kb, tmp_path):
    (tmp_path / "old.html").write_text("<div>line" * 5000 + "<p>Goodbye")
    await kb.add_files("old.html")
    assert await found(kb, "goodbye")


def write_pdf(path, *texts):
    def dictionary(**entries):
        return DictionaryObject({NameObject(f"/{k}"): value for k, value in entries.items()})

    font = dictionary(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    writer = PdfWriter()
    for text in texts:
        page = writer.add_blank_page(300, 300)
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F1=font))
        stream = DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    writer.write(path)


async def test_pdf_hits_name_their_page(kb, monkeypatch):
    write_pdf("terms.pdf", "Welcome", "The warranty lasts two years")
    write_pdf("scan.pdf", "")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pypdf", None)
        assert "`documents` extra" in (await kb.add_files("terms.pdf"))[0].reason
    _, scan = await kb.add_files("terms.pdf", "scan.pdf")
    assert "OCR" in scan.reason
    assert (await kb.search("warranty")).hits[0].heading == "terms > Page 2"


async def test_docx_keeps_headings_and_tables(kb):
    document = docx.Document()
    document.add_heading("Prices", 1)
    document.add_heading("Shipping", 2)
    document.add_paragraph("By weight.")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "Express", "9 euros"
    document.save("prices.docx")
    await kb.add_files("prices.docx")
    (hit,) = (await kb.search("express")).hits
    assert hit.heading == "Prices > Shipping"
    assert hit.text.endswith("By weight.\n\nExpress | 9 euros")


async def test_paragraphs_in_cells_keep_their_row(kb, tmp_path):
    row = "<tr>\n<td>\n<p>{}</p>\n</td>\n<td><div><p>{}</p></div></td></tr>"
    rows = row.format("Express", "9 euros") + row.format("", "free")
    (tmp_path / "fees.html").write_text(f"<table>{rows}</table>")
    await kb.add_files("fees.html")
    (text,) = await found(kb, "express")
    lines = [line.strip() for line in text.splitlines() if line]
    assert lines == ["Express | 9 euros |", "| free |"]


async def test_an_empty_path_and_a_missing_id_add_nothing(kb, tmp_path):
    (tmp_path / "private.txt").write_text("hidden")
    outcomes = await kb.add_files("") + await kb.add_many([Document(None, "text")])
    assert [each.status for each in outcomes] == ["failed", "failed"]
    assert await kb.documents() == []
