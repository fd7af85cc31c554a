"""A linked machine may run another release, so the encoding of a request must not change."""

from typing import get_args

from msgspec.structs import fields

from moorage.features.links import wire


def test_requests_keep_their_tags_and_fields():
    kinds = {*get_args(wire.AnonymousRequest), *get_args(wire.SignedInRequest)}
    assert {kind.__struct_config__.tag_field for kind in kinds} == {"type"}
    assert {kind.__struct_config__.tag: " ".join(field.encode_name for field in fields(kind)) for kind in kinds} == {
        "Hello": "",
        "SignIn": "code token label access",
        "SignOut": "",
        "Locate": "project path",
        "Upload": "offset data",
        "Begin": "work path inner copy mode model tools prompt",
        "Send": "work turn_id message_id text images limits",
        "SetMode": "work change_id mode",
        "Respond": "work interaction_id answer",
        "Stop": "work turn_id",
        "Follow": "work after",
        "Collect": "work since",
    }
