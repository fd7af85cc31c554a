"""The flags of `moorage acp`."""

from moorage.frontends.common.commands import ModelArgs, flag, option
from moorage.frontends.common.values import whole_number


class AcpArgs(ModelArgs):
    keep_running = flag("keep turns running after the editor closes")
    max_steps = option("N", "end each turn after N replies of the model", whole_number(1))
    login = flag("run `moorage login` instead, as an editor does to sign in")
