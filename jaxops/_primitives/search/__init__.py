"""Binary search and compaction."""
