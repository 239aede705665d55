"""Asks a running `worker` or `watch`, for `status` and `availability`."""

import base64
import http.client
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from femtowatch.report.overview import Overview
from femtowatch.streams import metrics_server
from femtowatch.streams.metrics_settings import MetricsSettings
from femtowatch.topics.errors import InputError

_TIMEOUT_S = 10


def overviews(urls: Sequence[str], settings: MetricsSettings) -> tuple[dict[str, Overview], list[str]]:
    """Those that were given, by address, and why the others were not."""
    answers = {}
    faults = []
    for url in urls:
        try:
            answers[url] = msgspec.convert(get(url, "/api/status", settings), Overview)
        except InputError as error:
            faults.append(str(error))
        except msgspec.ValidationError:
            faults.append(f"{url} does not answer as femtowatch does")
    return answers, faults


def get(url: str, path: str, settings: MetricsSettings) -> Any:
    """None if the server has no such thing."""
    address = (url if url.startswith(("http://", "https://")) else f"http://{url}").rstrip("/") + path
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # a proxy cannot reach this host's loopback
    password = metrics_server.password(settings)
    try:
        request = urllib.request.Request(address)
        if password:
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(b':' + password).decode()}")
        with direct.open(request, timeout=_TIMEOUT_S) as reply:
            return orjson.loads(reply.read())
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.NOT_FOUND:
            return None
        raise InputError(f"{url} refused: {error.read(300).decode(errors='replace').strip()}") from None
    except orjson.JSONDecodeError:
        return None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise InputError(f"no answer from {url} ({cause}): start `worker` or `watch`, or give --url") from None
