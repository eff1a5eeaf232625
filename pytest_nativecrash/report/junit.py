"""Adds an error to a JUnit XML file that pytest has written already."""

from __future__ import annotations

import xml.etree.ElementTree as ET


def add_error(path: str, classname: str, name: str, message: str, body: str) -> None:
    tree = ET.parse(path)
    suite = next(tree.iter("testsuite"))
    case = ET.SubElement(suite, "testcase", classname=classname, name=name, time="0.000")
    ET.SubElement(case, "error", message=message).text = body
    for count in ("tests", "errors"):
        suite.set(count, str(int(suite.get(count, "0")) + 1))
    tree.write(path, encoding="utf-8", xml_declaration=True)
