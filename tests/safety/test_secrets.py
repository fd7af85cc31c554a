"""Credentials in the environment and in dotenv files. Every value here is made up."""

import pytest

from moorage import protocol as p
from moorage.core.credentials import longest_first, masks_of, without_secret
from moorage.core.text import mask
from moorage.testing import Call, Reply
from moorage.tools.masked_files import MaskedFile, seal, unseal
from moorage.workspace.dotenv_files import DotenvFiles, masks_in_file
from moorage.workspace.errors import ToolError
from tests.rig import bash, files_holding, steps

TOKEN = "ghp_" + "planted0" * 4
KEY = "Planted-" + "key-5150"


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("GITHUB_TOKEN", "4f9a0c7be1d2", "[secret]"),
        ("PGPASSWORD", "hunter2", "[secret]"),
        ("stripeApiKey", "correct-horse-battery", "[secret]"),
        ("AWS_SECRET_ACCESS_KEY", "/k7MDENGbPxRfiCYabcd/EXk3y", "[secret]"),
        ("SLACK_WEBHOOK_URL", "https://hooks.test/T0/B0/x9", "[secret]"),
        ("ANYTHING", f"use {TOKEN} here", "use [secret] here"),
        ("DATABASE_URL", "postgres://app:s3cr3t@db/app", "postgres://app:[secret]@db/app"),
        ("CONNECTION", "Server=db;Password=Zx81!aaa;Port=1", "Server=db;Password=[secret];Port=1"),
        *(
            (name, value, value)
            for name, value in {
                "PWD": "/home/a",
                "SSH_AUTH_SOCK": "/tmp/ssh-X8aB1/agent.1",
                "TOKENIZERS_PARALLELISM": "false",
                "MAX_TOKENS": "100000",
                "GIT_CONFIG_KEY_0": "user.name",
                "GOOGLE_APPLICATION_CREDENTIALS": "/home/a/key.json",
                "NEXT_PUBLIC_API_KEY": "pk_0123456789",
                "TOKEN_URL": "https://a.test/token",
                "API_KEY": "your-key-here",
                "DATABASE_URL": "postgres://postgres:postgres@localhost/app",
            }.items()
        ),
    ],
)
def test_a_credential_is_known_by_its_name_or_its_form(name, value, shown):
    assert mask(f"{name}={value}", longest_first(masks_of(name, value))) == f"{name}={shown}"


def test_a_value_that_is_also_a_word_is_masked_only_after_its_name():
    assert mask("DB_PASS=banana, a banana", masks_of("DB_PASS", "banana")) == "DB_PASS=[secret], a banana"


def test_the_part_of_a_secret_that_a_shortened_line_shows_is_masked():
    assert mask(f"a {TOKEN[:20]}… [cut] …{TOKEN[9:]} b", [TOKEN]) == "a [secret]… [cut] …[secret] b"


def test_a_mirror_s_address_is_passed_without_its_login():
    assert without_secret("PIP_INDEX_URL", "https://me:Zx81aaaa@mirror.test/simple") == "https://mirror.test/simple"
    assert without_secret("DATABASE_URL", "postgres://me:Zx81aaaa@db/app") is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_dotenv_file_is_masked_as_people_write_it(encoding, newline):
    lines = {
        "A_TOKEN=Zx81-first": "A_TOKEN=[secret]",
        "export b_secret = 'Zx81 second' # ours": "export b_secret = '[secret]' # ours",
        'C_PASSWORD="Zx81\\"third"': 'C_PASSWORD="[secret]"',
        "# OLD_TOKEN=Zx81-fourth": "# OLD_TOKEN=[secret]",
        "D_PASS: Zx81": "D_PASS: [secret]",
        "": "",
        "PORT=8000": "PORT=8000",
        'PEM="-----BEGIN PRIVATE KEY-----': 'PEM="-----BEGIN PRIVATE KEY-----',
        "Zx81" * 16: "[secret]",
        '-----END PRIVATE KEY-----"': '-----END PRIVATE KEY-----"',
    }
    masks = longest_first(masks_in_file(".env", newline.join(lines).encode(encoding)))
    assert [mask(line, masks) for line in lines] == list(lines.values())


def test_dotenv_files_are_found_below_the_top_and_a_template_counts_only_by_form(tmp_path):
    files = {"a/b/.env.local": "A_KEY=Zx81-first", "node_modules/x/.env": "A_KEY=Zx81-theirs"}
    for name, text in (files | {".env.example": f"A_KEY=Zx81-sample\nB={TOKEN}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert DotenvFiles().masks([str(tmp_path)], (), search=True) == {"Zx81-first", TOKEN}


FILE = "A_KEY=first-value-1\nB_KEY=second-value-2\nPORT=1\n"
SECRETS = ["second-value-2", "first-value-1"]


def edited(old, new):
    file = MaskedFile(FILE.encode(), SECRETS)
    return file.restore(file.content.replace(old.encode(), new.encode()), (old, new), []).decode()


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("PORT=1", "PORT=2", FILE.replace("PORT=1", "PORT=2")),
        ("A_KEY=[secret]\n", "", "B_KEY=second-value-2\nPORT=1\n"),
        ("A_KEY=[secret]", "C_KEY=[secret]", FILE.replace("A_KEY", "C_KEY")),
        ("A_KEY=[secret]", '# A_KEY="[secret]"', FILE.replace("A_KEY=first-value-1", '# A_KEY="first-value-1"')),
        (
            "A_KEY=[secret]\nB_KEY=[secret]",
            "B_KEY=[secret]\nA_KEY=[secret]",
            "B_KEY=second-value-2\nA_KEY=first-value-1\nPORT=1\n",
        ),
    ],
)
def test_an_edit_gives_each_mask_its_value_back(old, new, result):
    assert edited(old, new) == result


@pytest.mark.parametrize(("old", "new"), [("secret", "token"), ("PORT=1", "C_KEY=[secret]")])
def test_an_edit_that_would_lose_a_value_or_write_a_mask_is_refused(old, new):
    with pytest.raises(ToolError, match="secret"):
        edited(old, new)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_stored_content_has_no_secret_and_gives_the_same_bytes_back(encoding):
    sealed = seal(FILE.encode(encoding), SECRETS, "salt")
    assert "value" not in sealed.decode(encoding)
    assert unseal(sealed, SECRETS, "salt", must_know_all=True) == FILE.encode(encoding)
    with pytest.raises(ToolError, match="no longer known"):
        unseal(sealed, SECRETS[:1], "salt", must_know_all=True)


def test_secrets_reach_neither_the_model_nor_the_log_while_the_project_still_has_them(rig, tmp_path):
    rig.environment["GITHUB_TOKEN"] = TOKEN
    rig.configure('[[hooks.PostToolUse]]\nmatcher = "Read"\ncommand = "cat .env"')
    rig.file(".env", f"API_KEY={KEY}\r\nPORT=1\r\n")
    calls = [
        bash("env; echo token=$GITHUB_TOKEN"),
        bash("head -c 14 .env; sleep 0.05; tail -c +15 .env; seq 20000"),
        Call("Read", {"path": ".env"}),
        Call("Edit", {"path": ".env", "old_string": "[secret]\nPORT=1", "new_string": "[secret]\nPORT=2"}),
        Call("Write", {"path": ".env.local", "content": "API_KEY=[secret]\n"}),
        bash("echo API_KEY=[secret] > .env.local"),
        bash("mv .env moved; wc -c < moved"),
    ]
    session = rig.start([Reply(calls=calls), "Done."], mode="auto")
    rig.wait()
    listed, printed, read, edit, write, echo, _ = rig.events(p.ToolFinished)
    assert "token=\n" in listed.text and "GITHUB_TOKEN=" not in listed.text and '["$GITHUB_TOKEN"]' in listed.text
    assert printed.text.startswith("API_KEY=[secret]") and read.text.count("API_KEY=[secret]") == 2
    assert [result.status for result in (edit, write, echo)] == ["ok", "error", "error"]
    assert rig.file("moved").read_bytes() == f"API_KEY={KEY}\r\nPORT=2\r\n".encode()
    assert "[secret]" in rig.use("Bash", {"command": "cat moved"}, session=session).text
    rig.client.call(p.SessionExport(session_id=session, path=str(export := tmp_path / "export")))
    everything = repr([request.body for request in rig.model.requests]) + repr(rig.events()) + export.read_text()
    assert KEY not in everything and TOKEN not in everything
    assert files_holding(rig.root.outputs, KEY) == []
    assert files_holding(rig.root.database.parent, KEY) == []
    rig.client.call(p.SessionDelete(session_id=session))
    assert files_holding(rig.root.secrets, KEY) == []


def test_a_secret_variable_needs_pass_env_or_an_approval_and_is_masked_even_then(rig):
    rig.environment |= {"STRIPE_TEST_KEY": KEY, "GITHUB_TOKEN": TOKEN}
    rig.configure('[sandbox]\npass_env = ["STRIPE_TEST_KEY"]')
    show = "echo $STRIPE_TEST_KEY/$GITHUB_TOKEN."
    rig.start(steps(bash(show), bash(show, needs=["$GITHUB_TOKEN"]), bash(show), "Done."), mode="auto")
    asked = rig.asked()
    assert (asked.rules, asked.is_confined) == (("Env(GITHUB_TOKEN)",), False)
    rig.answer(asked)
    rig.wait()
    shown = [result.text.split("\n")[0] for result in rig.events(p.ToolFinished)]
    assert shown == ["[secret]/.", "[secret]/[secret].", "[secret]/."]


def test_a_dotenv_file_that_a_command_makes_is_masked_in_that_command_s_own_result(rig):
    assert (
        rig.use("Bash", {"command": "echo API_KEY=$RANDOM-$$-made | tee .env"}, mode="auto").text
        == "API_KEY=[secret]\n"
    )
