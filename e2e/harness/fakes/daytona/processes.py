"""The fake routes of Daytona's toolbox API, which runs processes in a sandbox."""

import asyncio

from aiohttp import web
from daytona.v2._gen import toolbox

from harness.fakes.daytona.validation import ServiceError, build_response, get_requested_sandbox, read_body

routes = web.RouteTableDef()


def _get_running_sandbox(request):
    """Requires a toolbox token, which is an access token that is not restricted to ports."""
    sandbox, token = get_requested_sandbox(request), request.headers.get("Authorization", "").removeprefix("Bearer ")
    if sandbox.tokens.get(token, []) is not None:
        raise ServiceError(401, "UNAUTHORIZED")
    if sandbox.has_crashed:
        raise ServiceError(502, "BAD_GATEWAY")
    if sandbox.status != "running":
        raise ServiceError(409, "SANDBOX_NOT_RUNNING")
    return sandbox


def _get_requested_process(request):
    if process := _get_running_sandbox(request).processes.get(request.match_info["process"]):
        return process
    raise ServiceError(404, "PROCESS_NOT_FOUND")


@routes.post("/toolbox/{id}/processes")
async def start_process(request):
    sandbox, body = _get_running_sandbox(request), await read_body(request, toolbox.CreateProcessRequest)
    used_names = {sidecar.request.get("name") for sidecar in sandbox.list_sidecars() if sidecar.is_running}
    if "name" in body and body["name"] in used_names:
        raise ServiceError(409, "NAME_CONFLICT")
    process = sandbox.start_process(body)
    if "waitMs" not in request.query:
        return build_response(toolbox.ProcessDto, process.to_json(), 201)
    await asyncio.to_thread(process.popen.wait)
    return build_response(toolbox.ProcessDto, process.to_json() | {"logs": process.read_logs()}, 201)


@routes.get("/toolbox/{id}/processes")
async def list_processes(request):
    processes = _get_running_sandbox(request).processes.values()
    items = [process.to_json() for process in processes if process.request.get("tag") == request.query["tag"]]
    return build_response(toolbox.ProcessListResponse, {"items": items})


@routes.get("/toolbox/{id}/processes/{process}")
async def get_process(request):
    return build_response(toolbox.ProcessDto, _get_requested_process(request).to_json())


@routes.get("/toolbox/{id}/processes/{process}/logs")
async def get_process_logs(request):
    return build_response(toolbox.ProcessLogsResponse, _get_requested_process(request).read_logs())
