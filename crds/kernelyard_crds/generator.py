"""Generates the CustomResourceDefinitions. `python -m kernelyard_crds.generator` prints them."""

from typing import Any

import yaml

from kernelyard_crds.common import GROUP, VERSION, ResourceModel, build_cel_rules, format_duration
from kernelyard_crds.execution import Execution
from kernelyard_crds.profile import RuntimeProfile
from kernelyard_crds.session import RuntimeSession

Json = dict[str, Any]
# A column of `kubectl get`: (name, type, JSONPath).
type PrinterColumn = tuple[str, str, str]

_READY_CONDITION_PATH = '.status.conditions[?(@.type=="Ready")]'
_PHASE_COLUMNS = [("Phase", "string", ".status.phase"), ("Reason", "string", ".status.reason")]
_GENERATION_COLUMN = ("Generation", "integer", ".status.generation")
# (model, short name, printer columns)
_KINDS: list[tuple[type[ResourceModel], str, list[PrinterColumn]]] = [
    (
        RuntimeProfile,
        "kyp",
        [
            ("Provider", "string", ".spec.provider"),
            ("Ready", "string", f"{_READY_CONDITION_PATH}.status"),
            ("Reason", "string", f"{_READY_CONDITION_PATH}.reason"),
            ("Warm", "integer", ".status.warmReady"),
        ],
    ),
    (
        RuntimeSession,
        "kys",
        [
            ("Profile", "string", ".spec.profile"),
            *_PHASE_COLUMNS,
            _GENERATION_COLUMN,
            ("Cull at", "string", ".status.cullAt"),
        ],
    ),
    (Execution, "kyx", [("Session", "string", ".spec.session"), *_PHASE_COLUMNS, _GENERATION_COLUMN]),
]


def _convert_to_structural_schema(schema: Json, definitions: Json) -> Json:
    """Converts JSON Schema to the subset that Kubernetes accepts: no references, nulls or untyped objects."""
    schema = dict(schema)
    if "anyOf" in schema:
        [variant] = [variant for variant in schema.pop("anyOf") if variant != {"type": "null"}]
        return _convert_to_structural_schema(variant | schema, definitions)
    if "$ref" in schema:
        # With a default of {}, Kubernetes applies the defaults of the nested model's fields.
        default: Json = {"default": {}} if schema.get("default") is not None else {}
        return (
            _convert_to_structural_schema(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions)
            | default
        )
    schema.pop("title", None)
    if "pattern" in schema:
        pattern_rule = (f"self.matches(r'{schema.pop('pattern')}')", schema.pop("pattern_error"))
        for key, pattern_rules in build_cel_rules(pattern_rule).items():
            schema[key] = [*pattern_rules, *schema.get(key, [])]
    if schema.get("default") in (None, [], {}):
        schema.pop("default", None)
    elif schema.get("x-kubernetes-int-or-string") and not isinstance(schema["default"], str):
        schema["default"] = format_duration(schema["default"])
    if "properties" in schema:
        schema["properties"] = {
            name: _convert_to_structural_schema(field, definitions) for name, field in schema["properties"].items()
        }
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
        schema["x-kubernetes-preserve-unknown-fields"] = True
    for keyword in {"items", "additionalProperties"} & schema.keys():
        schema[keyword] = _convert_to_structural_schema(schema[keyword], definitions)
    return schema


def _build_crd(model: type[ResourceModel], short_name: str, columns: list[PrinterColumn]) -> Json:
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")
    singular = model.__name__.lower()
    columns = [*columns, ("Age", "date", ".metadata.creationTimestamp")]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{singular}s.{GROUP}", "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": model.__name__,
                "singular": singular,
                "plural": f"{singular}s",
                "shortNames": [short_name],
                "categories": ["kernelyard"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": [
                        {"name": name, "type": value_type, "jsonPath": path} for name, value_type, path in columns
                    ],
                    "schema": {"openAPIV3Schema": _convert_to_structural_schema(schema, definitions)},
                }
            ],
        },
    }


class _NoAliasDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def render_crds() -> str:
    text = yaml.dump_all([_build_crd(*kind) for kind in _KINDS], Dumper=_NoAliasDumper, sort_keys=False, width=120)
    return f"# Generated from kernelyard_crds by `make generate`.\n{text}"


if __name__ == "__main__":
    print(render_crds(), end="")
