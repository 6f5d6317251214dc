import json
import re
from pathlib import Path

import pytest

from agent import InvalidInput
from agent.evals import DESK_CASES, Case, case_files, read_cases

CLEAN = """id,input,expected_intent,expected_tools,reference
1,"Refund it, please; now",refund,"look_up_order, refund",
2,"[""你好"", ""查订单""]",,none,"Two
lines"
"""
CASES = [
    Case(
        id="1",
        input="Refund it, please; now",
        expected_intent="refund",
        expected_tools=["look_up_order", "refund"],
    ),
    Case(id="2", input=["你好", "查订单"], expected_tools=[], reference="Two\nlines"),
]
SPREADSHEET = """\ufeffSupport cases, March;;;;;
;;;;;
 ID ;INPUT;Expected Intent;Expected-Tools;Notes;Reference
1;"Refund it, please; now"; refund ;"look_up_order; refund";ask Sam;
;;;;;

2;"[""你好"", ""查订单""]";;None;;"Two
lines"
;;;;;
""".replace("\n", "\r\n")
JSON_LINES = "\n\n".join(
    json.dumps(fields)
    for fields in [
        CASES[0].model_dump() | {"id": 1},
        {
            "ID": "2",
            "input": [{"role": "user", "content": "你好"}, "查订单"],
            "expectedTools": [],
            "reference": "Two\nlines",
        },
    ]
)


def read(text, name="cases.csv", saved_as="utf-8", **options):
    Path(name).write_bytes(text.encode(saved_as))
    return read_cases(name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SPREADSHEET,
        "sep=\t\n" + SPREADSHEET[1:].replace(";", "\t").replace("e\t n", "e; n"),
        JSON_LINES,
    ],
    ids=["clean", "spreadsheet", "tabs", "json"],
)
def test_each_way_of_saving_gives_the_same_cases(text):
    assert read(text) == CASES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('Title\n\nid,input\na,"x\ny"\nb,x\na,z', "line 7: duplicate id 'a', first at line 4"),
        ("Title\nid;question\na;x", "line 2: the header has no column 'input'"),
        ("text,category\na,b", "line 1: the header has no column 'id' or 'input'"),
        ("id,input\na,x\nb,", "line 3: 'input' is missing"),
        ("id,input\n,x", "line 2: 'id' is missing"),
        ("id,input\na,x, and y", "line 2: 3 cells under 2 headings"),
        ('id,input\na,"x\nb,y', "line 2: not valid CSV"),
        ("id,input,Input\na,x,y", "line 1: 'input' is there twice"),
        ("id,input,expected_tool\na,x,y", "did you mean 'expected_tools'?"),
        ("id,input,Intent\na,x,y", "did you mean 'expected_intent'?"),
        ("id,input\na,[“x” “y”]", "line 2: 'input' looks like a list of turns"),
        ("id,input\n", "There are no cases"),
        ("", "There are no cases"),
        ('{"id": 1, "input": "x"}\n{"id": "1", "input": "y"}', "line 2: duplicate id '1'"),
        ('{"id": 1, "input": "x"}\n\n{"id": 2}', "line 3: 'input' is missing"),
        ('{"id": 1, "input": "x"}\n{"id": 2,', "line 2: not one whole JSON object"),
        ('{"id": 1, "input": [{"role": "assistant", "content": "x"}]}', "only the user's"),
        ('{"id": 1, "input": "x", "expected_intent": ["a"]}', "line 1: bad 'expected_intent'"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InvalidInput, match=f"^cases.csv: .*{re.escape(message)}"):
        read(text)


def test_text_in_brackets_is_one_message():
    assert read("id,input\na,[urgent] help [now]")[0].input == "[urgent] help [now]"


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_must_be_named(encoding):
    with pytest.raises(InvalidInput, match="not UTF-8"):
        read(CLEAN, saved_as=encoding)
    assert read(CLEAN, saved_as=encoding, encoding=encoding) == CASES


def test_a_missing_or_oversized_file_is_refused(monkeypatch):
    with pytest.raises(InvalidInput, match="cannot be read"):
        read_cases("absent.csv")
    monkeypatch.setattr(case_files, "MAX_FILE_BYTES", 10)
    with pytest.raises(InvalidInput, match="over the limit"):
        read(CLEAN)


def test_the_shipped_cases_are_half_english_and_half_chinese():
    cases = read_cases(DESK_CASES)
    assert sum(case.turns[0].isascii() for case in cases) * 2 == len(cases)
