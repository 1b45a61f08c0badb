//! What the calls in inline code do with their strings, by the names that scripting languages give them.

use super::tokens::Token::{self, Mark, Name};

/// What a string is used for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// Content, a message or a pattern.
    Data,
    /// Perhaps a path: read, and written if anything in the code writes.
    Open,
    Read,
    Write,
    DeleteTree,
    Script,
    /// Code for the same interpreter.
    Code,
}

/// A call whose closing parenthesis has not come yet.
pub struct Call<'a> {
    pub owner: &'a str,
    pub name: &'a str,
    /// The index of its opening parenthesis among the tokens.
    pub opened: usize,
    pub argument: usize,
}

impl<'a> Call<'a> {
    /// The call whose name is the last of `before`.
    pub fn after(before: &[Token<'a>]) -> Self {
        let (owner, name) = match before {
            [.., Name(owner), Mark(b'.'), Name(name)] => (*owner, *name),
            [.., Mark(b'.'), Name(name)] => (".", *name),
            [.., Name(name)] => ("", *name),
            _ => ("", ""),
        };
        Self { owner, name, opened: before.len(), argument: 0 }
    }

    fn is_of_files(&self) -> bool {
        matches!(self.owner, "os" | "shutil" | "fs" | "promises" | "File" | "FileUtils" | "IO" | "Dir" | "Deno" | "Bun")
    }

    pub fn decodes_base64(&self) -> bool {
        matches!(
            self.name,
            "b64decode" | "standard_b64decode" | "atob" | "decode64" | "decode_base64" | "base64_decode"
        ) || (self.owner, self.name) == ("Buffer", "from")
    }

    /// It hands on the path that it is given.
    pub fn is_transparent(&self) -> bool {
        self.decodes_base64()
            || matches!(self.name, "Path" | "str" | "set" | "expanduser" | "abspath" | "realpath" | "resolve")
    }

    pub fn walks(&self) -> bool {
        matches!(self.name, "walk" | "glob" | "iglob" | "rglob")
    }

    pub fn opens(&self) -> bool {
        matches!(self.name, "open" | "fopen" | "openSync" | "sysopen")
    }

    pub fn reads(&self) -> bool {
        self.opens() || self.name.starts_with("read")
    }

    pub fn starts_programs(&self, is_python: bool) -> bool {
        match self.name {
            "system" | "popen" | "Popen" | "check_call" | "check_output" | "getoutput" | "getstatusoutput" => true,
            "execSync" | "execFile" | "execFileSync" | "spawn" | "spawnSync" | "shell_exec" | "passthru" => true,
            "run" | "call" => matches!(self.owner, "subprocess" | "sp"),
            "exec" => !is_python && matches!(self.owner, "" | "." | "cp" | "child_process"),
            _ => self.repeats_program(),
        }
    }

    /// It takes a program, and then arguments that start with the program's name.
    pub fn repeats_program(&self) -> bool {
        matches!(
            self.name,
            "execl" | "execlp" | "execv" | "execve" | "execvp" | "execvpe" | "posix_spawn" | "posix_spawnp"
        )
    }

    pub fn downloads(&self) -> bool {
        matches!((self.owner, self.name), (_, "urlopen") | ("", "fetch") | ("requests" | "httpx" | "HTTP", "get"))
    }

    fn copies(&self) -> bool {
        matches!(self.name, "copyfile" | "copy2" | "copytree" | "copyFile" | "copyFileSync" | "cpSync")
            || matches!(self.name, "copy" | "cp" | "cp_r") && self.is_of_files()
    }

    fn deletes_trees(&self) -> bool {
        matches!(self.name, "rmtree" | "rmSync" | "rm_rf" | "rm_r" | "remove_tree")
    }

    /// Whether it changes the file that it is given, or that it is called on.
    pub fn writes(&self) -> bool {
        match self.name {
            "write_text" | "write_bytes" | "touch" | "mkdir" | "makedirs" | "mkdir_p" | "unlink" | "rmdir"
            | "removedirs" => true,
            "chmod" | "chown" | "truncate" | "utime" | "symlink" | "symlink_to" | "hardlink_to" | "rename"
            | "renames" => true,
            "writeFile" | "writeFileSync" | "appendFile" | "appendFileSync" | "createWriteStream" | "writeTextFile" => {
                true
            }
            "unlinkSync" | "mkdirSync" | "rmdirSync" | "renameSync" | "chmodSync" | "truncateSync" | "symlinkSync" => {
                true
            }
            "to_csv" | "to_json" | "to_parquet" | "to_pickle" | "savefig" | "save" | "savetxt" | "extractall" => true,
            "urlretrieve" | "unpack_archive" | "file_put_contents" | "set_key" | "O_WRONLY" | "O_RDWR" => true,
            "write" | "replace" | "delete" | "link" | "rm" | "mv" | "rm_f" => self.is_of_files(),
            "remove" | "move" => self.is_of_files() || self.owner.is_empty(),
            _ => self.copies() || self.deletes_trees(),
        }
    }

    /// Whether an `open` has a mode that writes, or one that is not known. `tokens` are all of the code's.
    pub fn opens_to_write(&self, tokens: &[Token]) -> bool {
        // No real call has its mode further on, and the search must stay short.
        const LONGEST: usize = 64;
        let arguments = tokens.get(self.opened..).unwrap_or_default();
        let (mut depth, mut argument) = (0, 0);
        for (at, token) in arguments.iter().enumerate().take(LONGEST) {
            match token {
                Mark(b'(' | b'[') => depth += 1,
                Mark(b')' | b']') if depth > 1 => depth -= 1,
                Mark(b')' | b';') => break,
                Mark(b',') if depth <= 1 => argument += 1,
                Token::String(mode) if depth <= 1 => {
                    let letters = mode.split([':', '|']).next().unwrap_or_default();
                    let is_mode = (argument > 0 || !self.owner.is_empty())
                        && letters.bytes().all(|letter| b"rwaxbt+".contains(&letter));
                    if mode.starts_with(['>', '+']) || is_mode && letters.contains(['w', 'a', 'x', '+']) {
                        return true;
                    }
                }
                Name(_)
                    if depth == 1
                        && argument == 1
                        && matches!(arguments[at - 1..], [Mark(b','), _, Mark(b',' | b')'), ..]) =>
                {
                    return true;
                }
                _ => {}
            }
        }
        false
    }

    /// What it does with a string that is its current argument.
    pub fn use_of_string(&self, tokens: &[Token], is_python: bool) -> Use {
        match self.name {
            "write_text" | "write_bytes" => Use::Data,
            "exec" | "eval" if !self.starts_programs(is_python) => Use::Code,
            _ if self.starts_programs(is_python) => {
                if self.argument == 0 {
                    Use::Script
                } else {
                    Use::Data
                }
            }
            _ if self.opens() => {
                if self.opens_to_write(tokens) {
                    Use::Write
                } else {
                    Use::Read
                }
            }
            _ if self.deletes_trees() => Use::DeleteTree,
            _ if self.copies() && self.argument == 0 => Use::Read,
            name if name.starts_with("write") || name.starts_with("append") || name == "file_put_contents" => {
                if self.writes() && self.argument == 0 { Use::Write } else { Use::Data }
            }
            _ if self.writes() => Use::Write,
            "print" | "printf" | "puts" | "log" | "error" | "warn" | "info" | "exit" | "replace" | "sub" | "search"
            | "match" => Use::Data,
            "compile" | "findall" | "startswith" | "endswith" | "split" | "strip" | "count" | "get" | "decode"
            | "encode" => Use::Data,
            "listdir" | "scandir" | "exists" | "existsSync" | "isfile" | "isdir" | "stat" | "getsize" | "require"
            | "load_dotenv" => Use::Read,
            _ if self.reads() || self.walks() => Use::Read,
            _ => Use::Open,
        }
    }
}
