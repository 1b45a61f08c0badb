# No reading .env, in any folder.
# A recursive search must then name a file type, such as *.py, or exclude .env. `recursiveReads: allow` lifts that.
policies:
  - name: protected-paths
    settings:
      unreadable: ["**/.env"]
