"""Lists the programs that only read, and the arguments that would make them do more."""

from collections.abc import Sequence

from moorage.core.patterns import lazy_pattern

_ALWAYS = frozenset(
    """
    basename cat cd cksum cmp comm cut df diff dirname du echo egrep false fgrep fold grep head id ls md5sum nl
    od paste pwd readlink realpath rev seq sha1sum sha256sum sleep stat tac tail tr true uname wc which whoami
    """.split()  # noqa: SIM905
)

# For each program: the short options, and the long ones, that write or run something.
_UNLESS: dict[str, tuple[str, tuple[str, ...]]] = {
    "file": ("CzZ", ("compile", "uncompress")),
    "rg": ("z", ("pre", "hostname-bin", "search-zip")),
    "sort": ("oT", ("output", "compress-program", "temporary-directory")),
    "tree": ("oR", ()),
}
_FIND_ACTIONS = lazy_pattern(r"-(delete|exec|execdir|ok|okdir|fls|fprint.*)")
_PLAIN_FORMAT = lazy_pattern(r"(?!-)([^%]|%-?\d*[sd%])*")  # -v and %n set variables, PATH among them
_SED_PRINT = lazy_pattern(r"(\d+|\$)(,(\d+|\$))?p")

_GIT_READS = frozenset(
    "blame cat-file describe diff grep log ls-files ls-tree merge-base rev-list rev-parse shortlog show status".split()  # noqa: SIM905
)
_GIT_UNLESS = ("O", ("output", "ext-diff", "textconv", "filters", "open-files-in-pager", "show-signature", "help"))
_GIT_LISTINGS = {
    "branch": {"-a", "-r", "-v", "-vv", "--all", "--list", "--show-current"},
    "remote": {"-v"},
    "tag": {"-l", "--list"},
}


def takes_any_argument(program: str) -> bool:
    return program in _ALWAYS and program != "cd"


def descends(words: Sequence[str]) -> bool:
    """Whether the command reads files recursively, below the folders that it is given."""
    if words[0] in ("grep", "egrep", "fgrep", "diff"):
        return _has_option(words, "rRd", ("recursive", "dereference-recursive", "directories"))
    return words[0] == "rg" or (words[0] == "git" and _has_option(words, "", ("no-index", "untracked")))


def only_reads(words: Sequence[str]) -> bool:
    program, *arguments = words
    if program in _UNLESS:
        return not _has_option(arguments, *_UNLESS[program])
    match program:
        case "cd":
            return len(arguments) == 1 and not arguments[0].startswith("-")
        case "find":
            return not any(map(_FIND_ACTIONS.fullmatch, arguments))
        case "git":
            return _git_only_reads(arguments[1:] if arguments[:1] == ["--no-pager"] else arguments)
        case "printf":
            return bool(arguments and _PLAIN_FORMAT.fullmatch(arguments[0]))
        case "sed":
            is_print = len(arguments) >= 2 and arguments[0] == "-n" and _SED_PRINT.fullmatch(arguments[1])
            return bool(is_print) and not any(word.startswith("-") for word in arguments[2:])
        case "uniq":  # a second file would be its output
            return len([word for word in arguments if word not in ("-c", "-d", "-i", "-u")]) <= 1
        case _:
            return program in _ALWAYS


def _git_only_reads(arguments: Sequence[str]) -> bool:
    subcommand, *rest = arguments or [""]
    if subcommand in _GIT_LISTINGS:
        return set(rest) <= _GIT_LISTINGS[subcommand]
    return subcommand in _GIT_READS and not _has_option(rest, *_GIT_UNLESS)


def _has_option(arguments: Sequence[str], short: str, long: Sequence[str]) -> bool:
    """Whether any of the options is present. Short options can be combined, and long ones abbreviated."""
    for word in arguments:
        if word.startswith("--"):
            name = word[2:].partition("=")[0]
            if name and any(option.startswith(name) or name.startswith(f"{option}-") for option in long):
                return True
        elif word.startswith("-") and any(letter in short for letter in word[1:]):
            return True
    return False
