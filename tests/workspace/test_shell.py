import pytest

from moorage.workspace.shell import read_only_commands

READS = """
ls -la ~/src
printf '%s: %d\\n' a 1
git status && git log --oneline | head -5
cat a 2>&1; wc -l < b
grep -rn 'a|b' src/*.py 2>/dev/null || echo "none found"
find . -name '*.py' -type f
sed -n 10,20p f
sort -u f | uniq -c
cd src && git --no-pager diff HEAD~1 -- a.py # look
"""
DOES_MORE = r"""
git status && touch m
git status; touch m
git status | tee m
git status $(touch m)
echo `touch m`
echo "$(touch m)"
cat <(touch m)
echo x > m
echo x >> m
echo x >& m
echo x 2>/dev/null >m
cat f >/dev/null/../m
cat < /dev/tcp/127.0.0.1/9
cat <<< $(touch m)
sort --output=m f
sort --out=m f
sort -uo m f
sort "-"o m f
sort \-o m f
sort {-o,m} f
sort *
uniq f m
find . -exec touch m \;
find . -delete
find . -fprint m
sed -i s/a/b/ f
sed -n '1w m' f
sed -n 1p f -i
git diff --output=m
git -c core.pager=x log
git grep -Otouch x
git branch m
git push
rg --pre ./x y
printf -v PATH x
printf %n PATH; ls
cat ../[^x]ecret
cat ~+/../secret
cat ~root/secret
PATH=. ls
./ls
ls & touch m
ls &
echo $SECRET
env touch m
f() { touch m; }
(touch m)
ls 'unclosed
"""


@pytest.mark.parametrize("command", READS.strip().split("\n"))
def test_a_command_of_known_readers_is_read_only(command):
    assert read_only_commands(command)


@pytest.mark.parametrize(
    "command", [*DOES_MORE.strip().split("\n"), "ls\ntouch m", "ls\n\\touch m", "ls \\\n-l\rtouch m"]
)
def test_anything_else_is_not(command):
    assert read_only_commands(command) is None
