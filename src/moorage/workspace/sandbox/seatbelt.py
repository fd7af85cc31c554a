"""The sandbox on macOS. There are no namespaces, so commands share the machine's loopback. A later rule wins."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from moorage.workspace.sandbox.layout import Layout

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow file-write* file-ioctl (literal "/dev/null" "/dev/ptmx") (regex #"^/dev/(fd/|ttys)"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.trustd.agent"))
"""
_LOOPBACK = (
    '(allow network-bind network-inbound (local ip "localhost:*"))\n(allow network-outbound (remote ip "localhost:*"))'
)
_ANY_HOST = '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))'


class Seatbelt(Struct, frozen=True):
    program: str = "/usr/bin/sandbox-exec"
    name = "Seatbelt"
    claim_terminal = ()

    def holder(self) -> list[str]:
        return []

    def probe(self) -> list[str]:
        return [self.program, "-p", _BASE, "/bin/sh", "-c", ":"]

    def wrap(self, layout: Layout, berth_pid: int, *, with_network: bool) -> list[str]:
        """Paths are passed as parameters, so that no name can be read as part of the profile."""
        parameters: list[str] = []

        def rule(start: str, paths: Iterable[Path | None], how: str = "subpath") -> str:
            filters = []
            for path in filter(None, paths):
                filters.append(f'({how} (param "P{len(parameters)}"))')
                parameters.append(f"-DP{len(parameters)}={path}")
            return f"({start} {' '.join(filters)})" if filters else ""

        scope = layout.scope
        own = [] if layout.is_read_only else [layout.cache, scope.temp]
        above = {folder for path in (*layout.protected, *layout.hidden) for folder in path.parents}
        rules = [
            *(rule(f"{'allow' if is_open else 'deny'} file-write*", [path]) for path, is_open in layout.layers()),
            rule("deny file-write-unlink", sorted(above), "literal"),
            rule("deny file-read-data file-write*", layout.hidden),
            rule("allow file-read*", [scope.outputs, layout.cache, scope.temp]),
            rule("allow file-write*", own),
            "" if layout.is_read_only else _LOOPBACK,
            _ANY_HOST if with_network else "",
        ]
        return [self.program, *parameters, "-p", _BASE + "\n".join(filter(None, rules)), "--"]

    def viewer(self, layout: Layout, folder: Path) -> list[str]:
        return self.wrap(layout, 0, with_network=False)

    def variables(self, layout: Layout) -> Mapping[str, str]:
        return {"TMPDIR": str(layout.scope.temp)}
