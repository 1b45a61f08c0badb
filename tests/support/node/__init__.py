"""A real one-node cluster in private namespaces. tests/README.md describes it."""
