"""A real one-node cluster in private namespaces. docs/testing.md describes it."""
