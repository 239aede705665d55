from xml.parsers import expat

from hypothesis import example, given
from hypothesis import strategies as st

from femtowatch.feeds.storage.byte_streams import Unreadable
from femtowatch.feeds.xml import xml_tags

XML = b'<r>\n<object a="1" b="2">\n<v>1 2</v><v></v></object><object a="3"><v>4</v>\n</object></r>'
TOKENS = [
    *b"<>/\"'=& \0\x01\n1-".decode(),
    "]]>",
    "<v>",
    "</v>",
    ' a="1"',
    "</object>",
    "<object>",
    "<!--",
    "-->",
    "<?",
    "",
]


@given(
    st.lists(st.tuples(st.integers(0, len(XML)), st.integers(0, 3), st.sampled_from(TOKENS)), max_size=2),
    st.integers(1, 99),
)
@example([(17, 0, ' a="1"')], 99)
@example([(13, 6, 'a="1"')], 99)
def test_it_finds_the_tags_that_expat_finds_and_refuses_what_expat_refuses(edits, block_bytes):
    content = XML
    for at, length, token in edits:
        content = content[:at] + token.encode() + content[at + length :]
    parser = expat.ParserCreate("iso-8859-1")
    expected = []
    parser.StartElementHandler = lambda *_: expected.append(parser.CurrentLineNumber)
    try:
        parser.Parse(content, True)
    except expat.ExpatError:
        expected = None
    blocks = (content[at : at + block_bytes] for at in range(0, len(content), block_bytes))
    try:
        lines = [line for tags in xml_tags.read(blocks, xml_tags.name_codes(["object"]), 1) for line in tags.line]
    except Unreadable:
        lines = None
    assert lines == expected
