//! Builds a shell script from the fuzzer's bytes. Each byte chooses one production.
//!
//! In a production, `Ⓒ` is a command, `Ⓦ` a word, `Ⓠ` a command in single quotes, and `Ⓟ` inline code.

const MAX_DEPTH: usize = 6;

#[rustfmt::skip]
const SIMPLE_COMMANDS: &[&str] = &[
    "echo Ⓦ", "printf '%s\\n' Ⓦ Ⓦ", "[ -e Ⓦ ]", "break", "continue", "return", "exit", "f Ⓦ", "v=Ⓦ", "local v=Ⓦ",
    "export v=Ⓦ", "read -r v", "shift", "set -e", "set -- Ⓦ Ⓦ", "cd Ⓦ", "pushd Ⓦ", "mkdir Ⓦ", "cat Ⓦ", "tee Ⓦ", "ls Ⓦ",
    "cp Ⓦ Ⓦ", "ln -s Ⓦ Ⓦ", "rm -r Ⓦ", "sh Ⓦ", ". Ⓦ", "sh", "Ⓦ Ⓦ", "sort", "find Ⓦ -name Ⓦ", "xargs -I{} rm {}",
    "curl -o Ⓦ Ⓦ", "git push Ⓦ Ⓦ", "git branch", "patch -p1", "python3 Ⓦ", "python3 -c 'Ⓟ'", "node -e 'Ⓟ'",
    "ruby -e 'Ⓟ'", "perl -e 'Ⓟ'", "php -r 'Ⓟ'", "[[ Ⓦ == Ⓦ || Ⓦ ]]", "(( v += 1 ))",
];

#[rustfmt::skip]
const COMPOUND_COMMANDS: &[&str] = &[
    "Ⓒ; Ⓒ", "Ⓒ\nⒸ", "Ⓒ && Ⓒ", "Ⓒ || Ⓒ", "{ Ⓒ; } | { Ⓒ; }", "( Ⓒ )", "{ Ⓒ; } > Ⓦ", "{ Ⓒ; } >> Ⓦ 2>&1", "{ Ⓒ; } < Ⓦ",
    "if Ⓒ; then Ⓒ; fi", "if ! { Ⓒ; }; then Ⓒ; else Ⓒ; fi", "for v in Ⓦ Ⓦ; do Ⓒ; Ⓒ; done", "while Ⓒ; do Ⓒ; Ⓒ; done",
    "case Ⓦ in a) Ⓒ;; *) Ⓒ;; esac", "f() { Ⓒ; Ⓒ; }", "v=$( Ⓒ )", "eval Ⓠ", "bash -c Ⓠ Ⓦ Ⓦ", "trap Ⓠ EXIT",
    "alias f=Ⓠ", "echo Ⓠ > a; sh a", "ssh h Ⓠ", "docker run -v Ⓦ:/m i sh -c Ⓠ", "find . -exec sh -c Ⓠ \\;",
    "{ cat <<E\nⓌ\nE\n}",
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "a", "./a", "../é", "/", "*", "a/*.sh", "$v", "\"$v\"", "\"$@\"", "$1", "${v:-Ⓦ}", "${v%.*}", "~", "-f", "''",
    "/dev/stdin", "{a,b}", "{1..999}", "$CC", "$'\\u00e9'", "ⓌⓌ", "$( Ⓒ )", "\"$( Ⓒ )\"", "<( Ⓒ )", ">( Ⓒ )",
];

#[rustfmt::skip]
const INLINE_CODE: &[&str] = &[
    "\"a/é\"", "v", "$v", "f\"{v}/a\"", "`rm ${v}`", "\"#{v} $v %s\"", "Ⓟ; Ⓟ", "Ⓟ\nⓅ", "v = Ⓟ", "Ⓟ + Ⓟ", "Ⓟ / Ⓟ", "Ⓟ % Ⓟ",
    "[Ⓟ, Ⓟ]", "{Ⓟ: Ⓟ}", "(Ⓟ)[Ⓟ]", "open(Ⓟ, \"w\").write(Ⓟ)", "os.system(Ⓟ)", "subprocess.run(Ⓟ, input=Ⓟ)", "exec(Ⓟ)",
    "os.path.join(Ⓟ, Ⓟ)", "def f(v):\n Ⓟ\n return Ⓟ\n", "function f(v) { Ⓟ }", "f(Ⓟ)", "(Ⓟ).then(v => Ⓟ)", "fetch(Ⓟ)",
    "for v in Ⓟ: Ⓟ", "[Ⓟ for v in Ⓟ]", "os.walk(Ⓟ)", "(Ⓟ).format(Ⓟ)", "system Ⓟ", "(Ⓟ).split()",
];

pub fn script(choices: &[u8]) -> String {
    expand("Ⓒ", &mut choices.iter(), 0)
}

fn expand(production: &str, choices: &mut std::slice::Iter<u8>, depth: usize) -> String {
    let mut text = String::new();
    for symbol in production.chars() {
        if !matches!(symbol, 'Ⓒ' | 'Ⓠ' | 'Ⓦ' | 'Ⓟ') {
            text.push(symbol);
            continue;
        }
        // The first production of each list leads to the end, which is where the choices run out.
        let choice = if depth < MAX_DEPTH { choices.next().map_or(0, |byte| usize::from(*byte)) } else { 0 };
        let productions = match symbol {
            'Ⓦ' => WORDS,
            'Ⓟ' => INLINE_CODE,
            _ if choice < 128 => SIMPLE_COMMANDS,
            _ => COMPOUND_COMMANDS,
        };
        let inner = expand(productions[choice % productions.len()], choices, depth + 1);
        text += &if symbol == 'Ⓠ' { format!("'{}'", inner.replace('\'', r"'\''")) } else { inner };
    }
    text
}
