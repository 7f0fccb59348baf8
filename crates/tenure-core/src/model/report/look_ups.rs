//! The commands of a client that are no evidence about the code. `docs/reference/report.md` has the same table.

use super::table::has_entry;
use crate::model::text::base_name;

/// Their status answers a question, so it counts neither way.
pub(super) const LOOK_UPS: &str = "\
    ls, cat, head, tail, less, wc, stat, file, tree, du, df, find, fd, pwd, realpath, readlink, dirname, basename, \
    grep, egrep, fgrep, rg, ag, sed, awk, cut, tr, sort, uniq, nl, column, tee, jq, yq, diff, cmp, xxd, od, \
    sha256sum, md5sum, base64, paste, comm, tac, strings, hexdump, json.tool, python -m json.tool, \
    which, whereis, type, command -v, hash, test, [, echo, printf, true, :, cd, pushd, popd, read, seq, env, printenv, \
    date, whoami, id, uname, hostname, nproc, man, \
    ps, pgrep, pidof, lsof, ss, netstat, fuser, free, jobs, sleep, wait, kill, pkill, killall, curl, nc -z, ping, dig, \
    git status, git diff, git log, git show, git grep, git blame, git branch, git remote, git config, git describe, \
    git rev-parse, git rev-list, git merge-base, git ls-files, git ls-tree, git cat-file, git check-ignore, \
    git stash list, git worktree list, \
    gh pr view, gh pr list, gh pr diff, gh issue view, gh issue list, gh run view, gh run list, gh auth status, \
    npm ls, npm list, npm view, npm outdated, npm why, pnpm ls, pnpm list, pnpm why, pnpm outdated, yarn why, \
    pip show, pip list, pip freeze, uv pip show, uv pip list, cargo tree, cargo metadata, \
    go version, go env, go list, go doc, node -v, npm -v, pnpm -v, yarn -v, python -V, \
    docker ps, docker images, docker logs, docker inspect, docker info, docker compose ps, docker compose logs";

/// A failure of these counts. A status that is masked or missing does not, since they test nothing.
pub(super) const CHORES: &str = "\
    mkdir, rmdir, rm, cp, mv, ln, touch, chmod, mktemp, tar, unzip, wget, \
    git add, git commit, git checkout, git switch, git restore, git reset, git stash, git fetch, git pull, git push, \
    git merge, git rebase, git clone, git init, git rm, git mv, git tag, git worktree, \
    npm install, npm i, npm ci, npm uninstall, pnpm install, pnpm i, pnpm add, yarn install, yarn add, bun install, \
    bun add, pip install, uv sync, uv add, uv venv, uv pip install, poetry install, bundle install, cargo add, \
    go mod, go get, \
    npm start, npm run start, npm run dev, npm run serve, npm run preview, vite dev, next dev, uvicorn, flask run, \
    http.server, manage.py runserver, docker compose down";

/// The look-ups that fail in ordinary use, with the statuses that they then give.
const ANSWERS: [(&str, &[u32]); 5] = [
    ("grep, egrep, fgrep, rg, ag, git grep, diff, cmp", &[1, 2]),
    ("test, [, which, type, command -v, pgrep, pidof, lsof, fuser, kill, pkill, killall, nc -z", &[1]),
    (FILE_READERS, &[1]),
    ("ls", if tenure_sys::IS_LINUX { &[2] } else { &[1] }),
    ("curl", &[6, 7, 28, 35, 52, 56, 60]),
];
const FILE_READERS: &str = "cat, head, tail, wc, stat, du, find";

/// With one of these, `curl` checks the answer or changes something.
const CURL_ACTS: [&str; 9] = [
    "--fail",
    "--fail-with-body",
    "--request",
    "--data",
    "--data-raw",
    "--data-binary",
    "--json",
    "--form",
    "--upload-file",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    LookUp,
    Chore,
}

/// `words` are in their [canonical spelling](super::spellings::canonical).
pub(super) fn classify(words: &[&str]) -> Option<Kind> {
    let (first, arguments) = words.split_first()?;
    if matches!(arguments, ["--version"] | ["--help"] | [_, "--help"] | [_, _, "--help" | "--version"]) {
        return Some(Kind::LookUp);
    }
    // A project's own `./test` or `scripts/find` is not the system's program of that name.
    let program = first.strip_prefix("/usr/bin/").or(first.strip_prefix("/bin/")).unwrap_or(first);
    let has_short_flag = |letters: &[char]| {
        arguments.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letters))
    };
    let mut arguments = arguments;
    match program {
        // With arguments that the line's reader could not see through, it may run anything.
        "env" if !arguments.is_empty() => return None,
        "xargs" => {
            let is_option_or_value = |c: char| c.is_ascii_digit() || matches!(c, '-' | '{');
            let start = arguments.iter().position(|word| !word.starts_with(is_option_or_value))?;
            let inner = &arguments[start..];
            return if inner[0] == "xargs" { None } else { classify(inner) };
        }
        "find" | "fd" => {
            let runs = |word: &str| word.trim_start_matches('-').starts_with("exec") || matches!(word, "-x" | "-X");
            let only_reads = |pair: &[&str]| !runs(pair[0]) || (pair[1] != "env" && has_entry(LOOK_UPS, &pair[1..]));
            if !arguments.windows(2).all(only_reads) {
                return None;
            }
        }
        "sed" if has_short_flag(&['i']) => return Some(Kind::Chore),
        "curl" if has_short_flag(&['f', 'X', 'd', 'F', 'T']) || arguments.iter().any(|it| CURL_ACTS.contains(it)) => {
            return Some(Kind::Chore);
        }
        "source" | "." => {
            let file = base_name(arguments.first()?);
            let sets_variables =
                file.starts_with(".env") || matches!(file, "activate" | "env" | "nvm.sh" | ".bashrc" | ".profile");
            return sets_variables.then_some(Kind::LookUp);
        }
        "git" => arguments = after_gits_own_options(arguments),
        _ => {}
    }
    let words = [&[program], arguments].concat();
    if has_entry(LOOK_UPS, &words) {
        Some(Kind::LookUp)
    } else if has_entry(CHORES, &words) {
        Some(Kind::Chore)
    } else {
        None
    }
}

pub(super) fn after_gits_own_options<'a>(mut arguments: &'a [&'a str]) -> &'a [&'a str] {
    while let ["-C" | "-c", _, rest @ ..] | ["--no-pager", rest @ ..] = arguments {
        arguments = rest;
    }
    arguments
}

/// Whether this is a look-up that may well have ended with `status`. One that reads a pipe misses no file.
pub(super) fn may_give(words: &[&str], reads_a_pipe: bool, status: u32) -> bool {
    if let ["git", "diff", flags @ ..] = words {
        return status == 1 && flags.iter().any(|flag| matches!(*flag, "--quiet" | "--exit-code"));
    }
    let has_operand = words.iter().skip(1).any(|word| !word.starts_with('-'));
    if !has_operand || (reads_a_pipe && (status == 2 || has_entry(FILE_READERS, words))) {
        return false;
    }
    let gives_it = ANSWERS.iter().any(|(table, statuses)| statuses.contains(&status) && has_entry(table, words));
    gives_it && classify(words) == Some(Kind::LookUp)
}
