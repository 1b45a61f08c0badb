rules:
  - name: sudo
    program: [sudo, sudoedit, doas, su, runuser, pkexec, run0]
    message: >-
      Commands may not change user. Run it without sudo, install into the workspace or home (pip install --user),
      or ask the user.
    examples:
      deny: [sudo ls, "su -c 'ls' root", doas ls]
      allow: [which sudo, echo sudo]

  - name: git-force-push
    program: git
    subcommand: [push, send-pack]
    flags: [--force, -f, --mirror]
    arguments: "+*"
    message: A forced push can destroy others' commits. Pull and rebase first, or use --force-with-lease.
    examples:
      deny: [git push -f, git -C app push origin +main, git push --mirror backup]
      allow: [git push --force-with-lease, git fetch --force]

  - name: kubectl-delete
    program: [kubectl, oc]
    subcommand: delete
    message: Kubernetes resources may not be deleted from here. Give the user the command to run instead.
    examples:
      deny: [kubectl -n prod delete pod web, 'kubectl "$verb" pod web']
      allow: [kubectl auth can-i delete pods, 'kubectl get pod "$name"']
