import threading

from mrknn.tables.schema.opening import ahead


def test_abandoning_a_reader_does_not_wait_for_it():
    may_go_on, closed = threading.Event(), threading.Event()

    def items():
        try:
            yield 1
            may_go_on.wait(20)
            yield 2
        finally:
            closed.set()

    reader = ahead(items())
    assert next(reader) == 1
    reader.close()
    assert not closed.is_set()
    may_go_on.set()
    assert closed.wait(20)
