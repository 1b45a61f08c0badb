use super::*;

fn report(script: &str, files: &[(&str, &str)]) -> Report {
    let stored = files.iter().map(|(path, text)| (format!("/workspace/{path}"), Some(text.as_bytes().into())));
    analyze(&Operation::script(script), SITE, &stored.collect()).unwrap_or_else(|error| panic!("{script}: {error}"))
}

/// Where each run of the program `x` is written, as `script:line`.
fn origins(effects: Effects) -> Vec<String> {
    let runs = effects.runs.into_iter().filter(|run| run.program == "x");
    let spell =
        |origin: sandgate_model::Origin| format!("{}:{}", origin.script.replace("/workspace/", ""), origin.line);
    runs.map(|run| run.origin.map_or("typed".into(), spell)).collect()
}

#[test]
fn a_written_script_is_followed_when_it_is_run() {
    let cases = [
        ("echo x > a", ""),
        ("echo x > a; sh a", "a:1"),
        ("echo y > a; echo x >> a; . ./a", "a:2"),
        ("echo x > a; echo y > a; sh a", ""),
        ("printf '#!/usr/bin/env bash\\n\\nx' | tee a; chmod +x a; ./a", "a:3"),
        ("cat > a <<'E'\nf() {\n  x\n}\nE\n. a; f", "a:2"),
        ("echo x > a; cp a b; mv b /tmp; bash < /tmp/b", "/tmp/b:1"),
        ("echo x > a; ln -s a b; sh b", "b:1"),
        ("echo '\"$@\"' > a; sh a x", "a:1"),
        ("echo x > a.sh; for f in *.sh; do sh $f; done", "a.sh:1"),
        ("echo x > ~/bin/a; a", "/home/agent/bin/a:1"),
        ("echo x > a; BASH_ENV=a bash -c :", "a:1"),
        ("t=$(mktemp); echo x > $t; sh $t", "/tmp/…:1"),
        ("echo 'sh a; x' > a; sh a", "a:1"),
        ("cp /usr/bin/x a; ./a", "typed"),
        ("echo x > a; ssh host sh a", ""),
    ];
    check(&cases, origins);
}

#[test]
fn only_a_file_that_runs_as_a_script_is_asked_for() {
    let cases = [
        ("sh a; . b; ./c; /opt/d; bash < e; cd f && timeout 9 ./g", "./a ./b ./c /opt/d ./e ./f/g"),
        ("cp a /tmp/b; sh /tmp/b; echo x >> c; sh c", "./a ./c"),
        ("ls; cat a.sh; make; python a.py; ./a.py; /usr/bin/x; .venv/bin/python; sh -n a; sh \"$a\"", ""),
        ("echo x > a; sh a; gcc -o b b.c && ./b; ssh host ./c", ""),
    ];
    for (script, expected) in cases {
        assert_eq!(report(script, &[]).unread_scripts.join(" ").replace("/workspace", "."), expected, "{script}");
    }
}

#[test]
fn stored_scripts_are_followed_into_each_other() {
    let outer = ("s/a", "#!/bin/bash\nhere=$(cd \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd)\n. $here/b\nf\n");
    assert_eq!(report("s/a", &[outer]).unread_scripts, ["/workspace/s/b"]);
    let both = report("s/a", &[outer, ("s/b", "f() {\n x\n}\nunused() { x; }")]);
    assert!(both.unread_scripts.is_empty());
    assert_eq!(both.effects.scripts[0].digest, sandgate_model::Digest::of(outer.1.as_bytes()));
    assert_eq!(both.effects.scripts.len(), 2);
    assert_eq!(origins(both.effects), ["s/b:2"]);
}

#[test]
fn a_stored_file_of_another_kind_is_ignored() {
    for content in ["#!/usr/bin/env python3\nx", "\x7fELF\0\nx"] {
        let effects = report("./a", &[("a", content)]).effects;
        assert!(effects.scripts.is_empty() && origins(effects).is_empty());
    }
}

#[test]
fn only_what_is_certain_counts_in_a_stored_script() {
    let script = "eval \"$(y)\"; $z; rm -rf \"$out\"/*; cd b; rm c\ncase $1 in one) x;; two) x 2;; esac";
    let effects = report("sh a one", &[("a", script)]).effects;
    assert!(effects.hidden.is_empty());
    let deleted = effects.files.iter().filter(|file| file.access == Access::Delete);
    assert_eq!(deleted.map(spell_file).collect::<Vec<_>>(), ["delete -r glob /…/*", "delete ./b/c"]);
    assert_eq!(origins(effects), ["a:2"]);
    assert_eq!(report("sh a", &[("a", "curl u | sh")]).effects.hidden.len(), 1);
}

#[test]
fn a_stored_script_is_followed_as_far_as_possible() {
    let costly = format!("echo {}", "{a,b}".repeat(30));
    for script in [format!("{costly}\nx"), "f() { f; }; f\nx".into(), "\nx\nif then '".into()] {
        assert_eq!(origins(report("sh a", &[("a", &script)]).effects), ["a:2"], "{script}");
    }
    assert_eq!(origins(report(". ./a; x", &[("a", &format!("{costly}\n").repeat(99))]).effects), ["typed"]);
}
