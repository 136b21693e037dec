"""A Kubernetes client with a cache, which watch events and this client's own writes update.

An object that is not in the cache may still exist in the cluster.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from kernelyard_operator.cluster.client import KubernetesClient
from kernelyard_operator.cluster.kinds import FINALIZER, Kind, KubeObject, has_finalizer, is_deleting
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_operator.errors import KubernetesError

Listener = Callable[[KubeObject, bool], None]


def get_resource_version(obj: KubeObject) -> int:
    return int(obj["metadata"]["resourceVersion"])


def _get_cache_key(obj: KubeObject) -> tuple[str | None, str]:
    return obj["metadata"].get("namespace"), obj["metadata"]["name"]


class CachedClient:
    def __init__(self, api: KubernetesClient) -> None:
        self.api = api
        self._cache: dict[Kind, dict[tuple[str | None, str], KubeObject]] = {}
        self._listeners: defaultdict[Kind, list[Listener]] = defaultdict(list)

    def add_listener(self, kind: Kind, listener: Listener) -> None:
        """Caches `kind`, and calls `listener(obj, is_deleted)` for each change that the cache does not have yet."""
        self._cache.setdefault(kind, {})
        self._listeners[kind].append(listener)

    @property
    def watched_kinds(self) -> list[Kind]:
        return list(self._cache)

    def get_cached(self, kind: Kind, namespace: str, name: str) -> KubeObject | None:
        return self._cache.get(kind, {}).get((namespace, name))

    def list_cached(self, kind: Kind) -> Iterable[KubeObject]:
        return list(self._cache[kind].values())

    def apply_event(self, kind: Kind, obj: KubeObject, is_deleted: bool = False) -> None:
        """Updates the cache and calls the listeners, unless the cache already has this version or a later one."""
        cached_obj = self._cache[kind].get(_get_cache_key(obj))
        # A deletion applies even if it has the cached resourceVersion.
        if cached_obj is not None and get_resource_version(cached_obj) >= get_resource_version(obj) + is_deleted:
            return
        if is_deleted:
            self._cache[kind].pop(_get_cache_key(obj), None)
        else:
            self._store_object(kind, obj)
        for listener in self._listeners[kind]:
            with isolate_internal_errors(CONTROLLER, controller="watch", kind=kind.kind, key=str(_get_cache_key(obj))):
                listener(obj, is_deleted)

    def _store_object(self, kind: Kind, obj: KubeObject) -> KubeObject:
        obj["metadata"].pop("managedFields", None)
        obj["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if kind in self._cache:
            cached_obj = self._cache[kind].get(_get_cache_key(obj))
            if cached_obj is None or get_resource_version(cached_obj) <= get_resource_version(obj):
                self._cache[kind][_get_cache_key(obj)] = obj
        return obj

    def _evict_object(self, kind: Kind, obj: KubeObject) -> None:
        cached_obj = self._cache.get(kind, {}).get(_get_cache_key(obj))
        if cached_obj is not None and cached_obj["metadata"]["uid"] == obj["metadata"]["uid"]:
            self.apply_event(kind, cached_obj, is_deleted=True)

    async def fetch_all(
        self, kind: Kind, namespace: str | None, selector: str = "", field_selector: str = ""
    ) -> tuple[list[KubeObject], int]:
        """Lists objects from the API server, bypassing the cache. Returns them with the list's resourceVersion."""
        items: list[KubeObject] = []
        query: dict[str, str | int] = {
            "limit": 500,
            "labelSelector": selector or kind.selector,
            "fieldSelector": field_selector,
        }
        while True:
            page = await self.api.send_request("GET", kind.build_path(namespace), **query)  # type: ignore[arg-type]
            items += page["items"]
            if not page["metadata"].get("continue"):
                return items, get_resource_version(page)
            query["continue"] = page["metadata"]["continue"]

    async def relist_objects(self, kind: Kind, namespace: str) -> None:
        """Applies the changes and deletions that the watch missed in `namespace`."""
        items, list_version = await self.fetch_all(kind, namespace)
        for obj in items:
            self.apply_event(kind, obj)
        listed_keys = {_get_cache_key(obj) for obj in items}
        for obj in self.list_cached(kind):
            if (
                _get_cache_key(obj)[0] == namespace
                and _get_cache_key(obj) not in listed_keys
                and get_resource_version(obj) <= list_version
            ):
                self.apply_event(kind, obj, is_deleted=True)

    async def fetch_object(self, kind: Kind, namespace: str | None, name: str) -> KubeObject | None:
        try:
            obj = await self.api.send_request("GET", kind.build_path(namespace, name))
        except KubernetesError as error:
            if error.status != 404:
                raise
            return None
        return self._store_object(kind, obj)

    async def get_object(self, kind: Kind, namespace: str, name: str) -> KubeObject | None:
        return self.get_cached(kind, namespace, name) or await self.fetch_object(kind, namespace, name)

    async def create_object(self, kind: Kind, obj: KubeObject) -> KubeObject:
        return self._store_object(
            kind, await self.api.send_request("POST", kind.build_path(_get_cache_key(obj)[0]), obj)
        )

    async def patch_object(
        self, kind: Kind, obj: KubeObject, patch: KubeObject, subresource_path: str = ""
    ) -> KubeObject:
        """Sends a merge patch, which fails with 409 if the object has changed since `obj` was read."""
        metadata = patch.get("metadata", {}) | {"resourceVersion": obj["metadata"]["resourceVersion"]}
        try:
            patched = await self.api.send_request(
                "PATCH", kind.build_path(*_get_cache_key(obj)) + subresource_path, patch | {"metadata": metadata}
            )
        except KubernetesError as error:
            if error.status in (404, 409):
                await self._refresh_object(kind, obj)
            raise
        return self._store_object(kind, patched)

    async def replace_object(self, kind: Kind, obj: KubeObject) -> KubeObject:
        """Fails with 409 if the object's resourceVersion differs from that of `obj`."""
        return self._store_object(kind, await self.api.send_request("PUT", kind.build_path(*_get_cache_key(obj)), obj))

    async def _refresh_object(self, kind: Kind, obj: KubeObject) -> None:
        if await self.fetch_object(kind, *_get_cache_key(obj)) is None:
            self._evict_object(kind, obj)

    async def delete_object(self, kind: Kind, obj: KubeObject, **options: object) -> None:
        """Deletes `obj` with a UID precondition, so that a later object of the same name is not deleted."""
        try:
            body = {"preconditions": {"uid": obj["metadata"]["uid"]}, **options}
            await self.api.send_request("DELETE", kind.build_path(*_get_cache_key(obj)), body)
        except KubernetesError as error:
            if error.status not in (404, 409):
                raise
        await self._refresh_object(kind, obj)

    async def add_finalizer(self, kind: Kind, obj: KubeObject) -> KubeObject:
        return await self.set_finalizer(kind, obj, is_present=True)

    async def remove_finalizer(self, kind: Kind, obj: KubeObject) -> KubeObject:
        return await self.set_finalizer(kind, obj, is_present=False)

    async def set_finalizer(self, kind: Kind, obj: KubeObject, *, is_present: bool) -> KubeObject:
        """Adds or removes Kernelyard's finalizer, and keeps all others."""
        if has_finalizer(obj) == is_present:
            return obj
        other_finalizers = [name for name in obj["metadata"].get("finalizers", ()) if name != FINALIZER]
        obj = await self.patch_object(
            kind, obj, {"metadata": {"finalizers": [*other_finalizers, FINALIZER] if is_present else other_finalizers}}
        )
        if is_deleting(obj) and not other_finalizers:
            self._evict_object(kind, obj)
        return obj
