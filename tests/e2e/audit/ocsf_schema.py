"""Checks events against OCSF's own schema, as its schema server exports it."""

import json
import re
from typing import Any

from conftest import BUILD

Json = dict[str, Any]
EXPORT = BUILD / "sweep/pypi/ocsf-json-schema/pypi/ocsf_json_schema/ocsf/1.8.0.json"
PYTHON_TYPES = {"string_t": str, "integer_t": int, "long_t": int, "boolean_t": bool}


class Schema:
    def __init__(self) -> None:
        assert EXPORT.exists(), "run: make ocsf-schema"
        schema = json.loads(EXPORT.read_text())
        self.version = schema["version"]
        self.objects, self.types = schema["objects"], schema["dictionary"]["types"]["attributes"]
        self.classes = {
            int(uid): definition
            for definition in schema["classes"].values()
            for uid in definition["attributes"]["class_uid"]["enum"]
        }

    def check(self, event: Json) -> None:
        assert event["metadata"]["version"] == self.version
        assert event["type_uid"] == event["class_uid"] * 100 + event["activity_id"]
        definition, profiles = self.classes[event["class_uid"]], event["metadata"]["profiles"]
        assert set(profiles) <= set(definition["profiles"])
        self.check_object(event, definition, profiles, definition["name"])

    def check_object(self, value: Json, definition: Json, profiles: list[str], at: str) -> None:
        attributes = {
            name: attribute
            for name, attribute in definition["attributes"].items()
            if not attribute.get("profiles") or set(attribute["profiles"]) & set(profiles)
        }
        required = {name for name, a in attributes.items() if a["requirement"] == "required"}
        assert required <= set(value) <= set(attributes), (at, value)
        for rule, names in definition.get("constraints", {}).items():
            present = len(set(names) & set(value))
            assert {"at_least_one": present >= 1, "just_one": present == 1}[rule], (at, names)
        for name, member in value.items():
            attribute = attributes[name]
            assert "@deprecated" not in attribute, (at, name)
            assert isinstance(member, list) == attribute.get("is_array", False), (at, name)
            for item in member if isinstance(member, list) else [member]:
                self.check_value(item, attribute, profiles, f"{at}.{name}")
            if "enum" in attribute and attribute.get("sibling") in value and member != 99:
                assert value[attribute["sibling"]] == attribute["enum"][str(member)]["caption"]

    def check_value(self, value: Any, attribute: Json, profiles: list[str], at: str) -> None:
        kind = attribute.get("object_type", attribute["type"])
        if kind in self.objects:
            assert isinstance(value, dict), at
            if kind != "object":
                self.check_object(value, self.objects[kind], profiles, at)
            return
        rules = self.types[kind]
        assert type(value) is PYTHON_TYPES[rules.get("type", kind)], (at, value)
        assert "enum" not in attribute or str(value) in attribute["enum"], (at, value)
        assert "regex" not in rules or re.search(rules["regex"], value), (at, value)
        assert "max_len" not in rules or len(value) <= rules["max_len"], (at, value)
        assert "range" not in rules or rules["range"][0] <= value <= rules["range"][1], at
