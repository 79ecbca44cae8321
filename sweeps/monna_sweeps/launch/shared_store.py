"""Refusing a sweep whose store some node of the cluster could not write to."""

from __future__ import annotations

import ipaddress
import ssl
import urllib.error
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import ray

from monna_sweeps.errors import InputError
from monna_sweeps.launch import surveying
from monna_sweeps.launch.allocation import NodeType
from monna_sweeps.launch.messages import NodeHealth, Order
from monna_sweeps.store.location import SERVER_REMEDY, Location


def require_shared_store(order: Order, present: list[NodeType], startable: list[NodeType]) -> None:
    if len(present) == 1 and not startable:
        return
    location = order.shared.location
    if problem := location.unshared(order.keeps_files_locally) or _unreachable(location, startable):
        raise InputError(f"The cluster has several nodes, but {problem}. {SERVER_REMEDY}")


def _unreachable(location: Location, startable: list[NodeType]) -> str:
    if not location.is_http:
        return ""
    if startable and _is_loopback(urlsplit(str(location)).hostname or ""):
        # An autoscaler of fake nodes on one machine is the one case where loopback would do.
        return "" if _is_loopback(ray.util.get_node_ip_address()) else f"{location} means this machine only"
    nodes = _nodes_that_cannot_reach(str(location))
    return f"{', '.join(nodes)} cannot reach {location}" if nodes else ""


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _nodes_that_cannot_reach(server: str) -> list[str]:
    def reaches(_: NodeHealth) -> bool:
        try:
            urllib.request.urlopen(f"{server}/health", timeout=10).close()
        except OSError as error:
            # A refusal is an answer too: the probe carries no credentials, and no private certificate.
            causes = (error, getattr(error, "reason", None))
            return any(isinstance(cause, urllib.error.HTTPError | ssl.SSLError) for cause in causes)
        return True

    # The launcher has already been answered on this machine. A node that has just been lost runs no trial.
    others = {key: node for key, node in surveying.alive().items() if node.address != ray.util.get_node_ip_address()}
    return sorted({node.address for node, answer in surveying.ask(reaches, others) if answer is False})
