//! How the servers of well-known frameworks take a port, whether they reload, and at which host they work.

use crate::model::shell::UNKNOWN;

pub(super) const LOCALHOST_URL: &str = "http://localhost:{port}";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Framework {
    Vite,
    Next,
    Astro,
    Django,
    Uvicorn,
    Rails,
    Redis,
    Postgres,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Server {
    pub framework: Framework,
    pub reloads: bool,
    /// The port, if the command gives it as a number.
    pub fixed_port: Option<u16>,
    /// What to add to the line so that it takes the offered port. `None` if it has a variable for that, or if nothing
    /// that is added would work.
    pub port_arguments: Option<String>,
    pub uses_tls: bool,
}

impl Framework {
    pub fn title(self) -> &'static str {
        match self {
            Self::Vite => "Vite",
            Self::Next => "Next.js",
            Self::Astro => "Astro",
            Self::Django => "Django",
            Self::Uvicorn => "uvicorn",
            Self::Rails => "Rails",
            Self::Redis => "Redis or Valkey",
            Self::Postgres => "PostgreSQL",
        }
    }

    pub fn is_database(self) -> bool {
        matches!(self, Self::Redis | Self::Postgres)
    }
}

impl Server {
    pub fn recognise(program: &str, arguments: &[&str]) -> Option<Self> {
        let has = |flag: &str| arguments.iter().any(|word| word.split('=').next() == Some(flag));
        let verb = arguments.first().copied().filter(|word| !word.starts_with('-'));
        // A program may be named with its version, as in `npx vite@latest`.
        let (framework, reloads) = match (program.split('@').next()?, verb) {
            ("vite", _) if has("build") || has("optimize") => return None,
            ("vite", _) => (Framework::Vite, !has("preview")),
            ("next", None | Some("dev")) => (Framework::Next, true),
            ("next", Some("start")) => (Framework::Next, false),
            ("astro", Some("dev")) => (Framework::Astro, true),
            ("astro", Some("preview")) => (Framework::Astro, false),
            ("manage.py" | "django-admin" | "django", Some("runserver" | "runserver_plus")) => {
                (Framework::Django, !has("--noreload"))
            }
            ("uvicorn", _) if has("--uds") || has("--fd") => return None,
            ("uvicorn", _) | ("fastapi", Some("run")) => (Framework::Uvicorn, has("--reload")),
            ("fastapi", Some("dev")) => (Framework::Uvicorn, !has("--no-reload")),
            ("rails", Some("server" | "s")) => {
                let environment = value_of(arguments, &["-e", "--environment"]);
                (Framework::Rails, environment.is_none_or(|name| name == "development"))
            }
            // These two may be told to listen on no port, or to speak TLS there.
            ("redis-server" | "valkey-server", _) => match value_of(arguments, &["--port"]) {
                Some("0") => return None,
                _ => (Framework::Redis, false),
            },
            ("postgres", _) if arguments.iter().any(|word| word.is_empty() || word.ends_with("listen_addresses=")) => {
                return None;
            }
            ("postgres", _) => (Framework::Postgres, false),
            _ => return None,
        };
        let given = match framework {
            Framework::Django => django_port(&arguments[1..]),
            Framework::Next | Framework::Rails | Framework::Postgres => value_of(arguments, &["-p", "--port"]),
            Framework::Vite | Framework::Astro | Framework::Uvicorn | Framework::Redis => {
                value_of(arguments, &["--port"])
            }
        };
        let fixed_port = given.and_then(|text| text.parse().ok()).filter(|port| *port != 0);
        let port_arguments = match (framework, given) {
            (Framework::Django, None) => Some("{port}"),
            // Django refuses a second address, and Astro ignores a flag that is given twice. For the others the last
            // one counts.
            (Framework::Django | Framework::Astro, Some(_)) => None,
            (_, Some(_)) if fixed_port.is_none() => None,
            (Framework::Postgres, _) => Some("-p {port}"),
            _ => Some("--port {port}"),
        };
        let uses_tls = has("--experimental-https") || has("--ssl-certfile");
        Some(Self { framework, reloads, fixed_port, port_arguments: port_arguments.map(Into::into), uses_tls })
    }

    /// `None` where the address that it is seen to listen on will do.
    pub fn url(&self) -> Option<&'static str> {
        match self.framework {
            _ if self.uses_tls => Some("https://localhost:{port}"),
            // Next.js refuses its own scripts to a page at 127.0.0.1. The others listen on `localhost`, which may be
            // ::1 alone.
            Framework::Next | Framework::Vite | Framework::Astro | Framework::Rails => Some(LOCALHOST_URL),
            Framework::Redis => Some("redis://127.0.0.1:{port}"),
            Framework::Postgres => Some("postgres://127.0.0.1:{port}"),
            Framework::Django | Framework::Uvicorn => None,
        }
    }
}

/// The value of the last of these flags, in any of the forms `--port 1`, `--port=1` and `-p1`.
pub(super) fn value_of<'a>(arguments: &[&'a str], flags: &[&str]) -> Option<&'a str> {
    let mut value = None;
    for (index, word) in arguments.iter().enumerate() {
        for flag in flags {
            match word.strip_prefix(flag) {
                Some("") => value = arguments.get(index + 1).copied(),
                Some(rest) if rest.starts_with('=') => value = Some(&rest[1..]),
                Some(rest) if !flag.starts_with("--") => value = Some(rest),
                _ => {}
            }
        }
    }
    value
}

/// `runserver` takes `PORT` or `HOST:PORT`, with no flag.
fn django_port<'a>(mut arguments: &[&'a str]) -> Option<&'a str> {
    while let Some(word) = arguments.split_off_first() {
        if ["-v", "--verbosity", "--settings", "--pythonpath"].contains(word) {
            arguments.split_off_first();
        } else if !word.starts_with('-') && word.ends_with(|c: char| c.is_ascii_digit() || c == UNKNOWN) {
            return word.rsplit(':').next();
        }
    }
    None
}
