# Programs that print shell set-up code, to be run with `eval "$(…)"` or `source <(…)`.
exceptions:
  - rule: hidden-code
    program: [ssh-agent, gpg-agent, dbus-launch, lesspipe, lesspipe.sh]
    arguments: []
  - rule: hidden-code
    program: [dircolors, keychain, register-python-argcomplete]
  - rule: hidden-code
    program: [pyenv, rbenv, nodenv, goenv, jenv, plenv, phpenv, tfenv, starship, zoxide]
    subcommand: [init, virtualenv-init]
  - rule: hidden-code
    program: [conda, mamba, micromamba]
    subcommand: ["shell.* hook", "shell.* activate", shell hook, shell activate]
  - rule: hidden-code
    program: [mise, rtx, fnm, opam, direnv, pixi, devbox, luarocks, docker-machine]
    subcommand: [activate, env, config env, hook, export, shell-hook, shellenv, path]
  - {rule: hidden-code, program: brew, subcommand: shellenv}
  - {rule: hidden-code, program: go, subcommand: env}
  - {rule: hidden-code, program: poetry, subcommand: env activate}
  - {rule: hidden-code, program: pdm, subcommand: venv activate}
  - {rule: hidden-code, program: minikube, subcommand: [docker-env, podman-env]}
  - {rule: hidden-code, program: aws, subcommand: configure export-credentials}
  - rule: hidden-code
    program: [kubectl, oc, helm, kind, minikube, docker, podman, gh, npm, pnpm, pip, uv, rustup, poetry]
    subcommand: [completion, completions, generate-shell-completion]
