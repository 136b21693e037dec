"""Validation by the generated CRDs on a real API server. No operator watches this namespace."""

import pytest
import yaml

from harness.deployments.deployment import make_unique_name
from kernelyard_crds import generator
from kernelyard_crds.common import API_VERSION
from kernelyard_dev.process import DevError

PINNED_IMAGE = "registry.example.com/runtime@sha256:" + "0" * 64


def build_spec_with_memory(memory):
    return {"image": PINNED_IMAGE, "resources": {"limits": {"cpu": 2, "memory": memory}}}


def apply_resource(cluster, kind, name, spec):
    cluster.apply({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})


@pytest.mark.parametrize(
    ("kind", "valid_spec", "invalid_spec", "expected_error"),
    [
        ("RuntimeProfile", {"image": PINNED_IMAGE}, {"image": "registry.example.com/runtime:1"}, "pinned by digest"),
        ("RuntimeProfile", {"provider": "local"}, {"provider": "pod"}, "image is required"),
        ("RuntimeSession", {}, {"profile": "other"}, "profile cannot change"),
        ("RuntimeSession", {"idleTimeout": 90}, {"idleTimeout": "soon"}, "idleTimeout.* such as 90s"),
        ("RuntimeProfile", build_spec_with_memory("1.5Gi"), build_spec_with_memory("8GB"), "memory.* such as 500m"),
        (
            "RuntimeProfile",
            {"image": PINNED_IMAGE},
            {"image": PINNED_IMAGE, "preload": ["scikit-learn"]},
            "must be a module",
        ),
        ("Execution", {"session": "s", "code": "1"}, {"session": "s", "code": "2"}, "code cannot change"),
        ("Execution", {"session": "s", "code": "1"}, {"session": "s"}, "code is required"),
        ("Execution", {"session": "s", "code": "1"}, {"session": "t", "code": "1"}, "session cannot change"),
    ],
)
def test_api_server_rejects_invalid_update(cluster, kind, valid_spec, invalid_spec, expected_error):
    name = make_unique_name()
    apply_resource(cluster, kind, name, valid_spec)

    with pytest.raises(DevError, match=expected_error):
        apply_resource(cluster, kind, name, invalid_spec)


def test_session_name_must_be_a_dns_label(cluster):
    with pytest.raises(DevError, match="lowercase letters, digits and hyphens"):
        apply_resource(cluster, "RuntimeSession", "has.dots", {})


def test_every_field_has_a_description(cluster):
    def find_undescribed_fields(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield from find_undescribed_fields(field, f"{path}.{name}")
            if not field.get("description"):
                yield f"{path}.{name}"

    for definition in yaml.safe_load_all(generator.render_crds()):
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        assert list(find_undescribed_fields(schema, definition["spec"]["names"]["kind"])) == []
    assert "pinned by digest" in cluster.kubectl("explain", "kyp.spec.image")
