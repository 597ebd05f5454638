import logging
from datetime import date

import pytest

from salvage.errors import InputError

NAMES, ROWS = "day,flow,level\n", "2024-03-01,1.5,7\n2024-03-02,,8\n2024-03-03,2.25,9\n"
PLAIN = NAMES + ROWS
CELLS = {"day": [date(2024, 3, day) for day in (1, 2, 3)], "flow": [1.5, None, 2.25], "level": [7, 8, 9]}

FORMS = {
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "aligned with spaces": PLAIN.replace(",,", ",NA,").replace(",", "   "),
    "space after the comma": '"day", "flow", "level"\n' + ROWS.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "sep line": "sep=:\n" + PLAIN.replace(",", ":"),
    "Windows line ends": PLAIN.replace("\n", "\r\n") + "\x1a",
    "bare CR": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "title": "Report, March\n" + PLAIN,
    "comments": "# logger 7\n# firmware 2.1\n" + PLAIN,
    "keys and values": "Site,North,\nVersion,4,\nExported,2024-04-01,\n,,\n" + PLAIN,
    "group names": ",Tank,Tank\n" + PLAIN,
    "units": NAMES + ",m3/h,%\n" + ROWS,
    "units and descriptions": NAMES + "Date of sample,Feed flow,Tank level\nTS,[l],1\n" + ROWS,
    "limits": NAMES + "Min,0,0\nMax,10,10\n" + ROWS,
    "dashes for units": NAMES + ",-,-\n" + ROWS,
    "totals": PLAIN + "Total,3.75,24\nAverage,1.9,8\n",
    "remarks below": PLAIN + "\n(3 rows affected)\nExported by,Kim",
    "empty rows": "\n" + NAMES + "\n" + ROWS.replace("7\n", "7\n,,\n  \n") + " , , \n\n",
    "empty columns": "".join(f",{line},,\n" for line in PLAIN.splitlines()),
    "delimiter after each row": NAMES + ROWS.replace("\n", ",\n"),
    "names with spaces": " day ,flow\u00a0,level \n" + ROWS,
    "two exports joined": PLAIN.replace("7\n", "7\n" + NAMES),
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_the_table_is_found(read, text):
    assert read(text).cells == CELLS


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("1.5,7\n2.5,?\n", {"column_1": [1.5, 2.5], "column_2": [7, None]}),
        ("1,5;2,5\n3,5;4,5\n", {"column_1": [1.5, 3.5], "column_2": [2.5, 4.5]}),
        ("0,1,2\n1.5,2,3\n", {"0": [1.5], "1": [2], "2": [3]}),
        ("part,400,410,420\na,1.5,2,3\n", {"part": ["a"], "400": [1.5], "410": [2], "420": [3]}),
        ("valve,mode\nopen,auto\nshut,hand\n", {"valve": ["open", "shut"], "mode": ["auto", "hand"]}),
        ("0,1\n0.5,0.7\n", {"0": [0.5], "1": [0.7]}),
        ("1,2,3\n4,5,6\n", {"column_1": [1, 4], "column_2": [2, 5], "column_3": [3, 6]}),
        ("a,b\n1,2\n3,4\noff,\n", {"a": ["1", "3", "off"], "b": [2, 4, None]}),
        ("note\nline 1 ok\nline 2 ok\n", {"note": ["line 1 ok", "line 2 ok"]}),
        ("Date,T1\nAbout,Reactor\n2024-03-01,1\n", {"Date": [date(2024, 3, 1)], "T1": [1]}),
        ("Site,North\nDate,T1\n2024-03-01,1\n", {"Date": [date(2024, 3, 1)], "T1": [1]}),
        ("a,b\n", {"a": [], "b": []}),
        ("flow\n1.5\n2\n", {"flow": [1.5, 2]}),
        ("t,V\n1,2\n", {"t": [1], "V": [2]}),
        ("a,b,c\n1,2\n4,5,6\n", {"a": [1, 4], "b": [2, 5], "c": [None, 6]}),
        (",a\n0,5\n1,6\n", {"column_1": [0, 1], "a": [5, 6]}),
        ("a,b\n1,x;y\n2,z;w\n", {"a": [1, 2], "b": ["x;y", "z;w"]}),
        ('a,b\n1,"x,\n""y"""\n2,5" pipe\n', {"a": [1, 2], "b": ['x,\n"y"', '5" pipe']}),
        ("tag,x\nfirst,high\nb,1\nc,2\nd,3\n", {"tag": ["first", "b", "c", "d"], "x": ["high", "1", "2", "3"]}),
        ("stat,x\nmax,1\nmin,2\nmax,3\n", {"stat": ["max", "min", "max"], "x": [1, 2, 3]}),
        ("a,b\nNA,NA\n1,2\n", {"a": [None, 1], "b": [None, 2]}),
        ("a,b\n-,-\n1,2\n3,-\n", {"a": [None, 1, 3], "b": [None, 2, None]}),
    ],
)
def test_no_row_of_data_is_taken_for_anything_else(read, text, cells):
    assert read(text).cells == cells


def test_names_are_told_apart(read):
    table, reading = read("a,a,a_2,_row,_confidence\n1,2,3,4,9\n")
    assert table.column_names == ["a", "a_3", "a_2", "_row_2", "_confidence_2"]
    assert reading.renamed == {"a_3": "a", "_row_2": "_row", "_confidence_2": "_confidence"}


def test_header_setting(read):
    assert read("x\n7,3\n1,2\n", header=2).cells == {"7": [1], "3": [2]}
    assert read("a,b\nc,d\n", header=False).cells == {"column_1": ["a", "c"], "column_2": ["b", "d"]}


def test_tables_below_each_other(read):
    text = PLAIN + "\nAlarms\nday,count\n2024-03-01,4\n2024-03-02,5\n"
    with pytest.raises(InputError, match="named on lines 1, 7; set header"):
        read(text)
    assert read(text, header=1).cells == CELLS
    assert read(text, header=7).cells["count"] == [4, 5]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "it is empty"),
        (",,\n \n", {}, "it is empty"),
        ("flow\n1,5\n2,5\n3,5\n", {}, "could be a title or the column names"),
        (PLAIN + "2024-03-04,1,5,7\n" + ROWS, {}, "has 4 cells where the table has 3"),
        ("a,b\n1,5,2\n3,5,4\n", {}, "has 3 cells where the table has 2"),
        (PLAIN, {"header": 9}, "holds no names"),
        (PLAIN, {"table": 2}, "holds only 1"),
        ("a,b,,a,b\n1,2,,3,4\n", {}, "2 tables side by side"),
        ("<html><table>", {}, "a web page"),
    ],
)
def test_refusals(read, text, options, message):
    with pytest.raises(InputError, match=f"export.dat: .*{message}"):
        read(text, **options)


def test_the_log_says_how_the_file_was_read(plant, caplog):
    with caplog.at_level(logging.INFO):
        plant.export("a.csv", "Title\nday;°C\n13.03.2024;1,5\nTotal;1,5\n")
        plant.ingest()
    assert caplog.messages[0].endswith(
        "2 columns; utf-8, delimiter ';', names on line 2, decimal comma, day first; "
        "the closing row 'Total 1,5' is left out"
    )


def test_a_delimiter_is_found_below_titles_and_refused_where_two_fit_badly(read):
    assert read("Site: A; B\nn,a,note\n1,2.5,x;y\n2,3.5,ok\n3,4.5,x;y\n").cells["note"] == ["x;y", "ok", "x;y"]
    ragged = "n;a;b;c;d\n1;;2,5;3,5;4,5\n2;1,5;2,5;3,5;4,5\n3;1,5;2,5\n4;;2,5;3,5\n"
    with pytest.raises(InputError, match="split at ';' or ','; set delimiter"):
        read(ragged)
    assert read(ragged, delimiter=";").cells["d"] == [4.5, 4.5, None, None]
