//! Choosing trials from the catalogue, by the options of `run`.

use serde::{Deserialize, Serialize};

use super::{BrowserNeed, Supervisor, Trial, catalogue};
use crate::stage::Engine;

/// Which trials a run plays.
#[derive(Clone, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// One scenario (HB-05), the trial of one row (HB-05.control), WT for the worktree rows, or PP for private ports
    #[arg(long, value_name = "ID|all", default_value = "all")]
    pub scenario: String,
    /// Add the further rows, each of which has an arm
    #[arg(long)]
    pub further: bool,
    /// Run only the rows of this arm
    #[arg(long, value_name = "NAME", conflicts_with = "further")]
    pub arm: Option<String>,
    /// Add the rows that play HB-07 in this browser
    #[arg(long, value_name = "NAME")]
    pub browser: Option<Engine>,
}

impl Selection {
    pub fn trials(&self) -> Result<Vec<Trial>, String> {
        let scenario = &self.scenario;
        let mut trials = catalogue();
        trials.retain(|trial| self.is_in_scenario(trial));
        if trials.is_empty() {
            let hint = "give HB-05, HB-06, HB-07, HB-08, WT, PP, a row's id, or all";
            return Err(format!("there is no scenario {scenario}; {hint}"));
        }
        if self.browser.is_none() {
            let needs_browser = |trial: &Trial| trial.browser != BrowserNeed::No;
            let has_browser_arm = trials.iter().any(|trial| needs_browser(trial) && trial.arm == self.arm.as_deref());
            trials.retain(|trial| !needs_browser(trial));
            if has_browser_arm || trials.is_empty() {
                return Err("these rows need a browser; give --browser chromium, firefox or webkit".into());
            }
        }
        let mut arms: Vec<_> = trials.iter().filter_map(|trial| trial.arm).collect();
        arms.sort_unstable();
        arms.dedup();
        trials.retain(|trial| self.takes_arm_of(trial));
        if !trials.is_empty() {
            Ok(trials)
        } else if arms.is_empty() {
            Err(format!("{scenario} has no arms; leave out --arm"))
        } else {
            Err(format!("give --arm one of {}", arms.join(", ")))
        }
    }

    fn is_in_scenario(&self, trial: &Trial) -> bool {
        let wanted = self.scenario.as_str();
        if wanted == "all" {
            return !trial.opt_in;
        }
        trial.rows.iter().any(|row| {
            let scenario = row.id.split('.').next().unwrap_or_default();
            let in_group = matches!(wanted, "WT" | "PP") && scenario.starts_with(wanted);
            wanted == row.id || wanted == scenario || in_group
        })
    }

    fn takes_arm_of(&self, trial: &Trial) -> bool {
        let runs_only_by_name =
            trial.disruptive || trial.isolated || matches!(trial.supervisor, Supervisor::Systemd(_));
        trial.arm == self.arm.as_deref()
            || (self.further && !runs_only_by_name)
            || (self.arm.is_none() && trial.browser == BrowserNeed::Yes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_browser_adds_the_14_rows_and_the_pinned_ones() {
        let arms = |browser, further| {
            let trials = Selection { scenario: "all".into(), further, arm: None, browser }.trials().unwrap();
            let in_browser = trials.iter().filter(|trial| trial.browser != BrowserNeed::No);
            Vec::from_iter(in_browser.flat_map(|trial| trial.rows.iter().filter_map(|_| trial.arm)))
        };
        assert!(arms(None, true).is_empty());
        let arms = arms(Some(Engine::Firefox), false);
        let pinned = arms.iter().filter(|arm| arm.ends_with("-pinned")).count();
        assert_eq!((arms.len() - pinned, pinned), (14, 6));
    }

    #[test]
    fn the_worktree_and_private_port_rows_run_only_when_named() {
        let rows = |scenario: &str, further| {
            let trials = Selection { scenario: scenario.into(), further, arm: None, browser: None }.trials().unwrap();
            Vec::from_iter(trials.iter().flat_map(|trial| trial.rows.iter().map(|row| row.id)))
        };
        assert_eq!([rows("all", false).len(), rows("WT", false).len(), rows("WT-01", false).len()], [16, 10, 4]);
        assert_eq!([rows("PP", false).len(), rows("PP-02", false).len()], [8, 4]);
        assert!(rows("all", true).iter().all(|id| id.starts_with("HB-")));
    }

    #[test]
    fn the_wall_clock_is_stepped_only_on_request() {
        let disrupts = |further, arm: Option<&str>| {
            let (scenario, arm) = ("all".to_owned(), arm.map(str::to_owned));
            let trials = Selection { scenario, further, arm, browser: None }.trials().unwrap();
            trials.iter().any(|trial| trial.disruptive)
        };
        assert!(!disrupts(false, None) && !disrupts(true, None));
        assert!(disrupts(false, Some("stepped-clock")));
    }
}
