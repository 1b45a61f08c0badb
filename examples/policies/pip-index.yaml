# No pip install from another index.
policies:
  - name: command-filter
    settings:
      rules:
        - name: other-index
          program: pip
          subcommand: [install, download, wheel, sync]
          flags: {--index-url: &ours "https://packages.example.com/*", --extra-index-url: *ours, --find-links: *ours,
                  --index: *ours, --default-index: *ours}
          variables: {PIP_INDEX_URL: *ours, PIP_EXTRA_INDEX_URL: *ours, PIP_FIND_LINKS: *ours, UV_INDEX: *ours,
                      UV_INDEX_URL: *ours, UV_EXTRA_INDEX_URL: *ours, UV_DEFAULT_INDEX: *ours}
          message: Packages must come from the configured index. Install without choosing another.
          examples:
            deny: ["uv pip install -i https://example.org/simple x", "PIP_INDEX_URL=https://example.org pip3 install x"]
            allow: [python -m pip install requests, "pip install -i https://packages.example.com/simple x"]
