from tests.support.child import run_python


def test_a_child_forked_during_a_dump_holds_no_lock(tmp_path):
    run_python(f"""
        import os, signal, threading, time, numpy as np, gpu_magics as gm
        from gpu_magics.dumps import files

        path, writing, done = files.path_of({str(tmp_path / "x.csv")!r}), threading.Event(), threading.Event()
        def slow_dump():
            with files.open_to_append(path):
                writing.set()
                done.wait()
        thread = threading.Thread(target=slow_dump)
        thread.start(), writing.wait()
        signal.alarm(30)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            gm.dump(np.ones(2), path)
            os._exit(0)
        done.set(), thread.join()
        assert os.waitpid(child, 0)[1] == 0
        gm.dump(np.zeros(2), path)
        assert gm.load(path).values.T.tolist() == [[1, 1], [0, 0]]
    """)


def test_a_child_may_leave_the_blocks_that_it_was_forked_in():
    run_python("""
        import os, gpu_magics as gm
        from tests.stand_in.machine import Machine

        machine = Machine().__enter__()
        with gm.track_memory(lines=True), gm.checked():
            child = os.fork()
        if child == 0:
            os._exit(machine.cupti.finalized)
        assert os.waitpid(child, 0)[1] == 0 and machine.cupti.finalized == 2
    """)


def test_a_child_does_not_unload_cupti_for_its_parent():
    run_python("""
        import os, gpu_magics as gm
        from gpu_magics.cuda.cupti import finalize_state
        from tests.stand_in.machine import Machine

        machine = Machine().__enter__()
        with gm.track_memory():
            machine.launch(0.5)
        if (child := os.fork()) == 0:
            os._exit(finalize_state.postponed)
        assert os.waitpid(child, 0)[1] == 0 and finalize_state.postponed
    """)
