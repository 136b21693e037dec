"""Builds Squid's configuration. It contains no text from profiles: Squid's helper receives their rules as JSON."""

from collections.abc import Iterable

from kernelyard_operator.egress import ranges
from kernelyard_operator.egress.addresses import PROXY_PORT

# The `#` modifier percent-encodes a field. Only a URL's host and port are logged.
_LOG_FIELDS = {
    "message": "egress denied",
    "timestamp": "%{%Y-%m-%dT%H:%M:%SZ}tg",
    "reason": "%#{reason}note",
    "workspace": "%#{workspace}note",
    "profile": "%#{profile}note",
    "session": "%#{session}note",
    "session_id": "%#{session_id}note",
    "source": "%>a",
    "host": "%#>rd",
    "port": "%>rP",
}


def build_configuration(blocked_networks: Iterable[ranges.Network]) -> str:
    # One line for each network, because a large cluster's ranges would exceed Squid's maximum line length.
    networks = ranges.drop_nested_networks([*ranges.PRIVATE, *ranges.METADATA, *blocked_networks])
    private_acl = "\n".join(f"acl private dst {network}" for network in networks)
    log_format = ",".join(f'"{field}":"{code}"' for field, code in _LOG_FIELDS.items())
    return f"""\
http_port {PROXY_PORT}
acl web proto HTTP HTTPS
acl over_connection_limit maxconn 256
acl listed external rules
{private_acl}
acl as_private annotate_transaction reason=PrivateAddress
acl as_over_limit annotate_transaction reason=TooManyConnections
acl as_unsupported annotate_transaction reason=NotHttp

# Check the allowlist first, so that an unlisted name is never resolved. A DNS query could exfiltrate data.
http_access deny !listed
http_access deny manager as_unsupported
http_access deny !CONNECT !web as_unsupported
http_access deny over_connection_limit as_over_limit
http_access deny private as_private
http_access allow all

acl forbidden http_status 403
acl unsent hier_code HIER_NONE
logformat denial {{{log_format}}}
access_log stdio:/dev/stdout logformat=denial forbidden unsent
cache_log /dev/null
debug_options ALL,0

cache deny all
cache_mem 0
forwarded_for delete
via off
httpd_suppress_version_string on
visible_hostname kernelyard-proxy
pinger_enable off
pid_filename none
max_filedescriptors 16384
connect_timeout 15 seconds
shutdown_lifetime 10 seconds
"""
