"""Text dumps as spreadsheets and editors save them."""

import numpy as np
import pytest

from gpu_magics import dump, load
from tests.dumps.test_released_files import columns

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VALUES = [[1234.5, -2.5, 0], [3], [0.125, 1e-7]]
SAVED = {
    "padded, with a byte order mark": "\ufeff1234.5,-2.5,0\r\n3,,\r\n0.125,1.00E-07,\r\n",
    "semicolons": "1234.5;-2.5;0\n3;;\n0.125;1e-07;\n",
    "decimal commas": "1234,5;-2,5;0\n3;;\n0,125;1,00E-07;\n",
    "decimal commas and tabs": "1234,5\t-2,5\t0\t\n3\t\n0,125\t0,0000001\t\n",
    "decimal commas in quotes": '"1234,5","-2,5",0\n3,,\n"0,125","1,00E-07",\n',
    "thousands": '"1,234.50",-2.50,0.00\n3.00\n0.125,1e-07\n',
    "thousands with decimal commas": "1.234,5;-2,5;0\n3\n0,125;1e-07\n",
    "thousands with spaces": "1\u202f234,5;\u22122,5;0\n3\n0,125;1e-07\n",
    "all in quotes": '"1234.5","-2.5","0"\n"3"\n"0.125","1e-07"\n',
    "each line in one cell": '"1234.5\t-2.5\t0\t"\n"3\t"\n"0.125\t1e-07\t"\n',
    "a line that names the separator": "sep=;\n1234.5;-2.5;0\n3\n0.125;1e-07\n",
    "comments": "# run 1; tabs\tand, commas\n1234.5,-2.5,0\n#\n3\n0.125,1e-07\n",
    "spaces for tabs": "1234.5  -2.5 0 \n3\n  0.125   1e-07\n",
    "spaces after commas": "1234.5, -2.5, +0\t\n3\n.125, 1e-07 \n",
    "no last line end": "1234.5,-2.5,0\n3\n0.125,1e-07",
    "old Mac line ends": "1234.5,-2.5,0\r3\r0.125,1e-07\r",
    "doubled carriage returns": "1234.5,-2.5,0\r\r\n3\r\r\n0.125,1e-07\r\r\n",
    "blank lines": "\n1234.5,-2.5,0\n\n3\n   \n0.125,1e-07\n\n \n",
    "exponents": "1.2345000E+03,-2.5E+00,0\n3\n1.25E-01,1E-07\n",
}


@pytest.fixture
def file(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("form", SAVED)
def test_it_loads_and_takes_more_in_its_own_style(form, file):
    path = file(SAVED[form])
    assert columns(path) == VALUES
    more = [[1.234, -5.5], [1, 5], [0.5 - 1.5j, 2]]
    for record in more:
        dump(np.array(record), path)
    assert columns(path) == VALUES + more


@pytest.mark.parametrize("line", ['"0,5",' * 2000, "0,5;" * 2000, '"' + "0.5\t" * 2000 + '"', "0.5 " * 2000])
def test_appending_after_a_first_line_longer_than_the_sample(line, file):
    path = file(line + "\n")
    dump(np.array([1.5, 2]), path)
    assert columns(path) == [[0.5] * 2000, [1.5, 2]]


@pytest.mark.parametrize("content", ["\n1.0000000\t\n\n", "\n1.0000000\n\n", "\n1.0000000\t\n  \n\n"])
def test_an_empty_line_is_the_cpp_helpers_empty_vector_also_after_an_append(content, file):
    path = file(content)
    assert columns(path) == [[], [1], []]
    dump(np.array([2, 3]), path)
    assert columns(path) == [[], [1], [], [2, 3]]


@pytest.mark.parametrize("separator", ",;\t")
def test_a_spreadsheets_empty_row_is_skipped_and_named_where_it_may_be_a_record(separator, file):
    assert columns(file("1,,\n1,2,3\n,,\n,,\n".replace(",", separator))) == [[1], [1, 2, 3]]
    with pytest.warns(UserWarning, match=r"the first at line 2; .* write \[\] in it"):
        assert columns(file("1,,\n,,\n1,2,3\n".replace(",", separator))) == [[1], [1, 2, 3]]
    assert columns(file("1,,\n[],,\n1,2,3\n".replace(",", separator))) == [[1], [], [1, 2, 3]]


def test_an_empty_file_has_no_records(file):
    assert load(file("")).shape == load(file("\n")).shape == load(file("", "a.npy")).shape == (0, 0)


def test_precision_outlasts_a_spreadsheet_and_is_not_read_into_short_values(file):
    assert load(file("1;0,1234567;-2,5\n")).attrs == {"precision": 5e-8}
    assert load(file("0.5,1.5\n0.1234567,0.123456789\n")).attrs == {}
    assert load(file("1.2345678E+04,1.2345678e-09\n")).attrs == {}


@pytest.mark.parametrize(
    ("content", "name", "line", "with_point", "with_comma"),
    [
        ("7;8\n1,234;9\n", "a.csv", 2, [[7, 8], [1234, 9]], [[7, 8], [1.234, 9]]),
        ("1.234;9\n", "a.csv", 1, [[1.234, 9]], [[1234, 9]]),
        ("0,5\n0,05\n", "a.csv", 2, [[0, 5], [0, 5]], [[0.5], [0.05]]),
        ("3\n1,5\n", "a.tsv", 2, [[3], [1, 5]], [[3], [1.5]]),
    ],
)
def test_a_file_with_two_readings_asks(content, name, line, with_point, with_comma, file):
    path = file(content, name)
    with pytest.raises(ValueError, match=f'{name}: line {line}: .*decimal=","'):
        load(path)
    assert (columns(path, decimal="."), columns(path, decimal=",")) == (with_point, with_comma)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (",value\n0,1.5\n", "line 1, value 1 is empty"),
        ("x,y\n1,2\n", "line 1, value 1, 'x', is not a number; .* start it with #"),
        ("1,2\n3,,4\n", "line 2, value 2 is empty"),
        ("1,2\n#NAME?,4\n", "line 2, value 1, '#NAME\\?', is a spreadsheet's error"),
        ("1,2\n####,4\n", "line 2, value 1, '####'"),
        ("1,2\n#N/A\n", "line 2, value 1, '#N/A'"),
        ("1.5;2\n2,5;3\n", "line 2, value 1, '2,5', does not have the file's decimal mark, '.'"),
        ("1.5,2.5-\n", "line 1, value 2, '2.5-', is not a number"),
        ("1.5,(2.5)\n", "line 1, value 2"),
        ("1_0,2\n", "line 1, value 1"),
        ("1.5,50%\n", "line 1, value 2"),
        ('1,"2\n', "line 1: a quotation mark"),
        ("1,2\n".encode("utf-16"), "line 1, value 1 is not UTF-8"),
    ],
)
def test_what_is_no_dump_names_the_line_and_the_cause(content, cause, file):
    with pytest.raises(ValueError, match=cause):
        load(file(content))
