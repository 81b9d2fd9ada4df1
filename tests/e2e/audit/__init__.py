"""The audit log, its keys, archives, reports and receipts."""
