# What decides a sandbox's mounts. The chart, `sandgate dev` and `sandgate doctor` all read this file.
# docs/install.md describes the rules under "Protected paths".

# The paths that protected-paths keeps read-only unless its `defaults` setting is false.
defaults: [.cognition]

# The writable folders besides the workspace and home, by volume name. deepagents moves long results to the last two.
scratch:
  tmp: /tmp
  tool-results: /large_tool_results
  history: /conversation_history

# The rest are regular expressions for a path as it is written in the settings.

# A glob, which cannot be mounted.
glob: '[*?\[{]'

# A path that does not exist yet becomes an empty file if it matches one of `files` and none of `folders`.
# Any other path becomes an empty folder.
files:
  - '\.[^/]*$'
  - '(^|/)([A-Z]\w+file|LICENSE|README|CODEOWNERS|gradlew|mvnw|credentials|authorized_keys|known_hosts|id_\w+)$'
  - '(^|/)\.[^/.][^/]*/(.+/)?(config|HEAD|ignore|attributes|token)$'
folders:
  - '\.d$'
  - '(^|/)\.(aws|azure|cache|cargo|circleci|claude|codex|cognition|config|cursor|devcontainer|docker|git|github)$'
  - '(^|/)\.(gitlab|gnupg|gradle|husky|idea|kube|local|m2|npm|secrets|ssh|terraform|venv|vscode)$'
