import pytest

from salvage.core import display
from salvage.wording import percent


@pytest.mark.parametrize(
    ("function", "value", "text"),
    [
        (percent, 0, "0%"),
        (percent, 1e-7, "<0.1%"),
        (percent, 0.1234, "12.3%"),
        (percent, 0.99999, ">99.9%"),
        (percent, 1, "100%"),
        (display.number, 1234567, "1,234,567"),
        (display.number, 0.012345, "0.0123"),
        (display.number, 1e30, "1e+30"),
        (display.number, None, "–"),
        (display.short, 1_500_000, "1.5M"),
        (display.short, 3 * 0.1, "0.3"),
        (display.duration, 0, "0 s"),
        (display.duration, 90, "90 s"),
        (display.duration, 9_000, "2.5 hours"),
        (display.duration, 86_400 * 400, "400 days"),
        (display.moment, "2026-03-02 06:17:45.500000+01:00", "2026-03-02 06:17+01:00"),
        (display.moment, "12.5", "12.5"),
    ],
)
def test_formats(function, value, text):
    assert function(value) == text
