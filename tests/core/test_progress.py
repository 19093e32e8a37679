import pytest

from beamhelm.core.progress import progress


@pytest.mark.parametrize(("more", "shown"), [(60, "260/266"), (68, "268/268")])
def test_no_more_is_done_than_there_is(capsys, more, shown):
    with progress("Exporting", 266, done=100) as advance:
        advance(100)
        advance(more)
    assert shown in capsys.readouterr().err
