"""The row schema, the readers, the shard writer and the audit."""
