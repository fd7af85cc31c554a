"""Permission rules, other agents' rule files, and the analysis of shell commands."""

import re
import shlex

import pytest

from moorage.config.restrictions import MAX_RULES, Restrictions
from moorage.core.rules import Rules, Subject, split_rule
from moorage.workspace.commands import command_forms, simple_commands, unquoted
from moorage.workspace.effects import MAX_PATHS, Effects, effects_of
from moorage.workspace.errors import ToolError
from moorage.workspace.sandbox.packages import installers_in
from moorage.workspace.scope import Scope
from moorage.workspace.scripts import Scripts
from moorage.workspace.shell import read_only_commands
from tests.fuzz.inputs import MILLION, ODD_TEXT, fuzz, mutated, mutated_bytes, soup

RULE_FILES = {
    ".claude/settings.json": '{"permissions": {"deny": ["Read(./.env)", "WebFetch(domain:a)"], "ask": ["Bash(a:*)"]}}',
    ".codex/rules/a.rules": 'prefix_rule(pattern=["git", ["push", "pull"]], decision="forbidden")\n',
    ".opencode/opencode.json": '{"permission": {"bash": {"rm *": "deny", "rm a": "allow"}, "read": {"a/*": "ask"}}}',
    ".opencode/opencode.jsonc": '{"policies": [{"action": "tool.use", "resource": "a_b:*", "effect": "deny"}]}',
    ".gemini/settings.json": '{"tools": {"exclude": ["ShellTool(rm)"]}, "mcp": {"excluded": ["a"]}}',
    ".gemini/policies/a.toml": '[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = ["rm"]\ndecision = "deny"\n',
}
SCRIPTS = [
    "cat a | grep -v 'b c' && git -C a log 2>/dev/null",
    'cd a; cp -r b* "c d" > e; mv e f; rm -rf ../g',
    "sudo env A=1 bash -c 'rm $(ls `pwd`)' <<E\nx\nE\n",
    "for a in *; do git clean -fdx; tee -a b < c; done",
]
SHELL_WORDS = [*"$(){}<>|&;*?[]~#`/", "..", ">&", "eval ", "cp ", "cd ", "x" * 300]


@pytest.fixture
def scope(tmp_path):
    (work := tmp_path / "up" / "ws" / "a").mkdir(parents=True)
    return Scope(cwd=work.parent, home=str(work), folders=(work.parent,), outputs=work, private=())


def matches(rule, family, text):
    return Rules(deny=(rule,), cwd="/w").denying([Subject(family, text)]) is not None


def restrictions(home, name, data):
    (path := home / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    found = Restrictions()
    found._read_agents(f"{home}/.claude", f"{home}/.codex", f"{home}/.gemini", ".")
    found._read_opencode(f"{home}/.opencode")
    path.unlink()
    return found


@fuzz(500)
def test_a_command_rule_matches_as_a_plain_expression_does(rng):
    pattern = "a" + soup(rng, "ab*", 6)
    expression = pattern.replace("*", ".*") + "( .*)?"
    for text in ("a" + soup(rng, "ab ", 6) for _ in range(10)):
        assert matches(f"Bash({pattern} *)", "Bash", text) == bool(re.fullmatch(expression, text))


@fuzz(500)
def test_a_path_rule_matches_as_a_plain_expression_does(rng):
    pattern = "".join("/" + (soup(rng, ["a", "b", "*", "?", "**"], 3) or "**") for _ in range(rng.randint(1, 4)))
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    expression = re.sub(r"(?<=/)\*\*/|\*\*|[*?]", lambda found: wildcards[found[0]], pattern) + "(/.*)?"
    for text in ("/" + soup(rng, "aabb/", 9) for _ in range(20)):
        assert matches(f"Read({pattern})", "Read", text) == bool(re.fullmatch(expression, text)), (pattern, text)


@fuzz(200)
def test_a_subjects_own_rule_matches_it_and_nothing_longer(rng):
    subject = Subject("Bash", f"a{soup(rng, [*ODD_TEXT, *'*?()[]:'])}b")
    assert matches(subject.as_rule(), "Bash", subject.text)
    assert not matches(subject.as_rule(), "Bash", f"aa{subject.text}")


@pytest.mark.parametrize(
    ("family", "pattern", "text"),
    [
        ("Bash", "*a" * 30 + "*b", "a" * 1000),
        ("Read", "*a" * 30 + "*b", "/w/" + "a" * 250),
        ("Read", "**/" * 30 + "b", "/w" + "/a" * 100),
        ("Read", "a**/" * 30 + "b", "/w" + "/a" * 100),
        ("Read", "**/a*/" * 30 + "b", "/w" + "/a" * 100),
    ],
    ids=range(5),
)
def test_many_wildcards_do_not_backtrack(family, pattern, text):
    assert not matches(f"{family}({pattern})", family, text)
    assert matches(f"{family}({pattern})", family, text + ("/b" if pattern.endswith("/b") else "b"))


@fuzz(300)
def test_a_damaged_rule_file_gives_rules_that_work_or_names_itself(rng, tmp_path):
    name = rng.choice(list(RULE_FILES))
    words = [*"[]{}(),*", "None", "1", "\\ud800", "[" * 300]
    found = restrictions(tmp_path, name, mutated_bytes(rng, RULE_FILES[name].encode(), words))
    assert all(name in problem for problem in found.problems)
    for rule in found.deny + found.ask:
        assert split_rule(rule) and not matches(rule, "Env", "A")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".codex/rules/a.rules", "prefix_rule(['" + "a" * 500_000 + "'" + ", ['a', 'b']" * 20 + "], 'forbidden')"),
        (".gemini/policies/a.toml", "[[rule]]\ndecision='deny'\ntoolName=[{0}]\ncommandPrefix=[{0}]"),
    ],
    ids=["codex", "gemini"],
)
def test_a_rule_file_that_multiplies_is_cut_short(tmp_path, name, text):
    found = restrictions(tmp_path, name, text.replace("{0}", "'shelltool'," * 20_000).encode())
    assert 0 < len(found.deny) < MAX_RULES
    assert "it has too many" in found.problems[0]


@fuzz(1000)
def test_a_word_is_unquoted_as_shlex_does_it(rng):
    text = soup(rng, [*"ab'\"\\\\ \n$#é"], 8)
    try:
        words = shlex.split(text)
    except ValueError:
        words = []
    assert unquoted(text) == (words[0] if len(words) == 1 else text)


@fuzz(300)
def test_the_analyses_of_a_damaged_script_agree(rng, scope):
    # No word may name a place outside the scratch folder, since patterns are expanded.
    script = re.sub(r"(?<![\w.])/(?!dev/null)|\0", "", mutated(rng, rng.choice(SCRIPTS), SHELL_WORDS))
    effects, forms = effects_of(script, scope, scope.cwd), list(command_forms(script))
    assert all(path.startswith("/") for path in effects.writes + effects.deletes + effects.mentions)
    assert set(effects.overwrites) <= set(effects.writes)
    if read_only_commands(script) is not None:
        assert not effects.destroys, script
    for part in simple_commands(script) or ():  # what an allow rule is asked about, a deny rule sees too
        assert next(command_forms(part)) in forms, script


@pytest.mark.parametrize("wrapper", ["/bin/env ", "env eval "])
def test_a_command_is_found_behind_many_wrappers(wrapper):
    assert ["rm", "a"] in list(command_forms(wrapper * 30 + "rm a"))


@pytest.mark.parametrize("script", ["eval $(" * 3000 + ")" * 3000, "a " * 3 * MILLION], ids=["deep", "long"])
def test_a_script_that_is_too_much_to_check_is_refused(script):
    with pytest.raises(ToolError, match="too long or too deeply nested"):
        list(command_forms(script))


def test_a_long_word_is_unquoted_in_one_pass():
    assert unquoted(f"'{'a' * 20 * MILLION}'") == "a" * 20 * MILLION


@pytest.mark.parametrize("pattern", ["*/" * 2000, "*/../" * 40 + "none"], ids=["deep", "circling"])
def test_a_pattern_that_would_explode_is_not_expanded(scope, pattern):
    (scope.cwd / "b").mkdir()
    assert not effects_of(f"rm {pattern}", scope, scope.cwd).is_complete
    with pytest.raises(ToolError, match="too many folders"):
        scope.named(pattern, scope.cwd)


def test_a_name_that_is_too_long_for_the_system_is_still_a_write(scope):
    assert effects_of(f"cp a {'b' * 300}", scope, scope.cwd).writes == [f"{scope.cwd}/{'b' * 300}"]


def test_a_script_is_followed_through_a_limited_number_of_paths(scope):
    for name in range(20):
        (scope.cwd / str(name)).mkdir()
    effects = effects_of(f"cp {'a ' * 600} *", scope, scope.cwd)
    assert MAX_PATHS // 2 < len(effects.writes) <= MAX_PATHS
    assert not effects.is_complete


def test_a_redirected_descriptor_is_not_taken_for_the_file(scope):
    assert effects_of("cat a 2>/dev/null 1> b", scope, scope.cwd).overwrites == [f"{scope.cwd}/b"]


@pytest.mark.parametrize("repeated", ["a|", "a|&", "a=(", ")"])
def test_a_script_that_would_swamp_the_parser_is_not_parsed(scope, repeated):
    script = repeated * (9000 // len(repeated))
    with pytest.raises(ToolError, match="too long or too deeply nested"):
        list(command_forms(script))
    assert effects_of(script, scope, scope.cwd) == Effects()
    assert read_only_commands(script) is None
    assert Scripts(script, scope.cwd, scope.cwd, {}).written == [None]
    assert installers_in(f"npm ci; {script}") == set()


def test_a_large_table_in_a_here_document_is_no_pipeline(scope):
    script = "cat > a.md <<'E'\n" + "| a | b |\n" * 1000 + "E\nrm b"
    assert ["rm", "b"] in command_forms(script)
