"""The route that lists the devices that gateways observe, for enrolment."""

import asyncio
from typing import Annotated

from fastapi import Query

from ...gateways.admission.device_discovery import MAX_REPORTED_DEVICES, discover_devices
from ...gateways.admission.recent_devices import DeviceObservation
from .dependencies import ApiRequest, SiteQuery, create_router, describe_operation

_DISCOVERY_SECONDS = 1.5

router = create_router()


@router.post("/api/discover", **describe_operation("discover", "teach"))
async def discover_nearby_devices(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> list[DeviceObservation]:
    """Ask all bridges and web servers for the devices that they have recently observed at a site.

    Like `fewfix devices`, it includes those that are not tracked. The strongest signal is first. It takes about 2 s.
    """
    observations = await asyncio.to_thread(discover_devices, request.app_state.settings, _DISCOVERY_SECONDS)
    return [observation for observation in observations if observation.site == query.site][:MAX_REPORTED_DEVICES]
