"""The egress rules of a RuntimeProfile."""

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from kernelyard_crds.common import DnsLabel, ResourceModel, build_cel_rules, build_pattern_field

_DNS_LABEL_PATTERN = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
# The last label must start with a letter, so that no notation of an IP address matches.
_DOMAIN_PATTERN = rf"^(\*\.)?({_DNS_LABEL_PATTERN}\.)+[a-z]([-a-z0-9]{{0,61}}[a-z0-9])?(:[1-9][0-9]{{0,4}})?$"
_LABEL_VALUE_PATTERN = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def _normalize_cidr(text: str) -> str:
    network = ipaddress.ip_network(text)
    if isinstance(network, ipaddress.IPv6Network) and network.network_address.ipv4_mapped:
        raise ValueError(f"{text} is an IPv4-mapped IPv6 range. Write it in IPv4 notation")
    return str(network)


def _validate_domain_port(text: str) -> str:
    if int(text.partition(":")[2] or 0) > 65535:
        raise ValueError(f"the port in {text} must be at most 65535")
    return text


Cidr = Annotated[
    str,
    build_pattern_field(r"^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$", "must be an address, or a range such as 10.20.0.0/24", 49),
    AfterValidator(_normalize_cidr),
]
Domain = Annotated[
    str,
    build_pattern_field(
        _DOMAIN_PATTERN, "must be a lowercase name such as example.com, *.example.com or example.com:8443", 259
    ),
    AfterValidator(_validate_domain_port),
]
LabelValue = Annotated[
    str, build_pattern_field(f"^({_LABEL_VALUE_PATTERN})?$", "must be a label's value, such as trino", 63)
]
PortNumber = Annotated[int, Field(ge=1, le=65535)]


class Port(ResourceModel):
    """A port or a range of ports."""

    port: PortNumber = Field(description="The port, or the first port of the range.")
    end_port: PortNumber | None = Field(None, description="The last port of the range.")
    protocol: Literal["TCP", "UDP", "SCTP"] = Field("TCP", description="The transport protocol.")

    @model_validator(mode="after")
    def _ascends(self) -> Self:
        if self.end_port is not None and self.end_port < self.port:
            raise ValueError(f"endPort ({self.end_port}) must not be below port ({self.port})")
        return self


class CidrRule(ResourceModel):
    """Allows an IP range. Private ranges and metadata addresses inside a wider range stay blocked."""

    cidr: Cidr = Field(description="An IPv4 or IPv6 range such as 10.20.0.0/24, or one address.")
    ports: list[Port] = Field([], max_length=64, description="The allowed ports. Default: all ports.")


class ServiceRule(ResourceModel):
    """Allows pods in the cluster. Sandboxes and Kernelyard's own pods are never selected."""

    namespace: DnsLabel | None = Field(None, description="The pods' namespace. Default: the profile's namespace.")
    selector: dict[str, LabelValue] = Field(
        max_length=32, description="The pods' labels, as in a Service's selector. {} selects all pods."
    )
    ports: list[Port] = Field(
        [], max_length=64, description="The pods' ports (a Service's targetPort). Default: all ports."
    )


class Egress(ResourceModel):
    """Allowed outbound traffic. By default there is none, not even DNS. Changes apply to running sessions."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            (
                "!self.?unrestricted.orValue(false) || !self.?internet.orValue(false)"
                " && size(self.?cidrs.orValue([])) + size(self.?services.orValue([]))"
                " + size(self.?domains.orValue([])) == 0",
                "unrestricted egress takes no other rule",
            )
        )
    )

    cidrs: list[CidrRule] = Field([], max_length=256, description="Allowed IP ranges.")
    services: list[ServiceRule] = Field(
        [], max_length=64, description="Allowed services in the cluster. Also allows DNS."
    )
    domains: list[Domain] = Field(
        [],
        max_length=512,
        description="Public domains allowed through the proxy: example.com, or *.example.com for all its subdomains. "
        "The allowed ports are 80 and 443, unless the entry ends in :PORT.",
    )
    internet: bool = Field(False, description="Allows all public addresses on all ports. Also allows DNS.")
    dns: bool = Field(False, description="Allows DNS when no other rule does, to resolve hosts in cidrs.")
    unrestricted: bool = Field(
        False, description="Allows all traffic, and skips the check that the cluster enforces network policies."
    )

    @property
    def needs_dns(self) -> bool:
        return self.dns or self.internet or bool(self.services)

    @property
    def needs_proxy(self) -> bool:
        """`domains` has no effect if all public addresses are already allowed."""
        return bool(self.domains) and not (self.internet or self.unrestricted)
