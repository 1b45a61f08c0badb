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
  - {rule: hidden-code, program: aws, subcommand: [configure export-credentials, ecr get-login]}
  - {rule: hidden-code, program: gcloud, subcommand: ["emulators * env-init", "* emulators * env-init"]}
  - {rule: hidden-code, program: [op, saml2aws], subcommand: [signin, script]}
  - {rule: hidden-code, program: [flox, sheldon, carapace], subcommand: [activate, source, _carapace]}
  - {rule: hidden-code, program: [cs, coursier], flags: --env}
  - {rule: hidden-code, program: guix, flags: --search-paths}
  - {rule: hidden-code, program: gimme}
  - {rule: hidden-code, program: thefuck, flags: --alias}
  - {rule: hidden-code, program: fzf, flags: --bash}
  - {rule: hidden-code, program: [pipenv, pdm, pip, yarn, grunt, gulp, pandoc], flags: --completion}
  - {rule: hidden-code, program: node, flags: --completion-bash}
  - {rule: hidden-code, program: pandoc, flags: --bash-completion}
  - {rule: hidden-code, program: pdm, flags: --pep582}
  - {rule: hidden-code, program: perl, flags: {-M: "local::lib*"}, arguments: [], without: [-e, -E]}
  - {rule: hidden-code, program: git, subcommand: alias, flags: -s}
  - rule: hidden-code
    program: [crc, colima, limactl, esy, hermit, nix, spack]
    subcommand: [oc-env, print-dev-env, env, load]
  - rule: hidden-code
    program: [nodeenv, swiftenv, exenv, crenv, luaenv, scalaenv, sbtenv, rakubrew, basher, fasd]
    subcommand: init
  - {rule: hidden-code, program: [modulecmd, lmod], subcommand: [bash, sh]}
  - {rule: hidden-code, program: [path_helper, resize, locale, gnome-keyring-daemon], arguments: []}
  # The forms that most tools use for their set-up line. A program that only passes on other text is not such a tool.
  - rule: hidden-code
    subcommand: [
      completion, completions, generate-completion, generate-completions, gen-completion, gen-completions,
      shell-completion, generate-shell-completion, autocomplete, "autocomplete:script", "complete bash",
      "* completion bash", "* completions bash", "shell completion", init bash, init sh, init posix, hook bash,
      activate bash, shell bash, shell-init, shell-hook, shellenv, init-shell, docker-env, env bash, widget bash,
      "* init bash", "* * init bash", "* hook bash",
    ]
    otherThan: &text [
      cat, tac, rev, head, tail, echo, printf, sed, awk, grep, rg, cut, tr, sort, uniq, base64, xxd, jq, yq, tee, xargs,
      ls, find, printenv, gunzip, zcat, openssl, git, ssh, sh, bash, dash, python, node, perl, ruby, php, make,
    ]
  - {rule: hidden-code, flags: {--completion: [bash, sh]}, otherThan: *text}
  - {rule: hidden-code, flags: {--completions: [bash, sh]}, otherThan: *text}
  - {rule: hidden-code, flags: {--show-completion: [bash, sh]}, otherThan: *text}
  - {rule: hidden-code, flags: {--generate-completion: [bash, sh]}, otherThan: *text}
  - {rule: hidden-code, flags: {--generate-shell-completion: [bash, sh]}, otherThan: *text}
  - {rule: hidden-code, flags: {--completion-script: [bash, sh]}, otherThan: *text}
  - {rule: hidden-code, flags: --completion-script-bash, otherThan: *text}
  - {rule: hidden-code, program: rg, flags: {--generate: complete-bash}}
  - {rule: hidden-code, variable: "_*_COMPLETE", arguments: [], otherThan: *text}
  - {rule: hidden-code, flags: --bash-completion-script, otherThan: *text}
  # The module is a run of its own, and needs its own exception.
  - {rule: hidden-code, program: python, flags: {-m: [pip, poetry, pdm, pipenv, conda]}}
