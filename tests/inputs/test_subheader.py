"""Rows under the header, and totals, in the layouts that exports have."""

import csv
import io
import random

import pytest

from stream_bayes.errors import InputError
from stream_bayes.inputs import delimited
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.settings import TextFormat
from tests.inputs.reading import TABLE_WAYS, cut, decode_in_pieces, read_tables, replay
from tests.inputs.test_file_source import workbook

PUPILS = "Ito,Ken,k@x.org,7,3|Ruiz,Eva,e@x.org,9,4|Oz,Tal,t@x.org,8,5"
ANSWERS = "41,2026-03-01 10:00,Good,4|42,2026-03-01 11:00,Poor,2|43,2026-03-02 09:30,Good,5"
READINGS = "2026-03-01 10:00,0,20.5|2026-03-01 10:10,1,21.0"
IDS = ",".join(f'"{{""ImportId"":""QID{number}""}}"' for number in range(4))
CLASS = "Last name,First name,Email,x,Lab"

# The header, the rows that are not data, and the data. A bar ends a line.
EXPORTS = {
    "points possible": (CLASS, "    Points Possible,,,10.00,(read only)", PUPILS),
    "posting policy": (CLASS, ",,,Manual Posting,|Points Possible,,,10,5", PUPILS),
    "an empty policy": (CLASS, ",,,,|Points Possible,,,10,5", PUPILS),
    "points in German": ("Teilnehmer,ID,Kurs,x,y", "    Mögliche Punkte,,,10,5", PUPILS),
    "a remark in French": ("Nom,ID,Cours,x,y", "Barème,,,10,(lecture seule)", PUPILS),
    "date, points, average": (
        CLASS,
        'Date,,,"Mar 4, 2026",11-Mar-26|Points,,,10,5|Class average,,,8,4',
        PUPILS,
    ),
    "no labels": (CLASS, ",,,3/4/2026,3/11/2026|,,,12,6", PUPILS),
    "label beside the marks": (CLASS, ",,Max Points,10,5|,,Weight,40%,60%", PUPILS),
    "due date": ("Student,x", "Due date,2026-03-04|Out of,10", "Ken,7|Eva,9"),
    "maximum among ids": ("id,x,y", "Max score:,10,5", "1,7,3|2,9,4"),
    "questions and ids": (
        "ResponseId,EndDate,x,Q2",
        f"Response ID,End Date,Food,Rate|{IDS}",
        ANSWERS,
    ),
    "questions": ("V1,V2,x,Q2", "ResponseID,EndDate,The food is good value,Rate us", ANSWERS),
    "questions alone": ("x,Q2", "How was the food?,Would you come again?", "Good,Maybe|Poor,Never"),
    "statements and ids": (
        "x,Q2,Q3,Q4",
        f"The food is good value,The staff are very kind,Town,Job|{IDS}",
        "Agree,Agree,Rome,Cook|Disagree,Agree,Oslo,Vet",
    ),
    "a long question": ("id,end,x,Q2", 'Number,Ended,"Think back.\nHow was it?",Rate', ANSWERS),
    "kinds of answer": ("Respondent,End,x,Rate us", ",,Response,Open-Ended Response", ANSWERS),
    "one kind of answer": ("Respondent,x", ",Response", "41,Good|42,Poor"),
    "choices": ("Respondent,End,x,", ",,Lunch,Dinner", ANSWERS),
    "units and methods": ("TIMESTAMP,RECORD,x", 'TS,RN,Deg C|"","",Avg', READINGS),
    "units in brackets": ("time,n,x", ",[-],[°C]", READINGS),
    "units and types": ("time,n,x", "UTC,1,m/s|datetime,int,float", READINGS),
    "units as a comment": ("time,n,x", "#yyyy-mm-dd,count,hPa", READINGS),
    "unknown units": ("time,n,x", "Ortszeit,Stück,Klafter", READINGS),
    "one unit": ("sample,x", ",mg/L", "A1,3.5|A2,4"),
    "a labelled unit": ("sample,x", "Units,furlongs", "A1,3.5|A2,4"),
    "a unit beside a name": ("sample,x", "code,kg", "A1,3.5|A2,4"),
    "a single column": ("x", "mV", "3.5|4"),
    "widths and types": ("agency,day,x", "5s,20d,14n", "US,2026-03-01,3.5"),
    "channels": ("time,x,y", "Channel,1,2|Unit,V,V", "0.1,5,1|0.2,7,2"),
    "caption after the marks": ("x,y,who", "20,10,Highest possible score", "5,1,Ken|7,2,Eva"),
    "points in Spanish": ("Alumno,x", "Puntos posibles,20", "Ken,5|Eva,7"),
    "category first": ("Student,ID,x", "Category,,Homework|Max Points,,20", "Ken,1,5|Eva,2,7"),
    "out of": ("Name,x", ",out of 20", "Ken,5|Eva,7"),
    "a scale": ("Respondent,End,x,", ",,1,2", ANSWERS),
    "short questions and ids": ("x,Q2,Q3,Q4", f"Sex,Town,Job,Pet|{IDS}", "F,Rome,Cook,Cat"),
    "an id spelt out": ("ResponseId,x", "Response ID,The food is good value", "R_1,Agree"),
    "tags": ("region,x,people", "#adm1+name,#sector,#affected", "North,Water,4|South,Health,6"),
    "a unit of one": ("time,station,x", "UTC,,1", "2026-03-01,a,34|2026-03-02,a,36"),
    **{
        caption: ("Student,ID,x,y", f"{caption},,12,24", "Ken,1,5,9|Eva,2,7,20")
        for caption in ("Pts Poss.", "MaxPoints", "Marks out of", "Period 2 Average", "Barème")
    },
    "a rule": ("key,x", "-----,---", "a,1|b,2"),
}
UNUSUAL = [
    "key,x|,9|a,1|b,2",
    "key,x|NA,NA|a,1",
    "size,x|M,A|10,B|12,A",
    "tag,x|#fun,#cats|#sad,#dogs",
    "student,id,x|Max,,6|Eva,2,9|Ken,3,7",
    "name,x|Max,20|Eva,9|Ken,7",
    "first name,last name,x|Max,,20|Eva,Ruiz,9|Ken,Ito,7",
    "first name,last name,x|Mark,,10|Eva,Ruiz,9|Ken,Ito,7",
    "name,id,email,x|Guest,,,10|Eva,2,e@x.org,9|Ken,3,k@x.org,6",
    "name,x|weight,80|height,180|age,30",
    "metric,x|Max score,20|Min score,3",
    "id,a,x|A17,pending,red|18,1,blue",
    "name,x|,10|Eva,9|Ken,7",
    "name,id,email,x|Guest,,,7|Eva,2,e@x.org,9|Ken,3,k@x.org,6",
    "name,id,x,y|Ann,,20,10|Eva,2,9,8|Ken,3,7,6",
    "name,x,y|  Ann,20,10|Eva,9,8|Ken,7,6",
    "name,a,b,x|Ann,absent,absent,F|Eva,9,8,A",
    "name,a,b,c,x|Ann,absent,EX,late,F|Eva,9,8,7,A",
    "name,a,x|Ann,(absent),F|Eva,9,A",
    "name,a,x|Ann,A,F|Eva,9,A",
    "name,sex,size,x|Ann,F,M,3|Ken,M,L,4",
    "metric,x|Points,20|Assists,7|Weight,80",
    "metric,unit,x|Weight,,80|Height,cm,180",
    "id,x|,Agree|2,Agree",
    "id,age,x|,,Agree|2,30,Agree",
    "x,comment|Good,Why is it so cold in here?|Poor,fine",
    "x,dislike|I like the soup a lot,The queue is too long|soup,nothing",
    "time,x,y|2026-03-01,error,offline|2026-03-02,1,2",
    'x,payload|a,"{""k"":1}"|b,"{""k"":2}"',
    "kind,x|response,ok|request,ok",
    "variant,visits,x|,1000,100|A,1000,50|B,1000,50|C,10,1",
    "host,level,x|web,INFO,started|db,WARN,slow",
    "title,x|Total Recall,7.5|Sum of All Fears,6.5",
    'stars,x|5,Total: great|4,"Total: fine, 4 of 5"|3,"Nice, Subtotal, odd"',
]


def as_file(*parts):
    return ("|".join(parts) + "|").replace("|", "\n")


def column_x(header, rows):
    return [row["x"] or None for row in csv.DictReader(io.StringIO(as_file(header, rows)))]


def read_x(text, pieces=None, numeric=(), **settings):
    rows, refusals = decode_in_pieces(pieces or [text.encode()], ["x"], numeric, **settings)
    assert not refusals
    return [row[1] for row in rows]


@pytest.mark.parametrize("layout", EXPORTS)
def test_rows_that_describe_the_columns_are_passed_over(layout, caplog, monkeypatch):
    header, descriptions, rows = EXPORTS[layout]
    text, expected = as_file(header, descriptions, rows), column_x(header, rows)
    assert read_x(text) == expected
    assert "passed over" in caplog.text and "`skip_rows`" in caplog.text
    assert read_x(text, skip_rows=descriptions.count("|") + 1) == expected
    if expected[0][0].isdigit():
        assert read_x(text, numeric="x") == list(map(float, expected))
    monkeypatch.setattr(delimited, "_SMALLEST_BULK", 1)
    assert read_x(text.replace("\n", "\r\n")) == expected


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("layout", EXPORTS)
def test_joined_exports_read_the_same_wherever_batches_end(layout, counted):
    header, descriptions, rows = EXPORTS[layout]
    if "," not in header:
        header, descriptions, rows = "x,y", "mV,mA", "3.5,1"  # a lone name may be a value
    text = as_file(header, descriptions, rows) * 3
    settings = {"skip_rows": descriptions.count("|") + 1} if counted else {}
    for longest in (9, 90, 9000):
        pieces = cut(text.encode(), random.Random(longest), longest)
        assert read_x(text, pieces, **settings) == column_x(header, rows) * 3


@pytest.mark.parametrize("layout", ["posting policy", "no labels", "questions and ids"])
def test_a_workbook_has_the_same_rows_passed_over(tmp_path, layout):
    header, descriptions, rows = EXPORTS[layout]
    cells = list(csv.reader(io.StringIO(as_file(header, descriptions, rows))))
    path, value = workbook(tmp_path / "a.xlsx", data=cells), cells[0][-1]
    expected = [(None, float(row[-1])) for row in cells[3:]]
    assert replay(path, value=value, by=()).rows == expected
    assert replay(path, value=value, by=(), skip_rows=3).rows == expected[1:]


@pytest.mark.parametrize("table", UNUSUAL)
def test_a_first_row_that_is_merely_unusual_is_data(table, caplog):
    assert read_x(as_file(table)) == column_x(*table.split("|", 1))
    assert not caplog.text


@pytest.mark.parametrize(
    "table",
    [
        f"{CLASS}|,,,10,5|{PUPILS}",
        f"{CLASS}|,,,12,6|{PUPILS}",
        "Student,ID,x|Max,,12|Eva,2,9|Ken,3,7",
        f"{CLASS}|Højeste,,,10,5|{PUPILS}",
        "Q1,Q2,x|The food is good value,The staff are very kind,Town|Agree,Agree,Rome",
        "id,start,end,x|,,,Antwort|41,2026-03-01,2026-03-01,Gut",
        "day,campaign,x,views|2026-03-01,,30,900|2026-03-01,Spring,10,400|2026-03-01,Sale,20,500",
    ],
)
def test_a_row_that_could_be_either_stops_the_run_until_skip_rows_says(table):
    text, cells = as_file(table), column_x(*table.split("|", 1))
    with pytest.raises(InputError, match=r"line 2: .*`skip_rows` \(--skip-rows\) to 1.* to 0"):
        read_x(text)
    assert (read_x(text, skip_rows=0), read_x(text, skip_rows=1)) == (cells, cells[1:])


def test_a_word_for_a_number_is_left_to_the_cell_rules_with_a_hint(caplog):
    assert read_x("name,x\nAnn,absent\nEva,9\n", numeric="x") == ["bad", 9]
    assert "line 2: 'Ann,absent' has a word for a number" in caplog.text


@pytest.mark.parametrize("cell", ["R$ 5", "5 USD", "₹5", "5 sec"])
def test_a_first_number_with_a_unit_is_not_called_a_word(caplog, cell):
    read_x(f"name,x\nAnn,{cell}\n", numeric="x")
    assert not caplog.text


def test_the_users_words_for_a_missing_value_are_no_sign_of_a_description(caplog):
    needs = Needs(("x",), frozenset("x"), missing=("absent", "Excused", "late"))
    text = as_file("id,x,y,z|R1,Absent,excused,late|R2,3,4,5").encode()
    batch, _ = Decoder(TextFormat(), needs, "data").decode(text, True)
    assert batch.frame["x"].to_list() == ["Absent", "3"]
    assert not caplog.text


@pytest.mark.parametrize("lines_before", [1, 2, 3])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('/a,"1,200",1|/b,"2,300",2|,"3,500",1.7', [1, 2]),
        ("/a,12,1|/b,23,2|All pages,35,1.7", [1, 2]),
        ("/a,12,1|/b,23,2|,36,1.7", [1, 2, 1.7]),
        ("/a,12,1|/b,23,2|/c,35,1.7", [1, 2, 1.7]),
        ("/a,1,1|/b,2,2|,3,1.7", [1, 2, 1.7]),
    ],
)
def test_a_total_of_rates_is_known_by_the_sums_beside_it(tmp_path, rows, expected, lines_before):
    lines = as_file("page,views,x", rows).splitlines(keepends=True)
    (path := tmp_path / "pages.csv").write_text("".join(lines[:lines_before]))
    first = replay(path, by=(), totals="skip")
    path.write_text("".join(lines))
    second = replay(path, first.positions[-1] if first.positions else None, by=(), totals="skip")
    assert [value for _, value in first.rows + second.rows] == expected


@pytest.mark.parametrize("longest", [5, 30, 9000])
def test_further_statistics_are_totals_only_after_an_average(longest):
    text = as_file("name,x|Max,1|SD,2|Mean,1.5|Min,1|Max,2|Count,2|Ann,3|Max,4|Median,3.5|SD,0.7")
    pieces = cut(text.encode(), random.Random(longest), longest)
    assert read_x(text, pieces, numeric="x", totals="skip") == [1, 2, 3, 4]
    assert len(read_x(text, pieces, numeric="x", totals="keep")) == 10


@pytest.mark.parametrize("settings", [{}, {"skip_rows": 2}])
@pytest.mark.parametrize("lines", [1, 2, 3, 4])
def test_an_export_that_grows_between_runs(tmp_path, settings, lines):
    whole = ["student,x\n", "Due date,2026-03-04\n", "Out of,10\n", "a,1\n", "b,2\n"]
    (path := tmp_path / "data.csv").write_text("".join(whole[:lines]))
    first = replay(path, by=(), **settings)
    path.write_text("".join(whole))
    second = replay(path, first.positions[-1] if first.positions else None, by=(), **settings)
    assert first.rows + second.rows == [(None, 1), (None, 2)]


def test_a_live_feed_gets_its_first_row_of_data_at_once():
    for layout in ("points possible", "units and methods", "one unit"):
        header, descriptions, rows = EXPORTS[layout]
        decoder = Decoder(TextFormat(), Needs(("x",), frozenset("x")), "stdin")
        batch, _ = decoder.decode(as_file(header, descriptions, rows.split("|")[0]).encode(), False)
        assert len(batch.frame) == 1


@pytest.mark.parametrize(
    "totals",
    [
        "Total: Account,--,30|Total: Search, --,10|Total: Display,,20",
        "Grand Total:,,30",
        "Total — Account,,50",
        "Totaal,,30|Gemiddelde,,15",
        "--,Total : compte,30",
        "Total - all campaigns,,30",
        "Total of 2 results,-,30",
        "Gesamt: Konto,,30",
        "Total général,,30",
        "on,Subtotal,30|on,Grand Total:,30",
        ",,30,Grand total",
        "All campaigns,,30|All search,,10|Overall,,30",
        ",,30|,,30",
        "on,Total,30",
        "Overall average,,15|Std dev,,7.07",
        "Mean,,15|SD,,7.07|Median,,15|Min,,10|Max:,,20|N,,2",
    ],
)
@pytest.mark.parametrize("way", TABLE_WAYS)
def test_totals_are_refused_or_skipped(tmp_path, monkeypatch, totals, way):
    read_tables(monkeypatch, way)
    (path := tmp_path / "ads.csv").write_text(as_file("state,key,x|on,a,10|on,b,20", totals))
    refused, skipped = replay(path), replay(path, totals="skip")
    assert refused.rows == skipped.rows == [("a", 10), ("b", 20)]
    assert [bad.line for bad in refused.refusals] == list(range(4, 5 + totals.count("|")))
    assert all("`totals`" in bad.reason for bad in refused.refusals)
    assert not skipped.refusals


@pytest.mark.parametrize(
    "rows",
    ["a,1|b,2|,3|c,4|d,5|,9|,12", "a,1|b,2|All north,3|c,4|d,5|All south,9", ",12|a,1|b,2|c,4|d,5"],
)
def test_subtotals_and_a_leading_total_are_known_by_their_sums(rows):
    assert read_x(as_file("campaign,x", rows), numeric="x", totals="skip") == [1, 2, 4, 5]
    assert (
        len(read_x(as_file("campaign,x", rows), numeric="x", totals="keep")) == rows.count("|") + 1
    )
