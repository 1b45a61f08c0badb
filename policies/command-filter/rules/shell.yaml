# What needs no entry in an allow-list: the shell's own words, and shells whose commands are checked in their own right.
exceptions:
  - rule: not-allowed
    program: [
      ":", "[[]", "[[][[]", alias, break, builtin, cd, command, continue, declare, echo, eval, exec, exit, export,
      "false", getopts, local, popd, printf, pushd, pwd, read, readonly, return, set, shift, shopt, test, trap, "true",
      type, umask, unalias, unset, wait,
    ]
  - {rule: not-allowed, program: [sh, bash, dash], flags: -c}
