"""Checks events against OCSF's own schema, as its library compiles it."""

import json
import re
from pathlib import Path
from typing import Any

Json = dict[str, Any]
PYTHON_TYPES = {"string_t": str, "integer_t": int, "long_t": int, "boolean_t": bool}


class Schema:
    def __init__(self, path: Path) -> None:
        schema = json.loads(path.read_text())
        self.version = schema["version"]
        self.objects, self.types = schema["objects"], schema["types"]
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
        # The compiler marks a class's own attribute with a profile that also has it.
        attributes = {
            name: attribute
            for name, attribute in definition["attributes"].items()
            if attribute["profile"] in (None, *profiles) or at == "api_activity" and name == "api"
        }
        required = {name for name, a in attributes.items() if a["requirement"] == "required"}
        assert required <= set(value) <= set(attributes), (at, value)
        for rule, names in (definition["constraints"] or {}).items():
            present = len(set(names) & set(value))
            assert {"at_least_one": present >= 1, "just_one": present == 1}[rule], (at, names)
        for name, member in value.items():
            attribute = attributes[name]
            assert not attribute["@deprecated"], (at, name)
            assert isinstance(member, list) == bool(attribute["is_array"]), (at, name)
            for item in member if attribute["is_array"] else [member]:
                self.check_value(item, attribute, profiles, f"{at}.{name}")
            if attribute["enum"] and attribute["sibling"] in value and member != 99:
                assert value[attribute["sibling"]] == attribute["enum"][str(member)]["caption"]

    def check_value(self, value: Any, attribute: Json, profiles: list[str], at: str) -> None:
        kind = attribute["object_type"] or attribute["type"]
        if kind in self.objects:
            assert isinstance(value, dict), at
            if kind != "object":
                self.check_object(value, self.objects[kind], profiles, at)
            return
        rules = self.types[kind]
        assert type(value) is PYTHON_TYPES[rules["type"] or kind], (at, value)
        assert not attribute["enum"] or str(value) in attribute["enum"], (at, value)
        assert not rules["regex"] or re.search(rules["regex"], value), (at, value)
        assert not rules["max_len"] or len(value) <= rules["max_len"], (at, value)
        assert not rules["range"] or rules["range"][0] <= value <= rules["range"][1], (at, value)
