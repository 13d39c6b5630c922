import gzip
import json
import re
from datetime import datetime, timedelta
from math import nan

import numpy as np
import pytest

from apportion.commands.trace import show_trace
from apportion_loadgen.traces import decoding
from apportion_loadgen.traces.files import inspect_trace, read_trace
from apportion_models.errors import InputError

VALUES = [12.5, 1234.5, 0, 980]
MOMENTS = [datetime(2024, 3, 12, 23) + timedelta(minutes=30 * step) for step in range(4)]
CLEAN = "time,requests\n" + "".join(f"{at:%Y-%m-%d %H:%M:%S},{v}\n" for at, v in zip(MOMENTS, VALUES, strict=True))
HEADING, *ROWS = CLEAN.splitlines()


@pytest.fixture
def save(tmp_path):
    def write(content):
        content = json.dumps(content) if isinstance(content, dict) else content
        (tmp_path / "load.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "load.csv"

    return write


def lines(*rows):
    return "\n".join(rows)


def by_minute(*cells, separator=";"):
    return lines(*(f"{60 * step}{separator}{cell}" for step, cell in enumerate(cells)))


def assert_trace(trace, step_seconds, values):
    assert trace.step_seconds == step_seconds
    assert trace.values.tolist() == pytest.approx(values, nan_ok=True)


SAVED = {
    "clean": CLEAN,
    **{
        f"separator {separator!r}": CLEAN.replace(",", separator) for separator in (";", "\t", " | ", " ", "    ", ", ")
    },
    **{
        name: CLEAN.replace("requests", "requêtes").encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")
    },
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "declared separator": "sep=~\n" + CLEAN.replace(",", "~"),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands spaces": CLEAN.replace("1234", "1\u202f234"),
    "titles": lines("Shop traffic", "Exported,2024-04-01", "Rows,4", "", CLEAN),
    "units row": lines(HEADING, "UTC,req/s", *ROWS),
    "asides": lines("# note", HEADING, *ROWS[:2], ",", HEADING, *ROWS[2:], "Total,2227", "End of report"),
    "no heading": lines(*ROWS),
    "shuffled and repeated": lines(HEADING, ROWS[2], ROWS[0], ROWS[3], ROWS[1], ROWS[0]),
    "value first": lines(*(",".join(row.split(",")[::-1]) for row in (HEADING, *ROWS))),
    "value first in numbers": "12.5,0\n1234.5,1800\n0,3600\n980,5400",
    "row numbers": lines(f",{HEADING}", *(f"{index},{row}" for index, row in enumerate(ROWS))),
    "remarks": lines(f"{HEADING},remark", f"{ROWS[0]},deploy", f"{ROWS[1]},sale", *ROWS[2:]),
    "markdown": lines("|time|requests|", "|---|--:|", *(f"|{row.replace(',', '|')}|" for row in ROWS)),
    **{
        f"month {name}": re.sub(r"2024-03-(\d\d)", rf"\1 {name} 2024", CLEAN)
        for name in ("March", "marzo", "mars", "MAR.")
    },
    "date and time apart": lines("date,time,requests", *(row.replace(" ", ",") for row in ROWS)),
    "grouped offsets": 'time,requests\n0,12.5\n"1,800",1234.5\n"3,600",0\n"5,400",980',
    "unnamed time": ",requests\n0,12.5\n1800,1234.5\n3600,0\n5400,980",
    "minutes": "minute,requests\n0,12.5\n30,1234.5\n60,0\n90,980",
    "day numbers": "time,requests\n45363.958333,12.5\n45363.979167,1234.5\n45364,0\n45364.020833,980",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_table_reads_the_same_however_it_was_saved(save, content):
    assert_trace(read_trace(save(content)), 1800, VALUES)


@pytest.mark.parametrize("separator", [";", " "])
@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%S.000Z", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S"),
        *("%d %b %Y %H:%M CET", "%B %d, %Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S +0530", "%Y%m%d%H%M", "%H:%M"),
    ],
)
def test_dates_read_the_same_however_they_are_spelled(save, spelling, separator):
    rows = (f"{at:{spelling}}{separator}{value}" for at, value in zip(MOMENTS, VALUES, strict=True))
    assert_trace(read_trace(save(lines(*rows))), 1800, VALUES)


@pytest.mark.parametrize("parts", [1, 10**3, 10**6, 10**9])
def test_the_size_of_an_epoch_time_gives_its_unit(save, parts):
    assert_trace(read_trace(save(lines(*(f"{(1_700_000_000 + 15 * n) * parts},{n}" for n in range(3))))), 15, [0, 1, 2])


def test_zones_carry_a_trace_across_a_change_of_the_clocks(save):
    content = "27 Oct 2024 02:00 CEST,1\n27 Oct 2024 02:30 CEST,2\n27 Oct 2024 02:00 CET,3"
    assert_trace(read_trace(save(content)), 1800, [1, 2, 3])


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize(
    ("winter", "summer"),
    [("GMT", "BST"), ("CST", "CDT"), ("pst", "pdt"), ("GMT+3", "GMT+4"), ("-03:30", "-0230"), ("Z", "Europe/Dublin")],
)
def test_the_hour_that_spring_skips_is_no_gap(save, winter, summer, separator):
    times = (f"00:00 {winter}", f"00:30 {winter}", f"02:00 {summer}", f"02:30 {summer}")
    content = lines(*(f"31 Mar 2024 {time}{separator}{n}" for n, time in enumerate(times)))
    assert_trace(read_trace(save(content)), 1800, [0, 1, 2, 3])


@pytest.mark.parametrize("row", ["31 Mar 2024 {} {},{}", "2024-03-31 {} {} {}", "2024-03-31T{},{},{}", "{} {},{}"])
@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("GMT", "IST", "line 3: .* zone IST, which is ambiguous"),
        ("IST", "IDT", "line 1: .* zone IST, which is ambiguous"),
        ("UTC", "CST", "line 3: .* zone CST, which is ambiguous"),
        ("JST", "PST", "line 3: .* zone PST, which is ambiguous"),
        ("UTC", "BST", "line 3: .* zone BST, which is ambiguous"),
        ("BRT", "BRST", "line 1: .* zone BRT, which is unknown"),
    ],
)
def test_a_zone_that_could_move_some_rows_is_refused_by_name(save, row, first, second, message):
    times = (("00:00", first), ("00:30", first), ("02:00", second), ("02:30", second))
    with pytest.raises(InputError, match=message):
        read_trace(save(lines(*(row.format(*time, n) for n, time in enumerate(times)))))


@pytest.mark.parametrize("zone", ["IST", "CST", "BRT"])
def test_one_zone_throughout_moves_no_row_whatever_it_means(save, zone):
    assert_trace(read_trace(save(CLEAN.replace(":00,", f":00 {zone},"))), 1800, VALUES)


@pytest.mark.parametrize(
    "content",
    [
        "time,local,load\n2024-03-31 00:30,GMT,1\n2024-03-31 02:00,BST,2",
        "time method load\n2024-03-31 00:30 GET 1\n2024-03-31 01:00 POST 2",
    ],
)
def test_the_column_after_the_time_is_its_zone_only_if_it_holds_zones(save, content):
    assert_trace(read_trace(save(content)), 1800, [1, 2])


@pytest.mark.parametrize("content", ["31/01/2024 23:00,1\n31/01/2024 24:00,2", "35:00,1\n36:00,2"])
def test_hours_may_pass_the_end_of_the_day(save, content):
    assert_trace(read_trace(save(content)), 3600, [1, 2])


def test_times_that_run_through_midnight_settle_day_and_month(save):
    reading = inspect_trace(save("01/02/2024 23:00,1\n02/02/2024 00:00,2"))
    assert_trace(reading.trace, 3600, [1, 2])
    assert any("day first" in note for note in reading.notes)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["900 b/s", "1.5 kb/s", "2 Mb/s", "0"], [900, 1500, 2e6, 0]),
        (["950 req/s", "1.2K req/s", "1.5 K req/s", "120 req/min", "60 rpm"], [950, 1200, 1500, 2, 1]),
        (["512 B", "2 KiB"], [512, 2048]),
        (["980", "1,5 K", "2 Mil"], [980, 1500, 2e6]),
        (["-0.5 °C", "\u22122 °C"], [-0.5, -2]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,000,000"], [1234, 1e6]),
        (["1.234", "2,5"], [1234, 2.5]),
        (["1 234,567", "980"], [1234.567, 980]),
        (["1,234E+03", "980"], [1234, 980]),
        (["12,34,567.50", "+1,234", "1'234"], [1234567.5, 1234, 1234]),
    ],
)
def test_units_and_separators_are_taken_out_of_values(save, cells, values):
    assert_trace(read_trace(save(by_minute(*cells))), 60, values)


def test_a_heading_per_minute_gives_a_rate_per_second(save):
    assert_trace(read_trace(save("time,requests_per_minute\n0,120\n60,30")), 60, [2, 0.5])


def test_missing_values_and_missing_rows_are_gaps_not_zeros(save):
    content = "time,load\n0,null\n60,1\n120,\n180,NaN\n240,#N/A\n300,0\n480,2\n540,"
    assert_trace(read_trace(save(content)), 60, [1, nan, nan, nan, 0, nan, nan, 2])


def test_the_step_is_found_when_most_steps_are_missing(save):
    assert_trace(read_trace(save("0,1\n60,2\n180,3\n300,4")), 60, [1, 2, nan, 3, nan, 4])


@pytest.mark.parametrize(("jitter_seconds", "drift"), [(10, 1), (1, 1.003)])
def test_jitter_and_drift_neither_make_gaps_nor_hide_them(save, jitter_seconds, drift):
    jitter = np.random.default_rng(1).uniform(-jitter_seconds, jitter_seconds, 500)
    content = lines(*(f"{1.7e9 + 60 * drift * n + jitter[n]:.3f},{n}" for n in range(500) if n != 70))
    assert_trace(read_trace(save(content)), 60, [nan if n == 70 else n for n in range(500)])


STAMPS = ["2024-03-12T10:01:00+00:00", "2024-03-12T10:00:00+00:00"]
SEVERAL = {
    "columns": 'Time;"cart ";web\n0;1;3\n60;2;4',
    "rows": "Series;Time;Value\ncart;0;1\ncart;60;2\nweb;0;3\nweb;60;4",
    "prometheus": {
        "status": "success",
        "data": {
            "resultType": "matrix",
            "result": [
                {"metric": {"app": "cart"}, "values": [[1700000000.5, "1"], [1700000060.5, "2"]]},
                {"metric": {"app": "web"}, "values": [[1700000000.5, "3"], [1700000060.5, "4"]]},
            ],
        },
    },
    "cloudwatch": {
        "MetricDataResults": [
            {"Id": "m1", "Label": "cart", "Timestamps": STAMPS, "Values": [2, 1]},
            {"Id": "m2", "Label": "web", "Timestamps": STAMPS, "Values": [4, 3]},
        ]
    },
}


@pytest.mark.parametrize("content", SEVERAL.values(), ids=SEVERAL)
def test_several_series_are_listed_until_one_is_chosen(save, content):
    with pytest.raises(InputError, match=r"2 series.*--column.*cart.*web"):
        read_trace(save(content))
    with pytest.raises(InputError, match=r"no series 'we'.*cart.*web"):
        read_trace(save(content), "we")
    assert_trace(read_trace(save(content), "Web"), 60, [3, 4])


def test_cloudwatch_statistics_are_chosen_by_name(save):
    points = [{"Timestamp": at, "Average": n, "Maximum": 2 * n, "Unit": "Count"} for n, at in enumerate(STAMPS, 1)]
    assert_trace(read_trace(save({"Label": "Requests", "Datapoints": points}), "Maximum"), 60, [4, 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADING, "no rows with a time and a value"),
        ("time,load\n0,1", "fewer than two"),
        (b"PK\x03\x04\x14\x00", "spreadsheet.*CSV"),
        (bytes(range(256)), "binary"),
        (gzip.compress(CLEAN.encode(), mtime=0), "gzip"),
        (b"%PDF-1.7\n0,1\n60,2", "PDF"),
        ("時間、数,load\n0,1\n60,2".encode("shift_jis"), "unknown encoding"),
        ("1 Marmalade 2024,1\n2 Marmalade 2024,2", "line 1: .* is not a date"),
        ("1 Marmalade 2024 5\n2 Marmalade 2024 6", "line 1: .* is not a date"),
        ("Marmalade 1, 2024;5\nMarmalade 2, 2024;6", "line 1: .* is not a date"),
        ("1 Mar 2024,1\n2 Mar 2024,2\n3 Marmalade 2024,3", "line 3: .* is not a date"),
        ("13/01/2024,1\n01/14/2024,2", "line 2: .* is not a date"),
        ("31 Mar 24,1\n32 Mar 24,2", "line 2: .* is not a date"),
        ("9999/12/31 23:00,1\n9999/12/31 24:00,2", "line 2: .* is not a date"),
        ("1 Mar 2024 1:00 Europe/Nowhere,1\n1 Mar 2024 2:00 Europe/Nowhere,2", "Europe/Nowhere, which is unknown"),
        ("00:30 GMT,1\n02:00 BST,2", "line 2: .* another zone"),
        (by_minute("0.5", "1,23,4"), "line 2: '1,23,4' .* decimal mark"),
        ("01/02/2024,1\n01/03/2024,2", "line 1: '01/02/2024' could be day first or month first"),
        (by_minute("980", "1,234"), "line 2: '1,234' could be 1234 or 1.234"),
        (by_minute("980", "1.234"), "line 2: '1.234' could be 1234 or 1.234"),
        (by_minute("1.5", "2,5"), "line 2: '2,5' .* decimal mark"),
        (by_minute("1 kb/s", "2 kB/s"), "line 2: .* another unit"),
        (by_minute("1", "2", "inf"), "line 3: 'inf' is infinite"),
        (CLEAN.replace("12.5", "about 12"), "line 2: 'about 12' is not a finite number"),
        (CLEAN.replace("12.5", "12,5"), "line 2 has 3 cells"),
        (CLEAN.replace("2024-03-12 23:00:00", "soon"), "line 2: 'soon' is not a date"),
        (CLEAN.replace("03-13 00:00", "13-13 00:00"), "line 4: .* is not a date"),
        (CLEAN.replace("23:30:00", "23:30:00Z"), "line 2: .* no time zone"),
        ("0,1\n60,2\n60,3", "line 3: '60' has the value 3, but line 2 has 2"),
        ("time,load\n0,1\n1,1\n2,1\n9000000,1", "'9000000' is over the limit of 1,000,000 steps"),
        ("time,load\n0,1\n10,1\n25,1\n61,1\n71,1\n115,1\n180,1", "no regular step"),
        ('{"data": {"result": [', "line 1: the JSON is broken"),
        ({"status": "error", "error": "bad\nquery"}, "holds an error"),
        ({"data": {"resultType": "vector", "result": []}}, "query_range"),
        ({"Datapoints": []}, "no data points"),
        ({"Datapoints": 3}, "not an answer of Prometheus"),
    ],
)
def test_what_cannot_be_read_is_refused_in_one_line_that_names_the_cause(save, content, message):
    with pytest.raises(InputError, match=rf"load\.csv: .*{message}") as refusal:
        read_trace(save(content))
    assert "\n" not in str(refusal.value)


def test_a_file_over_the_size_limit_is_refused(save):
    path = save(CLEAN)
    with path.open("ab") as file:
        file.truncate(decoding.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 50 MB"):
        read_trace(path)


def test_a_month_of_minutes_is_read_whole(save):
    path = save(lines(HEADING, *(f"{MOMENTS[0] + timedelta(minutes=n):%FT%TZ},{n / 7:.6g}" for n in range(40_000))))
    np.testing.assert_allclose(read_trace(path).values, np.arange(40_000) / 7, rtol=1e-5)


def test_the_json_summary_leaves_gaps_out_of_the_mean(save, capsys):
    show_trace(save("time,load\n0,1\n60,2\n240,6"), None, as_json=True)
    assert json.loads(capsys.readouterr().out) == {"stepSeconds": 60, "points": 3, "gaps": 2, "mean": 3, "peak": 6}


def test_the_text_summary_says_where_gaps_are_and_what_was_assumed(save, capsys):
    show_trace(save("time,load\n0,1\n60,2\n240,6"), None, as_json=False)
    shown = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Gaps 2 steps missing", "60 line 3 2 steps 2m", "Note: Times were read as offsets in seconds."} <= set(
        shown
    )
