import pytest

from moorage.frontends.gateway.markup import MAX_PARSED_CHARACTERS, tree_of
from tests.frontends.gateway.site import paired


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node[:2]
            yield from elements(node[2])


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node[2]) for node in nodes)


@pytest.mark.parametrize(
    "text", ["<script>alert(1)</script>", '<a href="https:x" onclick="y">z</a>', "<!-- hidden -->"]
)
def test_html_stays_text(text):
    assert tree_of(text) == [("p", {}, [text])]


@pytest.mark.parametrize(
    "target", ["javascript:alert(1)", "JaVaScRiPt&#58;x", "data:image/png,x", "/#pair=X", "//a.example"]
)
def test_a_link_leads_only_to_the_web(target):
    assert [tag for tag, _ in elements(tree_of(f"[words]({target}) ![words]({target})"))] == ["p"]


def test_a_picture_is_a_link_and_a_file_name_is_not():
    found = list(elements(tree_of("![plot](https://a.example/p.png?leak) in setup.py")))
    assert found == [("p", {}), ("a", {"href": "https://a.example/p.png?leak"})]


def test_code_is_coloured_and_unchanged():
    code = '\ndef f():\n\treturn "<b>"  # why\n'
    tree = tree_of(f"```python title\n{code}```")
    assert text_of(tree) == code
    assert {attributes.get("class") for _, attributes in elements(tree)} >= {"keyword", "name", "string", "comment"}


def test_text_that_is_too_long_or_too_deep_is_still_shown():
    assert text_of(tree_of(long := "*a* " * MAX_PARSED_CHARACTERS)) == long
    assert "deep" in text_of(tree_of(f"{'*' * 5000}deep{'*' * 5000}"))
    assert "deep" in text_of(tree_of(f"{'> ' * 50}deep"))


@pytest.mark.e2e
def test_a_text_that_takes_too_long_is_shown_plain_and_spoils_no_other(rig, gateway):
    slow = ("|a" * 300 + "\n" + "|-" * 300 + "\n" + "x\n" * 300 + "\n") * 50  # each row is filled up with cells
    trees = gateway.request("POST", "/markdown", ["*a*", slow, "*b*"], token=paired(rig)[0]).json
    assert trees[1] == [["p", {"class": "plain"}, [slow]]]
    assert [tree[0][2] for tree in trees[::2]] == [[["em", {}, ["a"]]], [["em", {}, ["b"]]]]
