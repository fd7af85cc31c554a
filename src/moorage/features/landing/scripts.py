"""The shell scripts that run git in the session's sandbox, where hooks, filters and signing keep to its rules."""

import shlex
from pathlib import Path

from moorage.features.landing.api import PreparedCommit, PushTarget

# Exit statuses that git does not use.
NOTHING_TO_COMMIT = 86
FAILED_WITH_HOOK = 87  # the commit failed, and a pre-commit hook may have run

_START = """\
set -eu
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
cd {top}
"""
# The copy of the user's index tells git and its hooks which files need not be read.
_OWN_INDEX = """\
folder=$(git rev-parse --absolute-git-dir)
export GIT_INDEX_FILE="$folder/moorage-index-$$"
trap 'rm -f "$GIT_INDEX_FILE"' EXIT
trap 'exit 143' TERM INT
[ ! -f "$folder/index" ] || cp -p "$folder/index" "$GIT_INDEX_FILE"
"""
_COMMIT = """\
set -- {bases}
while [ $# -gt 0 ]; do
  case " $2 " in
    *" $(git cat-file --filters "HEAD:$1" | git hash-object --stdin --no-filters) "*) shift 2 ;;
    *) echo "$1 also has changes of yours, and is too large or filtered to be committed in part."
       echo "To commit both, add --with-mine."; exit 1 ;;
  esac
done
git read-tree --reset -i {tree}
git update-index --add --remove --replace -- {whole}
[ "$(git rev-parse -q --verify HEAD || :)" = {parent} ] || {{ echo "HEAD has moved meanwhile. Try again."; exit 1; }}
[ "$(git write-tree)" != "$(git rev-parse -q --verify 'HEAD^{{tree}}' || :)" ] || exit {nothing}
GIT_REFLOG_ACTION={mark} git -c core.logAllRefUpdates=true commit --quiet --cleanup=whitespace --file=- ||
  if [ -x "$(git rev-parse --git-path hooks/pre-commit)" ]; then exit {failed}; else exit 1; fi
"""
# This may run twice, so it runs no hook.
_STAGE = """\
tries=0
while [ -e "$(git rev-parse --git-path index).lock" ] && [ $((tries += 1)) -le 50 ]; do sleep 0.2; done
git -c core.hooksPath=/dev/null update-index -z --index-info
git -c core.hooksPath=/dev/null update-index --skip-worktree -- {skipped}
git -c core.hooksPath=/dev/null update-index --assume-unchanged -- {assumed}
git -c core.hooksPath=/dev/null update-index -q --refresh >/dev/null || :
"""
# Each copy is kept in a ref, so that a later push builds on the very same commits.
_LEAVE_OUT = """\
tip=$(git rev-parse {carried}^)
sign=$([ "$(git config --bool commit.gpgsign || :)" != true ] || echo -S)
for commit in $(git rev-list --reverse --first-parent {carried}..{head}); do
  if ! git rev-parse -q --verify "{copies}/$commit" >/dev/null; then
    git read-tree --reset -i "$tip"
    if ! git diff-tree --quiet "$commit^" "$commit"; then
      git diff-tree -p --binary "$commit^" "$commit" | git apply --cached --3way --whitespace=nowarn
    fi
    about() {{ git rev-list -1 --format="$1" "$commit" | tail -n +2; }}
    tree=$(git write-tree)
    copy=$(about %B | GIT_AUTHOR_NAME=$(about %an) GIT_AUTHOR_EMAIL=$(about %ae) GIT_AUTHOR_DATE=$(about %aI) \\
      git commit-tree $sign -p "$tip" "$tree")
    git update-ref "{copies}/$commit" "$copy"
  fi
  tip=$(git rev-parse "{copies}/$commit")
done
"""
_PUSH = "git push --quiet --no-follow-tags -- {remote} {commit}:{ref}\n"
_PRE_PUSH = """\
hook=$(git rev-parse --git-path hooks/pre-push)
known=$(git rev-parse -q --verify {tracking} || {{ echo {commit} | sed s/./0/g; }})
[ ! -x "$hook" ] || echo HEAD {commit} {ref} "$known" | "$hook" {remote} {folder}
"""
_TRACK = "git config {branch}.remote {remote} && git config {branch}.merge {ref} || :\n"

COPIES = "refs/moorage/published"


def _filled(template: str, top: Path, **values: str | tuple[str, ...]) -> str:
    quoted = {name: shlex.join([value] if isinstance(value, str) else value) for name, value in values.items()}
    return (_START + template).format(top=shlex.quote(str(top)), **quoted)


def commit(top: Path, prepared: PreparedCommit, mark: str) -> str:
    """It reads the message from stdin, and puts `mark` in the reflog."""
    return _filled(
        _OWN_INDEX + _COMMIT,
        top,
        tree=prepared.tree,
        whole=prepared.whole,
        bases=tuple(word for name, hashes in prepared.bases.items() for word in (name, " ".join(hashes))),
        parent=prepared.parent or "",
        mark=mark,
        nothing=str(NOTHING_TO_COMMIT),
        failed=str(FAILED_WITH_HOOK),
    )


def stage(top: Path, skipped: tuple[str, ...], assumed: tuple[str, ...]) -> str:
    """It reads the index's new entries from stdin, and gives these files their flags again."""
    return _filled(_STAGE, top, skipped=skipped, assumed=assumed)


def leave_out(top: Path, carried: str, head: str) -> str:
    """It copies the commits that follow `carried` onto that commit's parent."""
    return _filled(_OWN_INDEX + _LEAVE_OUT, top, carried=carried, head=head, copies=COPIES)


def push(top: Path, target: PushTarget, commit: str, *, tracks: bool) -> str:
    """For a remote in a `folder`, it only runs the hook."""
    return _filled(
        (_PRE_PUSH if target.folder else _PUSH) + (_TRACK if tracks else ""),
        top,
        remote=target.remote,
        commit=commit,
        ref=f"refs/heads/{target.branch}",
        tracking=f"refs/remotes/{target.remote}/{target.branch}",
        branch=f"branch.{target.branch}",
        folder=target.folder or "",
    )
