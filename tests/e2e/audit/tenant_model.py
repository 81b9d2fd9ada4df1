"""A tenant's export, written from docs/reference/audit-format.md and sharing no code with the
program. It can leave a record out and still give the right hashes for it, as the holder of the
log could."""

import json

from support.audit_model import POLICY, SNAPSHOT, Log, b64, canonical, tree_hash


def tenant_of(record):
    return record.get("tenant") or record.get("tenant_name")


class NumberedLog(Log):
    """It numbers each tenant's records while `is_numbering` is set."""

    is_numbering = True

    def add(self, **fields):
        tenant = tenant_of(fields) or ("default" if "task" in fields else None)
        if tenant and self.is_numbering:
            numbered = [record for record in self.records if "tenant_seq" in record]
            fields.setdefault("tenant_seq", [*map(tenant_of, numbered)].count(tenant))
        super().add(**fields)

    def close(self, tenant, numbered_from=0, **archived):
        """Adds the record that ends an export."""
        archived = {"before": 0, "records": 0, "omitted": 0} | archived
        fields = {"tenant_name": tenant, "numbered_from": numbered_from, "archived": archived}
        self.add(type="tenant_export", caller={"uid": 0}, **fields)
        return self

    def export_for(self, tenant, **options):
        snapshots = {POLICY["sha256"]: SNAPSHOT}
        return export_lines(self.lines, self.checkpoint(), tenant, snapshots, **options)


def gap_line(lines, start, end):
    hashes = []
    while start < end:
        width = 1 << (end - start).bit_length() - 1
        width = min(width, start & -start or width)
        hashes.append(b64(tree_hash(lines[start : start + width])))
        start += width
    return canonical({"$gap": hashes, "end": end})


def export_lines(lines, checkpoint, tenant, snapshots, without=(), also=(), archived=0):
    """`lines` are the whole log's, with no stub. `without` and `also` hold records' seqs."""
    header = {"$tenant_export": 1, "archived": archived, "checkpoint": checkpoint, "tenant": tenant}
    out, size, unsent = [canonical(header)], 0, dict(snapshots)
    for seq, line in enumerate(lines):
        record = json.loads(line)
        belongs = tenant_of(record) == tenant or record["type"] == "key_rotation"
        if seq in without or not (belongs or seq in also):
            continue
        if size < seq:
            out.append(gap_line(lines, size, seq))
        if record.get("state") == "created" and record["policy"]["sha256"] in unsent:
            out.append(canonical({"$policy": unsent.pop(record["policy"]["sha256"])}))
        out.append(line)
        size = seq + 1
    return out + ([gap_line(lines, size, len(lines))] if size < len(lines) else [])


def joined(lines):
    return b"".join(line + b"\n" for line in lines)


def two_tenants():
    """Tenant acme has records 6 to 11, 13, 20 to 25, 27, and the closing one, 29."""
    acme, other = {"tenant": "acme"}, {"tenant": "other"}
    log = NumberedLog().task("x", every=other).task("a", every=acme)
    log.add(type="service", event="reloaded")
    log.add(type="refused", tenant_name="acme", code="full")
    log.task("y", every=other).task("b", every=acme)
    log.add(type="refused", tenant_name="other", code="full")
    log.add(type="refused", tenant_name="acme", code="full")
    log.add(type="refused", code="unauthorized")
    return log.close("acme")
