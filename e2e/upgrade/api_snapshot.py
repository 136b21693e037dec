"""Reads a deployment's stored data through every GET route, so that two versions can be compared."""

import hashlib
import json
import re
from datetime import datetime
from urllib.parse import quote

_UTC_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")


def read_resource(http, path):
    """Returns the parsed JSON, or the media type and SHA-256 of other content."""
    response = http.get(path)
    assert response.status_code == 200, f"GET {path} returned {response.status_code}: {response.text}"
    media_type = response.headers["Content-Type"].partition(";")[0]
    if not media_type.endswith("json"):
        return {"media_type": media_type, "sha256": hashlib.sha256(response.content).hexdigest()}
    document = response.json()
    assert not document.get("next"), f"GET {path} has a second page, which the snapshot would omit."
    return document


def read_events(http, session_name, event_count):
    events, fields = [], {}
    with http.stream("GET", f"/sessions/{session_name}/events") as response:
        for line in response.raise_for_status().iter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if name == "data":
                events.append({"id": fields["id"], "event": fields["event"], "data": json.loads(value)})
                if len(events) == event_count:
                    break
    return events


def find_differences(expected, actual, location=""):
    """Yields a line for each value of `expected` that `actual` lacks or changes. Objects may gain fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{location} {key}")
            else:
                yield f"{location} {key}: missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, (expected_item, actual_item) in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(expected_item, actual_item, f"{location}[{index}]")
    elif isinstance(expected, str) and isinstance(actual, str) and _UTC_TIMESTAMP.fullmatch(expected):
        # Two spellings of one instant are equal.
        if not _UTC_TIMESTAMP.fullmatch(actual) or datetime.fromisoformat(expected) != datetime.fromisoformat(actual):
            yield f"{location}: expected {expected}, got {actual!r:.300}"
    elif expected != actual or type(expected) is not type(actual):
        yield f"{location}: expected {expected!r:.300}, got {actual!r:.300}"


class ApiSnapshot:
    """`responses` maps each path to its content. `routes` holds the path templates that were read."""

    def __init__(self, http):
        self._http, self.responses, self.routes = http, {}, set()

    def add_resource(self, route, query="", **parameters):
        path = route.format_map({name: quote(str(value)) for name, value in parameters.items()}) + query
        self.routes.add(route)
        self.responses[path] = read_resource(self._http, path)
        return self.responses[path]

    def add_list(self, route, query="", **parameters):
        return self.add_resource(route, query, **parameters)["items"]

    def reread_paths(self, http):
        return {path: read_resource(http, path) for path in self.responses}

    def add_files(self, session_name, directory=""):
        """Starts a kernel if the session has none."""
        for entry in self.add_list("/sessions/{name}/files", f"?path={quote(directory)}", name=session_name):
            if entry["kind"] == "directory":
                self.add_files(session_name, f"{directory}{entry['name']}/")
            else:
                self.add_resource("/sessions/{name}/files/{path}", name=session_name, path=directory + entry["name"])

    def add_records(self):
        for route in ("/me", "/tokens", "/audit"):
            self.add_resource(route)
        for profile in self.add_resource("/jupyter/api/kernelspecs")["kernelspecs"]:
            self.add_resource("/jupyter/api/kernelspecs/{profile}", profile=profile)
            self.add_resource("/jupyter/kernelspecs/{profile}/{file}", profile=profile, file="kernel.json")
        for session in self.add_list("/sessions"):
            for suffix in ("", "/executions", "/generations", "/limits", "/background"):
                self.add_resource("/sessions/{name}" + suffix, name=session["name"])
        for execution in self.add_list("/executions"):
            self._add_execution(execution["id"])
        for publication in self.add_list("/publications"):
            self.add_resource("/artifacts/{id}", id=publication["id"])
            self.add_resource("/artifacts/{id}/provenance", id=publication["id"])
        for notebook in self.add_list("/notebooks"):
            self._add_notebook(notebook["id"])
        for variable in self.add_list("/variables"):
            self.add_resource("/variables/{variable}", variable=variable["name"])
            self.add_resource("/variables/{variable}/values", variable=variable["name"])

    def _add_execution(self, execution_id):
        self.add_resource("/executions/{id}/captures", id=execution_id)
        for index, output in enumerate(self.add_resource("/executions/{id}", id=execution_id)["outputs"]):
            self.add_resource("/executions/{id}/outputs/{index}/rendered", id=execution_id, index=index)
            for artifact in output.get("metadata", {}).get("kernelyard", {}).get("artifacts", {}).values():
                self.add_resource("/artifacts/{id}", id=artifact["id"])
                self.add_resource("/artifacts/{id}/rendered", id=artifact["id"])

    def _add_notebook(self, notebook_id):
        self.add_resource("/notebooks/{id}/export", id=notebook_id)
        for route in ("/notebooks/{id}/drafts", "/notebooks/{id}/patches"):
            for proposal in self.add_list(route, id=notebook_id):
                self.add_resource(route + "/{proposal}", id=notebook_id, proposal=proposal["id"])
        for block in self.add_resource("/notebooks/{id}", id=notebook_id)["blocks"]:
            route, parameters = "/notebooks/{id}/blocks/{block}", {"id": notebook_id, "block": block["id"]}
            self.add_resource(route + "/executions", **parameters)
            for revision in self.add_list(route + "/revisions", **parameters):
                self.add_resource(route + "/revisions/{revision}", revision=revision["id"], **parameters)
            for index in range(len(block["result"]["outputs"]) if block["result"] else 0):
                self.add_resource(route + "/outputs/{index}/rendered", index=index, **parameters)
