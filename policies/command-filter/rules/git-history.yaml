rules:
  - name: git-reset-hard
    program: git
    subcommand: reset
    flags: --hard
    message: A hard reset destroys uncommitted work. Use git stash or git revert instead.
    examples:
      deny: [git reset --hard HEAD~3]
      allow: [git reset --soft HEAD~1]

  - name: git-clean
    program: git
    subcommand: clean
    message: git clean destroys untracked files. List them with git clean -n, and remove those that you made by name.
    examples:
      deny: [git clean -fdx]
      allow: [git clean -nd]

  - name: git-branch-delete
    program: git
    subcommand: branch
    flags: [-D, -d, --delete]
    and: {flags: [-D, -f, --force]}
    message: This could drop unmerged commits. Use git branch -d, which refuses to.
    examples:
      deny: [git branch -D topic, git branch --delete --force topic]
      allow: [git branch -d topic, git branch -f topic main]

  - name: git-rewrite-remote
    program: git
    subcommand: push
    flags: [--force-with-lease, --delete, -d, --prune]
    arguments: ":?*"
    message: Remote branches may not be rewritten or deleted. Push to a new branch instead.
    examples:
      deny: [git push --force-with-lease, "git push origin :topic", git push origin --delete topic]
      allow: [git push origin topic, "git push origin HEAD:topic"]

  - name: git-rewrite-history
    program: git
    subcommand: [filter-branch, filter-repo, reflog expire, reflog delete, stash clear, prune]
    message: History and the means to recover it may not be rewritten. Add a new commit, or ask the user.
    examples:
      deny: [git filter-branch --all, git reflog expire --expire=now --all, git stash clear]
      allow: [git reflog, git stash pop, git remote prune origin]

exceptions:
  - {rule: git-clean, flags: --dry-run}
