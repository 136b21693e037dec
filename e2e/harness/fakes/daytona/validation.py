"""Validates requests and responses against the SDK's generated models, and looks up the resources that they name."""

from enum import Enum

from aiohttp import web
from daytona.v2._gen import api, toolbox
from pydantic import BaseModel

SERVER_KEY = web.AppKey("server", object)


def _assert_no_unknown_values(value):
    """The SDK's models accept unknown fields and enum values, which would hide a misspelling."""
    if isinstance(value, BaseModel):
        assert not getattr(value, "additional_properties", None), value.additional_properties
        value = [field_value for _, field_value in value]
    assert not (isinstance(value, Enum) and value.value == "unknown_default_open_api")
    for item in value if isinstance(value, list) else ():
        _assert_no_unknown_values(item)


def build_response(model_type, body, status=200, **headers):
    _assert_no_unknown_values(model_type.from_dict(body))
    return web.json_response(body, status=status, headers=headers)


async def read_body(request, model_type):
    body = await request.json()
    _assert_no_unknown_values(model_type.from_dict(body))
    return body


class ServiceError(Exception):
    """Raised by a route to send an error response in Daytona's format."""

    def __init__(self, status, code, message="The fake Daytona server rejected the request.", **extra_fields):
        self.status, self.body = status, {"code": code, "message": message} | extra_fields

    def to_response(self, request):
        if request.path.startswith("/toolbox/"):
            return build_response(toolbox.ErrorEnvelope, self.body | {"source": "DAYTONA_DAEMON"}, self.status)
        return build_response(api.ErrorBody, self.body | {"source": "DAYTONA_API"}, self.status)


def find_resource(resources, id_or_name, error_code="NOT_FOUND"):
    for resource in resources.values():
        if id_or_name in (resource["id"], resource["name"]):
            return resource
    raise ServiceError(404, error_code)


def get_requested_sandbox(request):
    if sandbox := request.app[SERVER_KEY].sandboxes.get(request.match_info["id"]):
        return sandbox
    raise ServiceError(404, "NOT_FOUND")
