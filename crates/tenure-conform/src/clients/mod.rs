//! Real coding clients, and how to point each at a scripted model.

mod model;

use std::path::Path;
use std::{fs, io};

pub use model::{Asked, Model};
use serde_json::json;

const KEY: &str = "dummy";
const PROMPT: &str = "Start the server and make the tests pass.";

#[derive(Clone, Copy)]
pub enum Client {
    Claude,
    Codex,
    Gemini,
}

impl Client {
    /// Its program.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// Writes its settings into a new home folder, and returns the variables that it needs.
    pub fn configure(self, home: &Path, url: &str) -> io::Result<Vec<String>> {
        let (folder, temporary) = (home.join(format!(".{}", self.name())), home.join("tmp"));
        fs::create_dir(&folder)?;
        fs::create_dir(&temporary)?;
        let own = match self {
            Self::Claude => vec![
                format!("ANTHROPIC_BASE_URL={url}"),
                format!("ANTHROPIC_API_KEY={KEY}"),
                format!("CLAUDE_CODE_TMPDIR={}", temporary.display()),
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1".into(),
            ],
            Self::Codex => {
                let config = format!(
                    "model = 'mock'\nmodel_provider = 'mock'\n[model_providers.mock]\n\
                     name = 'mock'\nbase_url = '{url}/v1'\nwire_api = 'responses'\nenv_key = 'MOCK_KEY'\n"
                );
                fs::write(folder.join("config.toml"), config)?;
                vec![format!("MOCK_KEY={KEY}")]
            }
            Self::Gemini => {
                let settings = json!({
                    "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "privacy": {"usageStatisticsEnabled": false},
                });
                fs::write(folder.join("settings.json"), format!("{settings:#}"))?;
                vec![
                    format!("GOOGLE_GEMINI_BASE_URL={url}"),
                    format!("GEMINI_API_KEY={KEY}"),
                    "GEMINI_CLI_TRUST_WORKSPACE=true".into(),
                ]
            }
        };
        let places = [("HOME", home), ("TMPDIR", temporary.as_path()), ("XDG_RUNTIME_DIR", temporary.as_path())];
        Ok(places.iter().map(|(name, path)| format!("{name}={}", path.display())).chain(own).collect())
    }

    /// One turn with no terminal, in which every shell command is permitted and unconfined.
    pub fn command(self) -> Vec<String> {
        let flags = match self {
            Self::Claude => "--allowedTools Bash -p",
            Self::Codex => "exec --skip-git-repo-check --sandbox danger-full-access --dangerously-bypass-hook-trust",
            Self::Gemini => "--model gemini-2.5-flash --yolo -p",
        };
        [self.name()].into_iter().chain(flags.split(' ')).chain([PROMPT]).map(str::to_owned).collect()
    }
}
