"""The site of a FIND3 family, whose name is case-insensitive although that of a site is not."""

import asyncio

from cachetools import TTLCache

from ...gateways.find3 import normalize_name
from ...streams.client.site_queries import Sites

_CACHE_SECONDS, _MAX_CACHED_FAMILIES = 5.0, 1000


class Find3Sites:
    def __init__(self, sites: Sites) -> None:
        self._sites, self._site_by_family = sites, TTLCache[str, str](_MAX_CACHED_FAMILIES, _CACHE_SECONDS)

    async def find_site(self, family: str) -> str:
        """Return the existing site with the spelling of `family`, else one in another case, else a lower-case name."""
        if (site := self._site_by_family.get(family)) is None:
            names, lower_name = await asyncio.to_thread(self._sites.names), normalize_name(family)
            matches = [name for name in names if normalize_name(name) == lower_name]
            site = self._site_by_family[family] = family if family in matches else max(matches, default=lower_name)
        return site
