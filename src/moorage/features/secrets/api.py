"""The operation that answers an interaction of the kind secret. `interaction.answer` can only decline one."""

from typing import Annotated

from msgspec import Meta

from moorage.protocol.base import Done, Id, Needs, Operation

MIN_SECRET_CHARACTERS = 6  # masking anything shorter would garble ordinary output
MAX_SECRET_CHARACTERS = 16_384


class SecretProvide(Operation[Done], frozen=True, kw_only=True):
    """Gives the value, which is stored outside the log. No receipt holds a digest of it. It is safe to send again."""

    operation = "secret.provide"
    access = "drive"
    interaction_id: Id
    value: Annotated[str, Meta(max_length=MAX_SECRET_CHARACTERS)]

    def __repr__(self) -> str:
        return f"SecretProvide({self.interaction_id})"

    def needs(self) -> Needs:
        return Needs(interaction_id=self.interaction_id)
