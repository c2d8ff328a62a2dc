"""Only the benchmarked code's own printing is silenced."""

from tests.support.child import run_python

OTHER_THREAD = """
    import logging, os, threading, time, gpu_magics as gm
    logging.basicConfig()
    def chat():
        for n in range(40):
            print("printed", flush=True), logging.warning("logged"), os.write(1, b"raw\\n")
            time.sleep(0.002)
    thread = threading.Thread(target=chat)
    thread.start()
    gm.benchmark(lambda: (print("mine"), time.sleep(0.005)), runs=30)
    thread.join()
"""


def test_another_thread_loses_no_line():
    child = run_python(OTHER_THREAD)
    counts = [child.stdout.count(word) for word in ("printed", "raw", "mine")]
    assert (counts, child.stderr.count("logged")) == ([40, 40, 1], 40)


def test_another_thread_loses_no_line_in_a_notebook(kernel):
    kernel.run("import sys, threading, time")
    reply = kernel.run("""
        thread = threading.Thread(target=lambda: [(display("theirs"), time.sleep(0.002)) for _ in range(30)])
        thread.start()
        %cudatime --bench -q -n 20 display("mine"); time.sleep(0.005)
        thread.join()
    """)
    assert (reply.text.count("theirs"), reply.text.count("mine")) == (30, 1)


def test_benchmarks_that_overlap_on_two_threads_leave_the_streams_working():
    child = run_python("""
        import threading, time, gpu_magics as gm
        def bench(runs):
            gm.benchmark(lambda: (print("run"), time.sleep(0.005)), runs=runs)
        threads = [threading.Thread(target=bench, args=(runs,)) for runs in (10, 30)]
        for thread in threads:
            thread.start(), time.sleep(0.02)
        for thread in threads:
            thread.join()
        print("afterwards")
    """)
    assert (child.stdout.count("run"), child.stdout.count("afterwards")) == (2, 1)


def test_a_log_handler_that_the_code_makes_works_afterwards_and_files_get_every_line(tmp_path):
    child = run_python(f"""
        import logging, gpu_magics as gm
        def work():
            handlers = [logging.StreamHandler(), logging.FileHandler({str(tmp_path / "log")!r})]
            logging.basicConfig(force=True, handlers=handlers)
            logging.warning("during")
        gm.benchmark(work, runs=5)
        logging.warning("afterwards")
    """)
    assert child.stderr.splitlines() == ["WARNING:root:during", "WARNING:root:afterwards"]
    assert (tmp_path / "log").read_text().count("during") == 5
