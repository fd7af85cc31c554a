"""The sandbox backend for macOS. It has no namespaces, so commands share the machine's loopback. A later rule wins."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.workspace.sandbox.layout import Layout

# No service that holds keys or starts programs is among these.
_SERVICES = (
    *("system.opendirectoryd.libinfo", "system.opendirectoryd.membership"),  # users and groups
    "bsd.dirhelper",  # where the user's temp folder is
    *("cfprefsd.agent", "cfprefsd.daemon"),  # preferences, which Python and Java read as they start
    "SystemConfiguration.configd",  # the proxy settings, which uv and other Rust tools ask for
    *("logd", "system.logger", "system.notification_center", "PowerManagement.control"),
    "FSEvents",  # file watchers
    "trustd.agent",  # certificates
)
_BASE = f"""\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read* ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read)
(allow signal process-info* (target same-sandbox))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow system-socket (socket-domain AF_UNIX) (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow file-write* file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/ptmx" "/dev/dtracehelper") (regex #"^/dev/(fd/|ttys)"))
(allow mach-lookup {" ".join(f'(global-name "com.apple.{name}")' for name in _SERVICES)})
"""
# A bare `mktemp` uses the user's temp folder, whatever TMPDIR says. Only its own kind of name is open there.
_MKTEMP = r'(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/tmp\.[^/]+(/.*)?$"))'
_LOOPBACK = (
    '(allow network-bind network-inbound (local ip "localhost:*"))\n(allow network-outbound (remote ip "localhost:*"))'
)
_ANY_HOST = '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))'


class Seatbelt(Struct, frozen=True):
    program: str = "/usr/bin/sandbox-exec"
    name = "Seatbelt"
    claim_terminal = ()
    shows_copies = False

    def holder(self) -> list[str]:
        return []

    def join_network(self) -> list[str]:
        return []

    def probe(self) -> list[str]:
        return [self.program, "-p", _BASE, "/bin/sh", "-c", ":"]

    def wrap(self, layout: Layout, holder_pid: int, *, with_network: bool) -> list[str]:
        network = ["" if layout.is_read_only else _LOOPBACK, _ANY_HOST if with_network else ""]
        return self._confine(layout, network)

    def wrap_offline(self, layout: Layout) -> list[str]:
        return self._confine(layout, [])

    def _confine(self, layout: Layout, network: list[str]) -> list[str]:
        """Return a command's prefix. Paths are passed as parameters, so no name can be read as part of the profile."""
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
            rule("deny file-read-data", scope.enclosing),
            rule("allow file-read-data", scope.enclosed),
            rule("deny file-read-data file-write*", layout.hidden),
            rule("deny file-write*", [folder / "commondir" for folder in layout.git_copies], "literal"),
            rule("allow file-read*", [scope.outputs, layout.cache, scope.temp, layout.tools]),
            rule("allow file-write*", own),
            rule("allow network-bind network-inbound network-outbound", own),  # Unix sockets
            rule("allow network-outbound", [layout.tools]),
            "" if layout.is_read_only else _MKTEMP,
            *network,
        ]
        return [self.program, *parameters, "-p", _BASE + "\n".join(filter(None, rules)), "--"]

    def wrap_isolated(self, hidden: Sequence[Path], shown: Mapping[str, str], folder: Path) -> list[str]:
        """Return a prefix that only closes the `hidden` folders, apart from the `shown` files."""
        rules = [f'(deny file-read-data file-write* (subpath (param "P{n}")))' for n in range(len(hidden))]
        paths = [*hidden, *shown, folder]
        rules += [f'(allow file-read-data (literal (param "P{n}")))' for n in range(len(hidden), len(paths))]
        parameters = (f"-DP{number}={path}" for number, path in enumerate(paths))
        return [self.program, *parameters, "-p", "\n".join(["(version 1)", "(allow default)", *rules]), "--"]

    def tools_seen_at(self, folder: Path) -> Path:
        return folder

    def wrap_search(self, layout: Layout, folder: Path) -> list[str]:
        return self.wrap(layout, 0, with_network=False)

    def variables(self, layout: Layout) -> Mapping[str, str]:
        """Seatbelt cannot mount a copy over a file, so npm is told where the copy of its settings is."""
        npm = next((copy for path, copy in layout.copies.items() if path.name == ".npmrc"), None)
        return {"TMPDIR": str(layout.scope.temp)} | ({"NPM_CONFIG_USERCONFIG": str(npm)} if npm else {})
