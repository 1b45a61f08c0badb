"""Tools, stand-ins and launchers for the end-to-end tests."""
