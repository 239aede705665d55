import pytest

from femtowatch.feeds.sheets.tickets import TicketsFile
from femtowatch.topics.errors import InputError
from tests.feeds.reading import saved

OPENED = 1_770_127_200.0  # 3 February 2026, 15:00 in Berlin


def read(tmp_path, text, since=OPENED - 3600):
    return TicketsFile(saved(tmp_path, text, "tickets.csv"), "Europe/Berlin").reading(since, since + 7200)


@pytest.mark.parametrize(
    "text",
    [
        "Cell;Opened;Closed\na;03.02.2026 15:00;03.02.2026 18:00\n",
        "\ufeffFebruary\r\n\r\nNo,SITE,CELL ID,Opened at,Closed at\r\n1,x, a ,3/2/26 15:00,3/2/26 18:00\r\n,,,,\r\n",
        "cell\topened\tclosed\na\t2/3/2026 3:00 PM\t2/3/2026 6:00 PM\n",
        'Site,Start time,End time\na,"Feb 3, 2026 15:00",3 February 2026 18:00\n',
        "Cell;Created;Resolved\na;46056,625;46056,75\n",
        "closed|opened|cell\n1770138000|2026-02-03T14:00:00Z|a\n",
    ],
)
def test_tickets_as_people_type_them(tmp_path, text):
    (ticket,), refused = read(tmp_path, text)
    assert (ticket[1:], refused) == (("a", OPENED, OPENED + 3 * 3600, False), [])


def test_dates_alone_open_tickets_and_bad_rows(tmp_path):
    rows = "a;3.2.2026;3.2.2026", "b;3.2.2026 15:00;pending", ";3.2.2026;", "c;soon;", "d;3.2.2026;1.2.2026"
    (day, unclosed), refused = read(tmp_path, "\n".join(["Cell;Opened;Closed", *rows]))
    assert (day.closed - day.opened, day.is_whole_day, unclosed.closed) == (86_400, True, None)
    assert [line for _, line, _ in refused] == [4, 5, 6]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Cell;Opened\na;03/02/2025 15:00\n", "day first or month first"),
        ("Cell;When\na;03.02.2026\n", "no header with a column `cell` and a column `opened`"),
        ("Cell;Opened\na;yesterday\n", "line 2: `opened` is 'yesterday'"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
