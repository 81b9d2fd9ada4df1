"""Holds requests and replies to docs/openapi.yaml."""

import json
import re
from urllib.parse import parse_qsl

import jsonschema
import yaml
from conftest import ROOT
from support.serving import Client


def closed(node):
    """Clients must tolerate members that they do not know, but the file must name every one."""
    if isinstance(node, list):
        return [closed(item) for item in node]
    if not isinstance(node, dict):
        return node
    only_these = {"additionalProperties": False} if "properties" in node else {}
    return only_these | {key: closed(value) for key, value in node.items()}


SPEC = closed(yaml.safe_load((ROOT / "docs/openapi.yaml").read_text()))
RESOLVER = jsonschema.RefResolver.from_schema(SPEC)
OPERATIONS = [
    (method.upper(), template)
    for template, item in SPEC["paths"].items()
    for method in item
    if method != "parameters"
]


def followed(node):
    return RESOLVER.resolve_fragment(SPEC, node["$ref"][1:]) if "$ref" in node else node


def validate(value, schema):
    validator = jsonschema.Draft202012Validator({**schema, "components": SPEC["components"]})
    faults = [fault.context or [fault] for fault in validator.iter_errors(value)]
    assert not faults, [each.message[:200] for fault in faults for each in fault]


def template_of(path):
    for template in SPEC["paths"]:
        pattern = template.replace("{port}/{path}", ".+").replace("{exec}", "[^/]+")
        if re.fullmatch(pattern.replace("{id}", "[^/]+").replace("{path}", ".+"), path):
            return template


def check_request(item, operation, query, body):
    described = map(followed, [*item.get("parameters", []), *operation.get("parameters", [])])
    assert dict(parse_qsl(query)).keys() <= {parameter["name"] for parameter in described}
    if isinstance(body, dict):
        content = followed(operation["requestBody"])["content"]
        validate(json.loads(json.dumps(body)), content["application/json"]["schema"])


def check_reply(operation, reply):
    responses = operation["responses"]
    response = followed(responses.get(str(reply.status), responses["default"]))
    for name in response.get("headers", {}):
        assert name in reply.headers
    content = response["content"][reply.headers.get_content_type()]
    if "schema" in content:
        validate(reply.json, content["schema"])
    if str(reply.status) not in responses:
        assert re.search(rf"{reply.status}: [^.]*`{reply.refusal[1]}`", response["description"])
    elif reply.status >= 400:
        assert f"`{reply.refusal[1]}`" in response["description"]


class CheckedClient(Client):
    def send(self, method, target, body=None):
        self.sent = method, target, body
        super().send(method, target, body)

    def receive(self):
        reply = super().receive()
        method, target, body = self.sent
        path, _, query = target.partition("?")
        item = SPEC["paths"].get(template_of(path), {})
        operation = item.get(method.lower())
        if not operation:
            assert reply.status in (401, 404, 405), "the file lacks a route that the service has"
            return reply
        if method == "HEAD" or "Sealcell-Port" in reply.headers:
            assert "{port}" in template_of(path)
            return reply
        if reply.status < 300:
            check_request(item, operation, query, body)
        check_reply(operation, reply)
        return reply
