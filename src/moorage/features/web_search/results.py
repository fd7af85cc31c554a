"""What a search asks for and finds, and how that is worded for the model."""

from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from msgspec import Struct

from moorage.core.text import head_and_tail, one_line

MAX_SOURCES = 10
MAX_SUMMARY_CHARACTERS = 6000
MAX_URL_CHARACTERS = 2000


class Query(Struct, frozen=True):
    text: str
    allowed_domains: tuple[str, ...] = ()
    blocked_domains: tuple[str, ...] = ()

    @property
    def with_operators(self) -> str:
        """The text for a search that has no field for domains."""
        sites = " OR ".join(f"site:{domain}" for domain in self.allowed_domains)
        return " ".join(filter(None, [self.text, sites, *(f"-site:{domain}" for domain in self.blocked_domains)]))

    def admits(self, host: str) -> bool:
        def is_among(domains: Iterable[str]) -> bool:
            return any(f".{host}".endswith(f".{domain}") for domain in domains)

        return (not self.allowed_domains or is_among(self.allowed_domains)) and not is_among(self.blocked_domains)


class Source(Struct, frozen=True):
    """`site` is the page's host, if its `url` is only a redirect to it."""

    url: str
    title: str = ""
    excerpt: str = ""
    site: str = ""

    @property
    def host(self) -> str:
        try:
            address = urlsplit(self.url)
        except ValueError:
            return ""
        is_plain = address.scheme in ("http", "https") and self.url.isprintable() and len(self.url) < MAX_URL_CHARACTERS
        return (self.site or address.hostname or "").rstrip(".").lower() if is_plain else ""


class SearchResults(Struct, frozen=True):
    """A provider's search also gives a `summary`, which a model wrote from the sources."""

    sources: list[Source]
    summary: str = ""
    searches: int = 1


def worded(results: SearchResults, is_wanted: Callable[[str], bool]) -> str:
    """List the sources whose hosts are wanted. If any other was used, the summary may quote it, and is left out."""
    by_url: dict[str, Source] = {}
    for source in filter(lambda source: source.host, results.sources):
        by_url.setdefault(source.url, source)
    kept = [source for source in by_url.values() if is_wanted(source.host)]
    note = (
        f"[{len(by_url) - len(kept)} results from other or denied sites are left out.]"
        if len(kept) < len(by_url)
        else ""
    )
    if not kept:
        return f"The search found nothing. {note}".strip()
    rows = [
        f"{number}. {one_line(source.title, 200) or source.host}\n   {source.url}\n   {one_line(source.excerpt, 500)}"
        for number, source in enumerate(kept[:MAX_SOURCES], 1)
    ]
    summary = "" if note else head_and_tail(results.summary.strip(), MAX_SUMMARY_CHARACTERS)
    return "\n\n".join(filter(None, [summary, "\n".join(["Sources:", *map(str.rstrip, rows)]), note]))
