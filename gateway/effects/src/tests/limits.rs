use super::*;
use crate::budget::MAX_DEPTH;

/// The rule that refuses `script`, on a thread with the stack that the runtime's threads have.
fn refusal(script: String) -> Option<String> {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let analysis = thread.spawn(move || of_script(&script, SITE).err().map(|error| error.denial().rule));
    analysis.unwrap().join().unwrap()
}

fn nest(open: &str, inside: &str, close: &str, levels: usize) -> String {
    [&open.repeat(levels), inside, &close.repeat(levels)].concat()
}

#[track_caller]
fn assert_limit(within: String, beyond: String, rule: &str) {
    assert_eq!(refusal(within), None);
    assert_eq!(refusal(beyond).as_deref(), Some(rule));
}

#[test]
fn length_is_limited() {
    assert_limit("a".repeat(MAX_COMMAND), "a".repeat(MAX_COMMAND + 1), "too-large");
}

#[test]
fn nesting_is_limited() {
    assert_limit(nest("env ", "a", "", MAX_DEPTH), nest("env ", "a", "", MAX_DEPTH + 1), "too-complex");
    assert_limit(nest("( ", "a", " )", 20), nest("( ", "a", " )", MAX_DEPTH + 1), "too-complex");
    assert_limit(nest("a $(", "a", ")", 20), nest("a $(", "a", ")", 30), "too-complex");
    assert_limit(nest("f() { ", "a", "; }", 20), nest("f() { ", "a", "; }", MAX_DEPTH + 1), "too-complex");
}

#[test]
fn a_long_chain_or_range_costs_little() {
    assert_eq!(refusal(nest("a && ", "a", "", 5000)), None);
    let files = effects("touch f{1..9000} d{1..99}/{1..99}; for i in {1..50000}; do : > g$i; done").files;
    let paths: Vec<_> = files.iter().map(spell_file).collect();
    assert_eq!(paths[..2], ["write glob ./f[0-9]*", "write glob ./d1/[0-9]*"]);
    assert_eq!(paths[100..], ["write glob ./g[0-9]*"]);
}

#[test]
fn a_quick_analysis_gives_up_by_work_and_not_by_length() {
    let is_quick = |script: &str| analyze_quickly(&Operation::script(script), SITE).is_some();
    assert!(is_quick(&format!("cat > a <<'E'\n{}E", "a line of text\n".repeat(300))));
    assert!(!is_quick("touch {a..z}{a..z}{a..z}"));
    assert!(!is_quick(&"a;".repeat(1000)));
    assert!(!is_quick(&"a".repeat(MAX_COMMAND)));
    assert!(matches!(analyze_quickly(&Operation::script("a; fi"), SITE), Some(Err(Error::Unparsable(_)))));
}

#[test]
fn a_recursion_that_can_end_is_followed() {
    let runs = effects("f() { $1; [ -d x ] || return; f b; }; f a").runs;
    assert!(["a", "b"].iter().all(|name| runs.iter().any(|run| run.program == *name)));
    assert!(!effects("v=a; f() { $v; v=${v}a; [ -d x ] && f; }; f").hidden.is_empty());
}

#[test]
fn output_may_be_skipped_after_a_loop_is_left() {
    let script = r#"for f in *; do [ -e "$f" ] || break; if [ -x "$f" ]; then echo "$f"; fi; done | sort"#;
    assert_eq!(effects(script).runs.last().unwrap().program, "sort");
}

#[test]
fn the_work_budget_is_shared() {
    assert_limit(format!("echo {}", "{a,b}".repeat(10)), format!("echo {}", "{a,b}".repeat(20)), "too-complex");
    assert_limit("eval 'echo {a..z}{a..z}{a..g}';".into(), "eval 'echo {a..z}{a..z}{a..g}';".repeat(9), "too-complex");
    assert_eq!(refusal("echo a > b\n".repeat(MAX_COMMAND / 11)), None);
}

#[test]
fn what_never_ends_is_refused() {
    let doubling: String = (0..40).map(|n| format!("f{n}() {{ f{0}; f{0}; }};", n + 1)).collect();
    let scripts = [
        "f() { g; }; g() { f; }; f",
        ":(){ :|:& };:",
        "x='eval $x'; eval $x",
        "git -c alias.a=a a",
        r#"export X='echo | xargs find -exec env sh -c "$X" \;'; sh -c "$X""#,
        &format!("{doubling} f0"),
        &format!("x=a;{}", "x=$x$x;".repeat(40)),
        &nest("for i in aa bb cc dd; do ", "x $i", "; done", 12),
    ];
    for script in scripts {
        assert_eq!(refusal(script.into()).as_deref(), Some("too-complex"), "{script}");
    }
}

#[test]
fn no_repetition_overflows_the_stack() {
    let pieces =
        ["(", "( ", "{ ", "{", "$(", "\"$(", "${a:-", "$((", "<(", "a=(", "[[ ( ", "! ", "time ", "time\n", "coproc\n"];
    let more = ["f()\n", "function f ", "if a; then ", "case a in a) ", "eval ", "a|", "<<E "];
    for piece in pieces.into_iter().chain(more) {
        let rule = refusal(piece.repeat(20_000 / piece.len()) + "{ a; }");
        assert!(matches!(rule.as_deref(), None | Some("too-complex" | "unparsable")), "{piece}");
    }
    let chain = nest("a && ", "a", "", 1000);
    let calls: String = (0..22).map(|n| format!("f{n}() {{ f{} > a; }};", n + 1)).collect();
    assert_eq!(refusal(format!("{calls} f22() {{ eval '{chain}'; }}; f0")), None);
}

#[test]
fn no_chain_of_values_overflows_the_stack() {
    for step in ["x=$(find $x);", "x=$(ls -d $x $x);", "x=<(echo $x);", "x=$(find <(echo $x));"] {
        assert!(matches!(refusal(step.repeat(MAX_COMMAND / step.len())).as_deref(), None | Some("too-complex")));
    }
    let deep = ["(", "f(", "lambda: ", "{", "[[", "x=open(x).read();", "x=[x];"].map(|piece| piece.repeat(7000));
    for code in deep {
        let script = nest("env ", &format!("python3 -c 'x=\"a\";{code}'"), "", MAX_DEPTH - 2);
        assert!(matches!(refusal(script).as_deref(), None | Some("too-complex")));
    }
}

#[test]
fn a_syntax_error_is_refused_with_its_place() {
    let message = |script| of_script(script, SITE).unwrap_err().to_string();
    assert!(message("a\necho é 'b").contains("is not closed, near line 2, column 8"));
    assert!(message("cat <<E\nb\nE\nif a; then b; done").contains("near line 4"));
    assert_eq!(refusal("sh -c 'a; fi'".into()).as_deref(), Some("unparsable"));
}

#[test]
fn random_text_never_panics() {
    let pieces: Vec<_> = concat!(
        "a é \u{FDD0} \0 0 - -- = / . * @ : # % ! ~ , .. \\ ' \" ` $ $( ${ $(( $[ $' ( ) )) { } [ ] [[ ]] < > << <<- & | ; ;; \n \t ",
        "E\n if then fi for in do done case esac f() eval sh -c cd set read printf echo find -exec xargs -I sed awk tar git python env"
    )
    .split(' ')
    .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        let mut piece = |_| [pieces[random.usize(..pieces.len())], if random.bool() { " " } else { "" }].concat();
        let script: String = (0..6).map(&mut piece).collect();
        assert!(of_script(&script, SITE) != Err(Error::Crashed), "{script:?}");
    }
}
