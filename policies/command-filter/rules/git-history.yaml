everyRule:
  elsewhere: true
  unknownArguments: allow
  unlessFlags: -h

rules:
  - name: git-reset-hard
    program: git
    subcommand: reset
    flags: --hard
    message: A hard reset destroys uncommitted work.
    advice: Use git stash or git revert instead.
    examples:
      deny: [git reset --hard HEAD~3]
      allow: [git reset --soft HEAD~1, 'git reset "$file"', git reset --hard -h]

  - name: git-discard
    program: git
    subcommand: [checkout, restore]
    arguments: &everything [
      ., ./, ./., "..", ../, ../.., ../../, ":", ":/", ":/.", ":(top)", '\*', '\*\*', './\*', ':/\*', '\*.\*',
      /workspace, /workspace/, ":!*", ":^*", ":(exclude)*",
    ]
    unlessFlags: [-h, --staged, -S, --patch, -p, --ours, --theirs]
    message: &discard This throws away all uncommitted work.
    advice: &stash Use git stash, or restore the files that you changed by name.
    examples:
      deny: [git checkout -- ., git checkout HEAD ., git restore ., git restore '*', git restore --source HEAD~1 :/]
      allow:
        - git checkout main
        - git checkout -- a.py
        - git restore --staged .
        - 'git checkout "$branch"'
        - git checkout --ours .

  - name: git-discard
    program: git
    subcommand: restore
    arguments: *everything
    and: {flags: [--worktree, -W]}
    message: *discard
    advice: *stash
    examples:
      deny: [git restore -SW .]
      allow: [git restore -SW a.py]

  - name: git-discard
    program: git
    subcommand: [checkout, switch, checkout-index, submodule deinit, worktree remove]
    flags: [--force, -f, --discard-changes]
    message: With --force, this throws away uncommitted work.
    advice: Commit or stash the work, and run it without that option.
    examples:
      deny: [git checkout -f, git switch --discard-changes main, git checkout-index -fa, git worktree remove -f ../a]
      allow: [git switch -c topic, git worktree remove ../a]

  - name: git-discard
    program: git
    subcommand: read-tree
    flags: --reset
    and: {flags: -u}
    unlessFlags: [-h, -n, --dry-run]
    message: *discard
    advice: *stash
    examples:
      deny: [git read-tree --reset -u HEAD]
      allow: [git read-tree HEAD]

  - name: git-clean
    program: git
    subcommand: clean
    unlessFlags: &previews [-h, -n, --dry-run]
    message: git clean destroys untracked files.
    advice: List them with git clean -n, and remove those that you made by name.
    examples:
      deny: [git clean -fdx, git clean -f -e -n]
      allow: [git clean -nd, git clean -h, 'git clean -n "$folder"']

  - name: git-branch-delete
    program: git
    subcommand: branch
    flags: [-D, -d, --delete]
    and: {flags: [-D, -f, --force]}
    message: &unmerged This could drop unmerged commits.
    advice: &merged Use git branch -d, which refuses to.
    examples:
      deny: [git branch -D topic, git branch --delete --force topic, 'git branch -D "$name"']
      allow: [git branch -d topic, git branch -f topic main, 'git branch --contains "$commit"']

  - name: git-branch-delete
    program: git
    subcommand: update-ref
    flags: -d
    message: *unmerged
    advice: *merged
    examples:
      deny: [git update-ref -d refs/heads/topic, git update-ref -d HEAD]
      allow: [git update-ref refs/heads/new HEAD]

  - name: git-rewrite-remote
    program: git
    subcommand: push
    flags: [--force-with-lease, --delete, -d, --prune]
    arguments: ":*"
    unlessFlags: *previews
    message: This rewrites or deletes a remote branch.
    advice: Push to a new branch instead.
    examples:
      deny: [git push --force-with-lease, "git push origin :topic", git push origin --delete topic]
      allow: [git push origin topic, "git push origin HEAD:topic", 'git push origin "$(git branch --show-current)"']

  - name: git-rewrite-history
    program: git
    subcommand: [
      filter-branch, filter-repo, reflog expire, reflog delete, reflog drop, stash clear, stash drop, prune,
      lfs migrate import,
    ]
    unlessFlags: [-h, -n, --dry-run, --analyze, --version]
    message: &history This destroys history, or the means to recover it.
    advice: &commit Add a new commit instead, or ask the user.
    examples:
      deny: [git filter-branch --all, git reflog expire --expire=now --all, git stash clear, git stash drop]
      allow: [git reflog, git stash pop, git remote prune origin, git prune -n, git filter-repo --analyze]

  - name: git-rewrite-history
    program: [git-filter-repo, git_filter_repo, git-filter-branch, bfg]
    unlessFlags: [-h, --dry-run, --analyze, --version]
    message: *history
    advice: *commit
    examples:
      deny: [git-filter-repo --path a --invert-paths, uvx git-filter-repo --path a, bfg --delete-files a]
      allow: [git-filter-repo --analyze, pip install git-filter-repo]

  - name: git-rewrite-history
    program: [java, python]
    arguments: ["bfg*.jar", "*/bfg*.jar", "*git-filter-repo", "*git-filter-repo.py", "*git_filter_repo.py"]
    message: *history
    advice: *commit
    examples:
      deny: [java -jar bfg-1.14.0.jar --delete-files a, python3 git-filter-repo --path a]
      allow: [java -jar app.jar, python3 -m pip install git-filter-repo]

  - name: git-rewrite-history
    program: git
    subcommand: [gc, repack]
    flagValues:
      --prune: &now [now, all, "0*"]
      --unpack-unreachable: *now
      --cruft-expiration: *now
      -c: "gc.*[eE]xpire*=now"
    message: *history
    advice: Run plain git gc, which keeps recent commits.
    examples:
      deny: [git gc --prune=now --aggressive, git -c gc.reflogExpire=now gc]
      allow: [git gc, git gc --aggressive]

  - name: git-folder-delete
    deleted:
      - "**/.git"
      # What people remove to get a repository working again, and copies that hold no work.
      - "!**/.git/**/*.lock"
      - "!**/.git/**/*.sw?"
      - "!**/.git/**/tmp_*"
      - "!**/.git/*_HEAD"
      - "!**/.git/*MSG"
      - "!**/.git/MERGE_*"
      - "!**/.git/gc.*"
      - "!**/.git/hooks"
      - "!**/.git/index"
      - "!**/.git/info"
      - "!**/.git/rebase-*"
      - "!**/.git/rr-cache"
      - "!**/.git/sequencer"
      - "!**/node_modules"
      - "!/tmp"
    message: This deletes or moves a repository's history.
    advice: Leave .git in place, or ask the user.
    examples:
      deny: [rm -rf .git, cd app && rm -rf .git/refs, mv .git /tmp/old, "find . -name .git -exec rm -rf {} +"]
      allow: [rm .git/index.lock, rm -f .git/hooks/pre-commit, rm -rf /tmp/clone/.git, rm -rf build .github .gitignore]

exceptions:
  # Python's own run names a package there. What the module does is a run of its own.
  - {rule: git-rewrite-history, program: python, flags: -m}
