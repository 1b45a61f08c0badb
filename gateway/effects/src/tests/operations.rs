use sandgate_model::{ArchiveMember, Command, Stdin, Transfer};

use super::*;

fn of_command(script: &str, command: Command) -> Effects {
    let operation = Operation::Execute(Command { script: script.into(), ..command });
    analyze(&operation, SITE, &StoredFiles::new()).unwrap().effects
}

fn spelled(operation: Operation) -> String {
    files_of(operation).iter().map(spell_file).collect::<Vec<_>>().join("; ")
}

#[test]
fn the_directory_and_the_environment_count_as_in_the_script() {
    let env = [("GIT_PAGER", "x"), ("k", "y z"), ("HOME", "/h")].map(|(name, value)| (name.into(), value.into()));
    let script = "git log; $k ~/a b";
    let given = of_command(script, Command { cwd: Some("/tmp".into()), env: env.into(), ..Command::default() });
    let typed = effects(&format!("cd /tmp; export GIT_PAGER=x k='y z' HOME=/h; {script}"));
    assert_eq!(given.runs, typed.runs[2..]);
    assert_eq!(given.files, typed.files[1..]);
    let function = [("BASH_FUNC_ls%%".into(), "() { x; }".into())];
    assert_eq!(of_command("ls", Command { env: function.into(), ..Command::default() }).hidden.len(), 1);
}

#[test]
fn credentials_are_found_in_the_environment_and_the_input() {
    let env = [("AWS_SECRET_ACCESS_KEY".into(), "a1B2c3D4e5".repeat(4))];
    let stdin = Stdin::Text(concat!("AKIA", "Q7R2M4X9T1B6K3ZP").into());
    let effects = of_command("cat", Command { env: env.into(), stdin, ..Command::default() });
    assert_eq!(effects.secrets, ["aws-access-key", "aws-secret-key"]);
}

#[test]
fn input_is_followed_if_it_is_text_and_hidden_if_it_is_open() {
    let with = |script, stdin| of_command(script, Command { stdin, ..Command::default() });
    assert_eq!(with("cd /tmp && bash", Stdin::Text("x".into())).runs[2].program, "x");
    assert_eq!(with("psql", Stdin::Text("select 1".into())).runs[0].input.as_deref(), Some("select 1"));
    for script in ["sh", "bash -s a", "ls; python3", "cat | node", "python3 -i a.py", "script /dev/null", "read a; $a"]
    {
        assert!(
            !with(script, Stdin::Open).hidden.is_empty() && !with(script, Stdin::Terminal).hidden.is_empty(),
            "{script}"
        );
    }
    for script in ["cat", "sh a.sh", "python3 a.py", "sh -c ls", "sh < /dev/null", "python3 -c 'print(input())'"] {
        assert!(with(script, Stdin::Open).hidden.is_empty(), "{script}");
    }
}

#[test]
fn a_transfer_touches_what_the_shell_command_would() {
    let transfer = Transfer { source: "a/b".into(), destination: ".".into() };
    assert_eq!(spelled(Operation::Copy(transfer.clone())), "read -r ./a/b; write .; write ./b");
    assert_eq!(spelled(Operation::Move(transfer)), "read -r ./a/b; write .; write ./b; delete -r ./a/b");
    assert_eq!(spelled(Operation::Delete { path: "/../a".into(), recursive: true }), "delete -r /a; delete -r ./a");
}

#[test]
fn each_member_of_an_archive_is_written_through_the_links_before_it() {
    let member = |name: &str, link: Option<&str>| ArchiveMember { name: name.into(), link: link.map(Into::into) };
    let members = vec![member("a", None), member("d/l", Some("../p")), member("d/l/b", None)];
    let expected = "write .; write ./a; read ./p; write ./d/l; write ./d/l/b; write ./p/b";
    assert_eq!(spelled(Operation::Extract { path: String::new(), members }), expected);
}

#[test]
fn a_run_has_its_known_input() {
    let cases = [
        ("psql <<E\ndrop $t\nE", "drop …\n"),
        ("echo a | docker exec -i c psql", "a\n"),
        ("echo a > f; psql -f f", "a\n"),
        ("echo a > f; psql < f", "a\n"),
        ("psql < f", ""),
    ];
    check(&cases, |effects| effects.runs.last().unwrap().input.clone().into_iter().collect());
}

#[test]
fn a_remote_command_runs_elsewhere_and_touches_only_what_is_mounted() {
    let cases = [
        ("ssh -p 2 h -t 'cd a && rm b; $c'", "ssh: cd; ssh: rm"),
        ("ssh h <<E\nx\nE", "ssh: x"),
        ("kubectl -n a exec -it p -c b -- sh -c 'x > y'", "kubectl exec: sh; kubectl exec: x"),
        ("docker compose -f /dev/null exec -T db x -v", "docker compose exec: x"),
        ("docker run -v /a:/m -w /m i rm b /c", "docker run: rm; read /a; delete /a/b"),
    ];
    check(&cases, |effects| {
        assert!(effects.hidden.is_empty());
        let runs = effects.runs.iter().filter_map(|run| Some(format!("{}: {}", run.elsewhere.as_ref()?, run.program)));
        runs.chain(effects.files.iter().map(spell_file)).collect()
    });
}
