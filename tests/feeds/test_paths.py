import jmespath
from hypothesis import given, settings
from hypothesis import strategies as st
from jmespath.exceptions import JMESPathError

from femtowatch.feeds.json import paths

EXPRESSIONS = [
    *("a", "a.b", "a[0]", "a[-1].b", "a.b[1][0]", "@", "[0]", '"a\\"b".a', "a.b || b", "!a && b[0]", "a == b"),
    *("a[*].b", "a[?b].a", "a[].b | [0]", "*.a", "a[1:]", "a.to_string(b)", "[a, b.a]", "{x: a.b}.x", "'text'"),
    *("join('-', [to_string(a), to_string(b.a)])", "length(@)", "map(&b, a)", "not_null(a.a, b, `1`)"),
]
JSON = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 0, "1", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "b", 'a"b']), inner),
    max_leaves=8,
)


def searched(expression, message):
    try:
        return None if message is None else jmespath.search(expression, message)
    except JMESPathError:
        return None


@settings(max_examples=150)
@given(st.lists(st.sampled_from(EXPRESSIONS), min_size=1, max_size=3), st.lists(JSON, max_size=6))
def test_expressions_give_what_the_library_gives(expressions, messages):
    compiled = list(map(paths.compiled, expressions))
    for expression, path in [*zip(expressions, compiled, strict=True)] * 2:
        assert repr(path.of(messages)) == repr([searched(expression, message) for message in messages])
