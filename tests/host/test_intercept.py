from contextlib import ExitStack
from io import StringIO

from gpu_magics.host.intercept import intercepted


def test_blocks_may_end_in_any_order_and_leave_no_trace():
    stream, heard, first, second = StringIO(), [], ExitStack(), ExitStack()
    first.enter_context(intercepted(stream, "write", lambda text: heard.append(("first", text))))
    second.enter_context(intercepted(stream, "write", lambda text: text == "skipped"))
    stream.write("a"), stream.write("skipped")
    first.close()
    stream.write("b"), stream.write("skipped")
    second.close()
    assert (heard, stream.getvalue(), vars(stream)) == ([("first", "a"), ("first", "skipped")], "ab", {})


def test_a_replacement_by_the_users_code_stays():
    stream = StringIO()
    with intercepted(stream, "write", lambda text: True):
        stream.write = print
    assert stream.write is print
