use super::*;

fn last_run(effects: Effects) -> Vec<String> {
    effects.runs.last().map(|run| format!("{} {}", run.program, spell_all(&run.arguments))).into_iter().collect()
}

#[test]
fn words_are_expanded_as_far_as_they_are_known() {
    let cases = [
        (r#"x 'a b'"c"\ d $'e\x21' """#, "x a bc d,e!,"),
        ("v='a b'; x $v \"$v\" ${v% *} ${v/a/c}", "x a,b,a b,a,c,b"),
        ("x a{b,c{1..2}} {08..10} '{d,e}' {}", "x ab,ac1,ac2,08,09,10,{d,e},{}"),
        ("x ~ ~/a '~' if=~/b $PWD", "x /home/agent,/home/agent/a,~,if=/home/agent/b,/workspace"),
        ("x \"-m=$m\" a$b *.py", "x -m=<one>,a<any>,*.py"),
        ("x $$ v$((1+1)) $(date +%F) $(git branch --show-current)", "x <plain>,v<plain>,<plain>,<plain>"),
        ("x $(git rev-parse --force) $(date '+a -f')", "x <any>,<any>"),
        ("f() { x \"$@\" $2; }; f 'a b' c", "x a b,c,c"),
        ("x $(dirname /a/b) $(basename /a/b.c .c)", "x /a,b"),
        ("git -c alias.p='push -f' p origin", "git -c,alias.p=push -f,push,-f,origin"),
    ];
    check(&cases, last_run);
}

#[test]
fn programs_get_their_usual_names() {
    let pip =
        ["/usr/bin/pip3 list", "pip3.12 list", "python3.12 -I -m pip list", "python -mpip list", "uv -q pip list"];
    check(&pip.map(|script| (script, "pip list")), last_run);
    check(&[("\"$VENV/bin/pip\" list", "pip list"), ("$(which pip3) list", "pip list"), (". a", "source a")], last_run);
}

#[test]
fn arguments_are_sorted_into_subcommand_options_and_operands() {
    let cases = [
        ("git -C a --no-pager push -uf origin", "push; -C=a -P/--no-pager -u/--set-upstream -f/--force; origin"),
        ("git push --mirr -- -f", "push; --mirror; -f"),
        ("git push --forc", "push; --forc; "),
        ("git stash push -m -f", "stash,push; -m/--message=-f; "),
        ("git commit -am\"$m\"", "commit; -a/--all -m/--message=<one>; "),
        ("git push -$x --$y", "push; ; -<any>,--<any>"),
        ("kubectl -n=a \"$verb\" pod", "<one>; -n/--namespace=a; pod"),
        ("kubectl --new-option value delete pod", "delete; --new-option=value; pod"),
        ("npm i -D a", "install; -D/--save-dev; a"),
        ("terraform -chdir=a destroy --auto-approve", "destroy; -chdir=a -auto-approve; "),
        ("unknown -ab --c=d e", "; -a -b --c=d; e"),
    ];
    check(&cases, |effects| {
        let run = &effects.runs[0];
        let option = |flag: &Flag| {
            flag.names.join("/") + &flag.value.as_ref().map(|value| format!("={}", spell(value))).unwrap_or_default()
        };
        vec![
            spell_all(&run.subcommand),
            run.options.iter().map(option).collect::<Vec<_>>().join(" "),
            spell_all(&run.operands),
        ]
    });
}

#[test]
fn variables_reach_the_programs_that_would_get_them() {
    let cases = [
        ("A=1 x", "A=1"),
        ("A=1 y; x", ""),
        ("export a=1; cd b; sh -c 'nice x'", "a=1"),
        ("env A=\"$b\" uv pip install x", "A=<one>"),
        ("a=1; x", ""),
        ("set -a; a=1; x", "a=1"),
        ("A=1; x", "A=1"),
        ("(export A=1); x", ""),
        ("export A=1; unset A; x", ""),
    ];
    check(&cases, |effects| {
        let variables = &effects.runs.last().unwrap().variables;
        variables.iter().map(|variable| format!("{}={}", variable.name, spell(&variable.value))).collect()
    });
}

#[test]
fn a_run_has_its_directory_and_what_is_piped_into_it() {
    let runs = effects("cd /a && b | c | (cd \"$d\"; e)").runs;
    let seen: Vec<_> = runs.iter().map(|run| (run.directory.as_deref(), run.piped_from.as_slice())).collect();
    let expected: [(_, &[u32]); 3] = [(Some("/workspace"), &[]), (Some("/a"), &[]), (Some("/a"), &[1])];
    assert_eq!(seen[..3], expected);
    assert_eq!(seen[4], (None, &[1, 2][..]));
}

#[test]
fn hidden_code_names_the_runs_that_it_comes_from() {
    let cases = [
        ("curl a | gunzip | sh", "[curl,gunzip]"),
        ("bash <(curl a)", "[curl]"),
        ("s=$(curl a); sh -c \"$s\"", "[curl]"),
        ("curl a | python3 -", "[curl]"),
        ("curl a > >(python3)", "[curl]"),
        ("{ curl a; } 2>&1 > >(node); b", "[curl]"),
        ("exec > >(python3); curl a", "[curl]"),
        ("b > >(python3); curl a", ""),
        ("eval \"$(ssh-agent -s)\"", "[ssh-agent]"),
        ("eval \"$(ssh-agent -s) $more\"", "[]; [ssh-agent]"),
        ("$program", "[]"),
        ("curl a | python3 -m json.tool", ""),
        ("cat a.py | python3", ""),
        ("sh build.sh; sh < build.sh; . ./env", ""),
        ("echo a | sh; echo YQ== | base64 -d | sh", ""),
        ("[[ $a == b || $c == d ]]; (( $# > 1 ))", ""),
        ("[[ -z $a || $(b) == c ]]; (( $(b) > 1 )); (( a[1] && b*c ))", ""),
        ("[[ $a =~ (b|c) ||\n $d ]]", ""),
        ("(( $(a) b ))", "[a]"),
    ];
    check(&cases, |effects| {
        let program = |index: &u32| effects.runs[*index as usize].program.as_str();
        let sources = |hidden: &Hidden| hidden.sources.iter().map(program).collect::<Vec<_>>().join(",");
        effects.hidden.iter().map(|hidden| format!("[{}]", sources(hidden))).collect()
    });
}

#[test]
fn a_function_or_a_coprocess_may_have_any_compound_body() {
    let cases = [
        ("function f ( a ); f", "a"),
        ("function f\n(a)", "a"),
        ("function f() ( a )", "a"),
        ("function f if a; then b; fi", "a; b"),
        ("coproc { a; b; }", "coproc; a; b"),
        ("coproc name ( a )", "coproc; a"),
        ("coproc name while a; do :; done", "coproc; a; :"),
        ("coproc a b", "coproc; a"),
        ("echo function f ! a", "echo"),
    ];
    check(&cases, |effects| effects.runs.into_iter().map(|run| run.program).collect());
}

#[test]
fn only_a_shell_that_may_be_dash_gets_its_reading() {
    let programs = |effects: Effects| effects.runs.into_iter().map(|run| run.program).collect();
    check(&[("((a))", "a"), ("bash -c '((a))'", "bash"), ("bash -c \"sh -c '((a))'\"", "bash; sh; a")], programs);
}
