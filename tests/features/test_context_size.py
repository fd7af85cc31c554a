from moorage.testing import Call
from tests.features.crowd import COUNT, crowd
from tests.rig import steps


def test_200_skills_and_200_mcp_tools_add_under_12_kb_to_the_first_request(rig, sent):
    bare = len(sent().encode())
    rig.configure(crowd(rig.workspace))
    sent(steps(Call("load_tools", {"group": "crowd"}), Call("Skill", {"name": "crowded-skill-199"}), "Done."))
    assert sum(name.startswith("mcp__crowd__") for name in rig.model.requests[-1].tools) == COUNT
    assert rig.model.requests[-1].results[-1].startswith('<skill name="crowded-skill-199">')
    assert len(rig.model.requests[1].raw) - bare < 12_000
    assert len(sent().encode()) - bare < 12_000  # now that the server's tools are known
