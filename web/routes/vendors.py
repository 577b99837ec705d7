"""The routes that third-party gateways expect: FIND3 scanners and the Meraki Scanning API."""

from typing import Annotated, Any

from fastapi import Query, Response, WebSocket

from ...gateways import find3, meraki
from ...gateways.admission.allow_list import ENROLMENT_ADVICE, normalize_entry
from ...gateways.sightings import Sighting
from ...schemas.corrections import MAX_RECORDING_SECONDS, Record, Stop
from ...schemas.frames import Frame, Heartbeat
from ...schemas.reports import MAX_RECEIPT_ENTRIES
from ...schemas.serialization.shot_records import encode_shot_records
from ..auth import require_right
from ..responses import ApiError, Refusal, Stored
from ..services.app_state import AppState
from .dependencies import (
    ApiRequest,
    SiteQuery,
    authorize_caller,
    convert_value_errors,
    create_router,
    describe_operation,
)
from .frames import ingest_messages
from .rejects import InvalidItem, publish_rejects, reject_invalid_body
from .shots import check_receipt, send_correction

router = create_router()

_RECEIPT_TIMEOUT_SECONDS = 3  # FIND3 scanners have a short request timeout.


@router.post("/data", **describe_operation("find3_data", "ingest", "teach", body=dict[str, Any]))
async def post_find3_scan(request: ApiRequest) -> Stored:
    """FIND3: store a scan made by a device.

    The family `f` is the site, in any letter case. With a location in `l`, the scan is a shot and needs the right to
    teach. Otherwise it is a frame and needs the right to ingest.
    """
    async with reject_invalid_body(request):
        content = await request.read_content()
        with convert_value_errors():
            scan = find3.data(content)
    require_right(request.rights, "ingest" if isinstance(scan, Frame) else "teach")
    scan.site = await request.app_state.find3_sites.find_site(str(content["f"]))
    if isinstance(scan, Frame):
        posted_device = normalize_entry(str(content["d"]))
        if request.app_state.registry.is_enrolled(scan.site, request.app_state.settings.device_id(posted_device)):
            scan.device = posted_device
        return await ingest_messages(request.app_state, [scan])
    values = list(encode_shot_records([scan]))
    check_receipt(await request.app_state.producer.publish_changes(values, _RECEIPT_TIMEOUT_SECONDS))
    return Stored(message="shot stored")


@router.post("/passive", **describe_operation("find3_passive", "ingest", "teach", body=dict[str, Any]))
async def post_find3_sightings(request: ApiRequest) -> Stored:
    """FIND3: store the sightings of devices by an anchor.

    The family `f` is the site, in any letter case. Only devices on the allow-list are tracked. This needs the right to
    ingest. A body with `"t": 1` and no `s` acts like `/api/v1/settings/passive`, and needs the right to teach.
    """
    async with reject_invalid_body(request):
        content = await request.read_content()
        require_right(request.rights, "teach" if find3.is_learning_switch(content) else "ingest")
        if find3.is_learning_switch(content):
            return await _switch_learning(request.app_state, content)
        with convert_value_errors():
            sightings = find3.parse_sightings(content)
    site = await request.app_state.find3_sites.find_site(str(content["f"]))
    return await _ingest_sightings(request.app_state, sightings, site)


@router.post("/api/v1/settings/passive", **describe_operation("find3_passive_settings", "teach", body=dict[str, Any]))
async def post_find3_passive_settings(request: ApiRequest) -> Stored:
    """FIND3: start or stop learning from the sightings of a device.

    With `family`, `device` and `location`, this starts a recording of at most 10 minutes. Without `location`, it stops
    the recording. The status is 422 if the allow-list excludes the device.
    """
    return await _switch_learning(request.app_state, await request.read_content())


@router.get(
    "/ws",
    status_code=101,
    response_description="The WebSocket is open.",
    **describe_operation("find3_socket", "ingest", "teach"),
)
async def reject_non_websocket_request() -> None:
    """FIND3: open the WebSocket with which the Android scanner tests its connection.

    The server sends no messages and discards those that it receives. Without a WebSocket handshake, the status is 400.
    """
    raise ApiError(400, "this path accepts only WebSocket connections")


@router.websocket("/ws")
async def serve_find3_websocket(websocket: WebSocket) -> None:
    authorize_caller(websocket, ("ingest", "teach"))
    await websocket.accept()
    while (await websocket.receive())["type"] != "websocket.disconnect":
        pass


@router.get("/meraki", **describe_operation("meraki_validator", "ingest", media_type="text/plain"))
async def get_meraki_validator(request: ApiRequest) -> Response:
    """Meraki: get the validator string, FEWFIX_MERAKI_VALIDATOR.

    The status is 404 if it is not set.
    """
    if (validator := request.app_state.web_settings.meraki_validator) is None:
        raise ApiError(404, "Meraki is not configured: set FEWFIX_MERAKI_VALIDATOR")
    return Response(validator.get_secret_value(), media_type="text/plain")


@router.post("/meraki", **describe_operation("meraki_post", "ingest", body=dict[str, Any]))
async def post_meraki_observations(request: ApiRequest, query: Annotated[SiteQuery, Query()]) -> Stored:
    """Meraki: store a post of the Scanning API, version 3.

    Only devices on the allow-list are tracked. Meraki does not show response bodies, so an invalid observation is
    written to the rejects topic and the status remains 200. The status is 403 if `secret` differs from
    FEWFIX_MERAKI_SECRET, and 404 if that is not set.
    """
    app_state, errors = request.app_state, list[ValueError]()
    if (secret := app_state.web_settings.meraki_secret) is None:
        raise ApiError(404, "Meraki is not configured: set FEWFIX_MERAKI_SECRET")
    async with reject_invalid_body(request):
        content = await request.read_content()
        with convert_value_errors():
            try:
                sightings = meraki.parse_sightings(content, secret.get_secret_value(), query.site, errors.append)
            except meraki.InvalidSecretError as error:
                raise ApiError(403, str(error)) from None
    result = await _ingest_sightings(app_state, sightings, query.site)
    result.refused = [Refusal(reason=str(error)) for error in errors[:MAX_RECEIPT_ENTRIES]]
    await publish_rejects(request, [InvalidItem(error) for error in errors])
    return result


async def _ingest_sightings(app_state: AppState, sightings: list[Sighting], site: str) -> Stored:
    frames = [_identify_device(app_state, sighting, site)[0] for sighting in sightings]
    return await ingest_messages(app_state, frames or [Heartbeat(site=site)], is_passive=True)


def _identify_device(app_state: AppState, sighting: Sighting, site: str) -> tuple[Frame, bool]:
    sighting.frame.site = site
    return app_state.frame_ingest.device_filter.identify_device(sighting)


async def _switch_learning(app_state: AppState, content: Any) -> Stored:
    with convert_value_errors():
        family, sighting, label = find3.parse_learning_request(content)
    if sighting is None:
        if label:
            raise ApiError(422, "device: is required with a location")
        return Stored(message="nothing changed: window and minimum_passive are not needed")
    site = await app_state.find3_sites.find_site(family)
    frame, is_tracked = _identify_device(app_state, sighting, site)
    if not label:
        correction, message = Stop(site=site, device=frame.device), "learning stopped"
    elif is_tracked:
        correction = Record(site=site, device=frame.device, label=label, seconds=MAX_RECORDING_SECONDS)
        message = f"learning {label!r} until it is stopped, for at most {MAX_RECORDING_SECONDS} s"
    else:
        raise ApiError(422, f"device: the allow-list excludes {frame.device!r}. {ENROLMENT_ADVICE}")
    check_receipt(await send_correction(app_state, correction, _RECEIPT_TIMEOUT_SECONDS))
    return Stored(message=message)
