"""How far an experiment is, as a terminal and a log show it."""

import pytest

from glassloop._experiments.progress import progress_bar


def shown(capsys, *, is_shown=True):
    with progress_bar("[red]v2", 30, is_shown) as show:
        show(12, "3 failed")
    output = capsys.readouterr()
    assert output.out == ""
    return output.err


@pytest.fixture(params=["terminal", "log"])
def place(request, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1" if request.param == "terminal" else "0")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr("glassloop._experiments.progress._LINE_SECONDS", 0)
    return request.param


def test_it_has_the_name_as_text_the_count_and_the_remark(place, capsys):
    text = shown(capsys)
    assert all(part in text for part in ("[red]v2", "12/30" if place == "terminal" else "12 of 30", "3 failed"))


def test_it_can_be_turned_off(place, capsys):
    assert shown(capsys, is_shown=False) == ""
