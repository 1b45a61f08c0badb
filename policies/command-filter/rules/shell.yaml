# Part of every allow-list: the shell's own words, and programs whose commands are checked in their own right.
allow:
  - program: [
      ":", "[[]", "[[][[]", alias, break, builtin, cd, command, continue, declare, echo, eval, exec, exit, export, "false",
      getopts, local, popd, printf, pushd, pwd, read, readonly, return, set, shift, shopt, test, trap, "true", type,
      umask, unalias, unset, wait,
    ]
  - {program: [sh, bash, dash], flags: -c}
