import graphlib
import re
import shutil
from collections import Counter
from pathlib import Path

import grimp
import pytest

import moorage
from moorage import protocol as p
from moorage.testing import Call
from tests.rig import steps

SOURCE = Path(moorage.__file__).parent


def test_no_modules_import_each_other():
    graph = grimp.build_graph("moorage", cache_dir=None)  # imports for type checkers count too
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["moorage.protocol"] -= graph.find_descendants("moorage.features")  # it only exports their names again
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_a_class_name_has_one_meaning():
    names = Counter(
        name for path in SOURCE.rglob("*.py") for name in re.findall(r"(?m)^class ([A-Z]\w*)", path.read_text())
    )
    assert [name for name, uses in names.items() if uses > 1] == ["Session"]  # a plug-in sees a part of the host's own


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("goals", r"(?i)(?<!user's )goal"),
        ("automations", r"(?i)automation"),
        ("memory", r"\bMemory[A-Z]|\bmemor(y_(save|search|forget)|ies)|[.\"\[]memory\b"),
        ("skills", r"(?i)skill"),
    ],
)
def test_few_files_outside_its_folder_name_a_feature(folder, words):
    outside = [path for path in SOURCE.rglob("*.py") if not path.is_relative_to(SOURCE / "features" / folder)]
    naming = [str(path.relative_to(SOURCE)) for path in outside if re.search(words, path.read_text())]
    assert "registry.py" in naming and len(naming) <= 4, naming


@pytest.mark.e2e
def test_following_the_architecture_page_adds_a_feature(own, tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    files = dict(re.findall(r"(?s)```py\n# (\S+)\n(.*?)```", page))
    copy = shutil.copytree(SOURCE, tmp_path / "copy/moorage")
    entry = files.pop("registry.py").strip()
    (copy / "registry.py").write_text((SOURCE / "registry.py").read_text().replace("_INS = (", f"_INS = ({entry},"))
    (copy / "features/bookmarks").mkdir()
    for name, code in files.items():
        (copy / name).write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))

    session = own.start(steps(Call("Bookmark", {"place": "main.py:3"}), "Done."), mode="auto")
    assert own.wait().status == "completed"
    own.kill_host()
    (panel,) = own.client.call(p.ViewQuery(session_id=session)).panels
    assert (panel.title, [row.text for row in panel.rows]) == ("Bookmarks", ["main.py:3"])
