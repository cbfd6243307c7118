"""What a check found, and its forms for programs."""

from collections.abc import Iterable, Sequence
from typing import Literal
from xml.etree import ElementTree

import msgspec

from sidecar.core.errors import Exit
from sidecar.core.text import printable

Status = Literal["pass", "fail", "deferred"]

EXITS: dict[Status, Exit] = {"pass": Exit.YES, "fail": Exit.NO, "deferred": Exit.DEFERRED}

_NAMED = 5


class CheckResult(msgspec.Struct, frozen=True):
    name: str
    status: Status
    detail: str


def judged(name: str, faults: Sequence[str], otherwise: str, cure: str = "") -> CheckResult:
    if not faults:
        return CheckResult(name, "pass", otherwise)
    more = f"; and {len(faults) - _NAMED} more" if len(faults) > _NAMED else ""
    return CheckResult(name, "fail", "; ".join(faults[:_NAMED]) + more + (f". {cure}" if cure else ""))


def worst(statuses: Iterable[str]) -> Status:
    found = set(statuses)
    return "fail" if "fail" in found else "deferred" if "deferred" in found else "pass"


def junit(suite_name: str, results: Sequence[CheckResult]) -> bytes:
    """What was deferred is an error and not a skip, which CI servers would show as green."""
    tags = {"fail": "failure", "deferred": "error"}
    counts = {f"{tag}s": str(sum(result.status == status for result in results)) for status, tag in tags.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=printable(suite_name), tests=str(len(results)))
    for result in results:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(suite_name), name=result.name)
        detail = printable(result.detail, 2000)
        if result.status in tags:
            ElementTree.SubElement(case, tags[result.status], type=result.status, message=detail)
        else:
            ElementTree.SubElement(case, "system-out").text = detail
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
