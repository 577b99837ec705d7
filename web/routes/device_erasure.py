import asyncio
from typing import Annotated

from fastapi import Query
from pydantic import Field

from ...schemas.frames import Device, Name
from ...schemas.reports import Remains
from ...streams.client import Client
from .dependencies import ApiRequest, QueryModel, create_router, describe_operation

router = create_router()


class ErasureQuery(QueryModel):
    device: Device
    """The name of the device."""
    site: Name | None = None
    """The site at which to erase the device. By default, all sites."""
    wait: float = Field(default=60, ge=1, le=300)
    """Seconds to wait for the workers."""


@router.post("/api/forget", **describe_operation("forget", "teach"))
async def erase_device(request: ApiRequest, query: Annotated[ErasureQuery, Query()]) -> Remains:
    """Delete the workers' state of a device.

    The response lists the topics that may still contain the device's name, and until when. The status is 503 if the
    workers do not confirm within `wait` seconds.
    """
    client = await asyncio.to_thread(Client, settings=request.app_state.settings)
    return await asyncio.to_thread(client.forget, query.device, query.site, wait=query.wait)
