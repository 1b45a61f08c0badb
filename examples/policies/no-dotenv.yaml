# No reading .env, in any folder.
policies:
  - name: protected-paths
    settings:
      unreadable: ["**/.env"]
