"""This module defines a pattern for each value of JSON Schema's `format` that `Guided` supports.

Where validators disagree, a pattern allows only what all of them accept: there is no year 0 and no leap
second.
"""

from typing import NamedTuple


class Format(NamedTuple):
    pattern: str
    longest: int | None = None


_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURS = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURS}|{_FOURS}00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:[zZ]|[+-]{_CLOCK})"

_N = "[0-9]{1,9}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION = f"P(?:(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)(?:{_HOURS})?|{_HOURS}|{_N}W)"

_HEX = "[0-9a-fA-F]"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"


def _ipv6() -> str:
    group = f"{_HEX}{{1,4}}"
    choices = [f"{group}(?::{group}){{7}}", f"::(?:[fF]{{4}}:)?{_IPV4}"]
    for before in range(8):
        left = ":".join([group] * before)
        right = f"(?:{group}(?::{group}){{0,{6 - before}}})?" if before < 7 else ""
        choices.append(f"{left}::{right}")
    return f"(?:{'|'.join(choices)})"


# A label has at most 63 characters. Hyphens in both its third and fourth places are banned, because they
# would mark it as Punycode, which must then be valid.
_END = "[a-zA-Z0-9]"
_INNER = "[a-zA-Z0-9-]"
_LABEL_REST = f"(?:{_INNER}{{0,2}}{_END}|{_INNER}(?:{_END}{_INNER}|-{_END}){_INNER}{{0,58}}{_END})?"
_HOSTNAME = rf"(?:{_END}{_LABEL_REST}\.)*[a-zA-Z]{_LABEL_REST}"
_ATOM = r"[a-zA-Z0-9!#$%&'*+/=?^_`{|}~\-]"
_MAILBOX = rf"{_ATOM}(?:\.?{_ATOM}){{0,31}}"


def _uri_character(more: str) -> str:
    return rf"(?:[a-zA-Z0-9._~!$&'()*+,;=\-{more}]|%{_HEX}{{2}})"


_AUTHORITY = rf"(?:{_uri_character(':')}*@)?(?:\[{_ipv6()}\]|{_uri_character('')}*)(?::[0-9]*)?"
_PATH = (
    f"(?://{_AUTHORITY}(?:/{_uri_character(':@/')}*)?|/?(?:{_uri_character(':@')}{_uri_character(':@/')}*)?)"
)
_URI = rf"[a-zA-Z][a-zA-Z0-9+.\-]*:{_PATH}(?:\?{_uri_character(':@/?')}*)?(?:#{_uri_character(':@/?')}*)?"

_SIX_BITS = "[A-Za-z0-9+/]"
BASE64 = f"(?:{_SIX_BITS}{{4}})*(?:{_SIX_BITS}[AQgw]==|{_SIX_BITS}{{2}}[AEIMQUYcgkosw048]=)?"

FORMATS = {
    "date": Format(_DATE),
    "time": Format(_TIME),
    "date-time": Format(f"{_DATE}[tT]{_TIME}"),
    "duration": Format(_DURATION),
    "email": Format(f"{_MAILBOX}@{_HOSTNAME}", longest=254),
    "hostname": Format(_HOSTNAME, longest=253),
    "ipv4": Format(_IPV4),
    "ipv6": Format(_ipv6()),
    "uri": Format(_URI),
    "uuid": Format(f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"),
}
