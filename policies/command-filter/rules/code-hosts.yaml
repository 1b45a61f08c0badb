everyRule:
  elsewhere: true
  unknownArguments: allow
  advice: That is not allowed from here, so give the user the command to run.

rules:
  - name: code-host-delete
    program: [gh, glab, tea]
    subcommand: [
      repo delete, repos delete, repo archive, repo rename, repo transfer, repo deploy-key delete, release delete,
      release delete-asset, issue delete, mr delete, gist delete, run delete, ci delete, label delete, project delete,
      codespace delete, secret delete, secret remove, variable delete, ssh-key delete, gpg-key delete,
    ]
    message: &delete This deletes or moves something on the code host.
    examples:
      deny: [gh repo delete acme/app --yes, gh -R acme/app release delete v1, glab repo delete acme/app]
      allow: [gh repo view, gh pr create --title delete, 'gh issue view "$number"', gh repo delete --help]

  - name: code-host-delete
    program: [gh, glab]
    subcommand: api
    flagValues: {--method: delete, --raw-field: &mutation "query=*mutation*{*delete*", --field: *mutation}
    ignoreCase: true
    message: *delete
    examples:
      deny: [gh api -X DELETE repos/acme/app, gh api --method=delete repos/acme/app/branches/main/protection]
      allow: [gh api repos/acme/app, 'gh api "$url"']

  - name: code-host-delete
    program: curl
    flagValues: {--request: delete}
    and: {arguments: ["*api.github.com/*", "*gitlab.com/api/*", "*api.bitbucket.org/*"]}
    ignoreCase: true
    message: *delete
    examples:
      deny: [curl -X DELETE https://api.github.com/repos/acme/app]
      allow: [curl https://api.github.com/repos/acme/app, "curl -X DELETE localhost:8000/items/1"]

  - name: code-host-access
    program: [gh, glab]
    subcommand: [
      secret set, variable set, ssh-key add, gpg-key add, repo deploy-key add, deploy-key add, workflow disable,
    ]
    message: This changes the keys, the secrets or the checks of a repository or an account.
    examples:
      deny: [gh secret set TOKEN, gh ssh-key add key.pub, gh workflow disable ci]
      allow: [gh secret list, gh workflow run ci]

  - name: code-host-visibility
    program: [gh, glab]
    subcommand: [repo edit, repo create, gist create]
    flags: {--visibility: [private, internal], --public: []}
    message: This makes code public.
    advice: Keep it private, or ask the user.
    examples:
      deny: [gh repo edit --visibility public, gh repo create app --public, gh gist create --public a.py]
      allow: [gh repo edit --description text, gh repo create app --private]

  - name: code-host-bypass
    program: gh
    subcommand: pr merge
    flags: --admin
    message: This merges past the required reviews and checks.
    advice: Use --auto to merge when they pass.
    examples:
      deny: [gh pr merge 1 --admin]
      allow: [gh pr merge 1 --auto --squash]
