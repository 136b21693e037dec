"""Renders docs/settings.md from the settings classes, and docs/routes.md from the OpenAPI document."""

# ruff: noqa: E501  (a row of a Markdown table cannot wrap)

from collections import defaultdict

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from kernelyard_api.app import create_app
from kernelyard_api.schemas.common import WORKSPACE_PREFIX
from kernelyard_api.settings import ApiSettings
from kernelyard_dev.reference_docs.markdown import format_table
from kernelyard_operator.settings import OperatorSettings
from kernelyard_store.settings import StoreSettings

_SETTINGS_INTRODUCTION = """# Limits and settings

## Limits

| Limit | Documented in | Configured by |
|---|---|---|
| Code, request bodies, pages, waits, idempotency keys | [The API](api.md#http) | |
| Output, artifacts, interrupts, rendering | [Outputs](outputs.md#limits), [timeouts](outputs.md#how-an-execution-ends), [rendering](outputs.md#safe-rendering) | The profile, in part |
| A sandbox's CPU, memory, storage and deadlines | [Profiles](profiles.md#defaults) | The profile |
| Idle time and history | [Culling](concepts.md#culling), [retention](concepts.md#retention) | The profile, the session, settings |
| Sessions, queues, request rates, stored output and volumes, by workspace and user | [Access](access.md#limits) | `limits` |
| Personal tokens | [Access](access.md#personal-tokens) | Settings, in part |
| Uploads and the terminal | [Files](files.md) | Settings, in part |
| Notebooks and variables | [Notebooks](notebooks.md#import-and-export), [variables](notebooks.md#variables) | |
| Results for a model, tool calls, published files | [Agents](agents.md) | Arguments, in part |
| What resources show | [kubectl](kubectl.md#what-is-mirrored) | Settings, in part |
| Egress rules and proxy connections | [Egress](egress.md), [Daytona](daytona.md#egress) | |
| JupyterLab | [JupyterLab](jupyterlab.md#limits) | |
| Time to recover from a fault | [Failure modes](failure-modes.md#automatic-recovery) | Settings, the profile |

## Settings

Each setting is an environment variable: `KERNELYARD_` followed by the name in upper case. Lists and maps are JSON. In
the chart, put settings under `settings`, `api.settings` or `operator.settings`."""
_ROUTES_INTRODUCTION = f"""# Routes

Paths are under `{WORKSPACE_PREFIX}` unless they start with `^`. `/openapi.json` has every field, and [the API](api.md)
describes the rules that all routes share."""


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return f"`{value}`" if isinstance(value, str | int | float) and value != "" else ""


def render_settings_page() -> str:
    blocks = [_SETTINGS_INTRODUCTION]
    for heading, model in (
        ("The API and the operator", StoreSettings),
        ("The API", ApiSettings),
        ("The operator", OperatorSettings),
    ):
        rows = [
            (f"`{name}`", _format_default(field), field.description or "")
            for name, field in model.model_fields.items()
            if model is StoreSettings or name not in StoreSettings.model_fields
        ]
        blocks += [f"### {heading}", format_table(("Setting", "Default", "Meaning"), rows)]
    return "\n\n".join(blocks)


def render_routes_page() -> str:
    rows_by_tag: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for path, operations in create_app(ApiSettings(database_url=SecretStr("postgresql://"))).openapi()["paths"].items():
        short_path = path.removeprefix(WORKSPACE_PREFIX) if path.startswith(WORKSPACE_PREFIX) else f"^{path}"
        for method, operation in operations.items():
            first_paragraph = operation["description"].partition("\n\n")[0]
            rows_by_tag[operation["tags"][0]].append((f"`{method.upper()} {short_path}`", first_paragraph))
    blocks = [_ROUTES_INTRODUCTION]
    for tag, rows in rows_by_tag.items():
        blocks += [f"## {tag.capitalize()}", format_table(("Request", "What it does"), rows)]
    return "\n\n".join(blocks)
