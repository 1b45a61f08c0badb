use super::*;

fn touched(effects: Effects) -> Vec<String> {
    effects.files.iter().filter(|file| file.access != Access::Name).map(spell_file).collect()
}

#[test]
fn paths_follow_the_working_directory() {
    let cases = [
        ("cd a && : > ../b; : > /dev/null 2>&1", "write ./b"),
        ("(cd a); cd b | :; : > c", "write ./c"),
        ("cd a; cd -; pushd b; popd; : > c", "write ./c"),
        ("[ -d a ] && cd a; : > c", "write ./a/c; write ./c"),
        ("mkdir a && cd a; : > c", "write ./a; write ./a/c; write /…/c"),
        ("cd a || exit; : > c", "write ./a/c"),
        ("cd a || : > c", "write ./c"),
        ("if ! cd a; then exit; fi; : > c", "write ./a/c"),
        ("cd \"$a\" && : > c", "write /…/c"),
        ("cd; git -C a rm b", "delete /home/agent/a/b"),
    ];
    check(&cases, touched);
}

#[test]
fn a_cd_may_fail_unless_the_command_sees_to_it() {
    let unchecked = [
        "cd /a; : > c",
        "cd /a\n: > c",
        "cd /a && b; : > c",
        "cd /a || echo no; : > c",
        "{ cd /a; b; } && : > c",
        "f() { cd /a; }; f; : > c",
        "pushd /a; : > c",
        "set -e; set +e; cd /a; : > c",
        "set -e; cd /a && b; : > c",
        "set -e; { cd /a; : > c; } || exit",
        "set -e; sh -c 'cd /a; : > c'",
        "set -e; b=$(cd /a; : > c)",
        "cd /a; cd /a; : > c",
    ];
    check(&unchecked.map(|script| (script, "write /a/c; write ./c")), touched);
    let checked = [
        "cd /a && b && : > c",
        "cd /a || { echo no; exit 1; }; : > c",
        "die() { echo no; exit 1; }; cd /a || die; : > c",
        "f() { cd /a; }; f && : > c",
        "if cd /a && b; then : > c; fi",
        "if cd /a; then b; else exit; fi; : > c",
        "set -euo pipefail; cd /a; : > c",
        "sh -ec 'cd /a; : > c'",
        "cd /; cd a && : > /a/c",
    ];
    check(&checked.map(|script| (script, "write /a/c")), touched);
}

#[test]
fn a_cd_to_a_folder_that_is_there_succeeds() {
    let cases = [
        ("cd /tmp; : > c", "write /tmp/c"),
        ("cd ~; : > c", "write /home/agent/c"),
        ("cd /a/b && { cd ..; : > c; }", "write /a/c"),
        ("mkdir a; cd a; : > c", "write ./a; write ./a/c"),
        ("cd \"$(mktemp -d)\"; : > c", "write /tmp/…; write /tmp/…/c"),
        ("cd /a/../tmp; : > c", "write /tmp/c; write ./c"),
    ];
    check(&cases, touched);
}

#[test]
fn after_a_failed_cd_a_change_counts_for_the_names_that_it_spells() {
    let cases = [
        ("cd /a; rm -r b", "delete -r /a/b; delete -r ./b"),
        ("cd /a; rm -r ./*", "delete -r glob /a/*; delete ./…"),
        ("cd /a; find . -delete", "delete -r /a; delete ./…"),
        ("cd /a; find . -name b -exec rm {} +", "delete -r /a +b; delete -r . +b"),
        ("cd a; cd ..; rm -r app", "delete -r ./app; delete /app/…"),
        ("cd /a; rm \"$PWD/b\"", "delete /a/b; delete /…/b"),
        ("cd /a; grep -r b", "read -r /a; read -r ."),
    ];
    check(&cases, touched);
}

#[test]
fn a_listing_names_what_it_would_show() {
    let cases = [
        ("ls a; du -s b; find c -maxdepth 1; find d -exec true \\;", "name ./a; name ./b; name ./c; name ./d"),
        ("ls -R; tree a -I b", "name -r .; name -r ./a -b -b/"),
        ("find a -name b -size +1", "name -r ./a +b"),
        ("ls *", "name glob ./*; name glob ./*/*"),
        ("echo a/*; for f in b/*; do :; done", "name glob ./a/*; name glob ./b/*"),
    ];
    check(&cases, |effects| effects.files.iter().map(spell_file).collect());
}

#[test]
fn an_unknown_part_of_a_path_is_marked() {
    let cases = [
        ("rm a/$b \"$c\"/d e/$f/../g", "delete ./a/…; delete /…/d; delete ./e/…/g"),
        ("rm …/../a \u{FDD0}/../b $'\\uFDD2'/../c", "delete ./a; delete ./b; delete ./c"),
        ("rm a/*.o 'b*'", "delete glob ./a/*.o; delete ./b*"),
        ("shopt -s dotglob; rm *", "delete glob ./.*; delete glob ./*"),
        ("rm ${a:-b}/c", "delete ./b/c"),
        ("rm -r \"$a\"/*", "delete -r glob /…/*; delete -r glob /*"),
        ("rm -r \"${a:?}\"/*", "delete -r glob /…/*"),
        (". ./env; rm -r \"$a\"/", "read ./env; delete -r /…"),
    ];
    check(&cases, touched);
}

#[test]
fn each_operand_has_its_role() {
    let cases = [
        ("cp a/b c", "read ./a/b; write ./c; write ./c/b"),
        ("cp -rt c a", "write ./c; write ./c/a; read -r ./a"),
        ("mv a c", "read -r ./a; delete -r ./a; write ./c; write ./c/a"),
        ("rsync -a --delete host:a/ c", "write ./c; delete -r ./c"),
        ("chmod -R -w a", "write -r ./a"),
        ("sed -i -e s/a/b/ c", "read ./c; write ./c"),
        ("sed -n '/w x/w a' c", "read ./c; write ./a"),
        ("awk '$1 > \"a\" { print > \"b\" }' c", "read ./c; write ./b"),
        ("tar czf a -C b c --exclude=d", "write ./a; read -r ./b/c -d -d/"),
        ("tar -xf a -C b", "read ./a; write ./b/…"),
        ("dd if=a of=b", "read ./a; write ./b"),
        ("curl -d @a -O https://example.com/b?c", "read ./a; write ./b"),
        ("git show HEAD:a", "read ./a"),
        ("sqlite3 a 'select 1'; sqlite3 b 'select 1; drop table c'", "read ./a; read ./b; write ./b"),
        ("unknown -x a", "read ./a"),
        ("echo a; ls b; test -f c", ""),
    ];
    check(&cases, touched);
}

#[test]
fn searches_say_what_they_leave_out() {
    let cases = [
        ("grep -r a --include=*.py --exclude=.env --exclude-dir=b", "read -r . +*.py -.env -b/"),
        ("rg a", "read -r . -.* -.*/"),
        ("rg --hidden -g '!.env' a", "read -r . -.env -.env/"),
        (": | rg a", ""),
        ("find . -name '*.o' -delete", "delete -r . +*.o"),
        ("find a -mtime +1 -delete", "delete ./a/…"),
        ("find . -path ./a -prune -o -type f -exec cat {} +", "read -r . -a -a/"),
        ("find a -name b | xargs rm", "delete -r ./a +b"),
        ("find a | grep b | while read f; do rm \"$f\"; done", "delete ./a/…"),
    ];
    check(&cases, touched);
}

#[test]
fn inline_code_touches_the_paths_that_reach_its_file_calls() {
    let cases = [
        ("python3 -c \"p = 'a/b'; print(open(p).read())\"", "read ./a/b"),
        ("python3 -c \"p = 'a/b'; open(p, 'w')\"", "write ./a/b"),
        ("python3 -c \"open('a', 'w').write(open('b').read() + 'c/d')\"", "write ./a; read ./b"),
        ("python3 -c \"p = b64decode('L2EgYg==').decode(); os.makedirs(p)\"", "write /a b"),
        ("python3 -c \"shutil.rmtree('a')  # open('b', 'w')\"", "delete -r ./a"),
        ("python3 -c \"p = 'a/'; ready = [open(f) for f in os.walk(p) if f.lstrip('/')]\"", "read -r ./a"),
        ("python3 -c \"p = 'a/'; ready = os.walk(p)\"", ""),
        ("node -e \"fs.writeFileSync('a', 'b/c')\"", "write ./a"),
        ("python3 -c \"os.system('rm a')\"", "delete ./a"),
        // {"path": "/a", "old": "/b", "new": "/c"}
        (
            "python3 -c \"open(json.loads(b64decode(input()))['path'], 'wb')\" <<E\n\
             eyJwYXRoIjogIi9hIiwgIm9sZCI6ICIvYiIsICJuZXciOiAiL2MifQ==\nE",
            "write /a",
        ),
    ];
    check(&cases, touched);
}
