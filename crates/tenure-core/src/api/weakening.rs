//! What a project's `[defaults]` may not do to the caller's flags and the user's own config.
//!
//! A project's file comes with a clone, and any workload can edit it. So a value that would weaken
//! something the user asked for is ignored, and one that weakens only a built-in default is announced.

use std::time::Duration;

use super::defaults::Settings;
use crate::backend;
use crate::model::keep::KeepRule;
use crate::model::slice::SliceName;

/// A project's grace period up to this long needs no mention.
const ORDINARY_GRACE: Duration = Duration::from_secs(60);

/// What the caller and the user have asked for, apart from the project.
pub(super) struct Preferences<'a> {
    /// The flags and the `TENURE_DEFAULT_*` variables.
    pub caller: &'a Settings,
    /// The user's own config.
    pub user: &'a Settings,
    pub fail_on_leak: bool,
    pub has_slot: bool,
}

/// A key of the project's `[defaults]` that the user must be told of.
#[derive(Debug, PartialEq)]
pub(super) struct Weakening {
    pub key: &'static str,
    pub is_ignored: bool,
    /// What the value does, or would have done.
    pub effect: &'static str,
}

impl Weakening {
    /// The text that follows the file's name.
    pub fn describe(&self) -> String {
        let Self { key, effect, .. } = self;
        let (flag, variable) = (key.replace('_', "-"), key.to_ascii_uppercase());
        let fix = format!("remove it, or choose a value yourself with --{flag} or TENURE_DEFAULT_{variable}");
        if self.is_ignored {
            format!("defaults.{key} is ignored, because it would {effect}; {fix}")
        } else {
            format!("defaults.{key} can {effect}; {fix}")
        }
    }
}

/// Takes out of `project` each value that must not apply, and returns what the user must be told.
/// Keys that the caller gives must have been taken out already.
pub(super) fn remove_weakenings(project: &mut Settings, preferences: &Preferences<'_>) -> Vec<Weakening> {
    let user = preferences.user;
    let loosened = |is_looser: bool, key| {
        if is_looser {
            Some(Weakening { key, is_ignored: true, effect: "loosen what your own config sets" })
        } else {
            None
        }
    };
    // A timeout of zero is no limit.
    let limit = |timeout: Option<Duration>| timeout.map(|timeout| (!timeout.is_zero()).then_some(timeout));
    let timeout = loosened(exceeds(limit(project.timeout), limit(user.timeout)), "timeout");
    let memory = loosened(exceeds(project.memory, user.memory), "memory");
    let pids = loosened(exceeds(project.pids, user.pids), "pids");
    let cpus = loosened(exceeds(project.cpus, user.cpus), "cpus");
    let ttl = loosened(exceeds(project.ttl, user.ttl), "ttl");
    let fence = loosened(project.fence == Some(false) && user.fence == Some(true), "fence");
    let private_ports =
        loosened(project.private_ports == Some(false) && user.private_ports == Some(true), "private_ports");
    let (grace, keep, slice) = (grace(project, preferences), keep(project, preferences), slice(project, user));
    let (backend, best_effort) = (backend(project, preferences), best_effort(project, preferences));

    let mut found = Vec::new();
    apply(&mut project.timeout, timeout, &mut found);
    apply(&mut project.grace, grace, &mut found);
    apply(&mut project.backend, backend, &mut found);
    apply(&mut project.fence, fence, &mut found);
    apply(&mut project.private_ports, private_ports, &mut found);
    apply(&mut project.keep, keep, &mut found);
    apply(&mut project.slice, slice, &mut found);
    apply(&mut project.memory, memory, &mut found);
    apply(&mut project.pids, pids, &mut found);
    apply(&mut project.cpus, cpus, &mut found);
    apply(&mut project.ttl, ttl, &mut found);
    apply(&mut project.best_effort, best_effort, &mut found);
    found
}

fn apply<T>(value: &mut Option<T>, weakening: Option<Weakening>, found: &mut Vec<Weakening>) {
    if let Some(weakening) = weakening {
        if weakening.is_ignored {
            *value = None;
        }
        found.push(weakening);
    }
}

/// Whether the project's limit is above the user's. The inner `None` is "no limit".
fn exceeds<T: PartialOrd>(project: Option<Option<T>>, user: Option<Option<T>>) -> bool {
    match (project, user) {
        (Some(None), Some(Some(_))) => true,
        (Some(Some(project)), Some(Some(user))) => project > user,
        _ => false,
    }
}

impl Preferences<'_> {
    /// What would hold if the project had no file.
    fn combined(&self) -> Settings {
        self.caller.clone().or(self.user.clone())
    }

    fn has_cap_or_slice(&self) -> bool {
        let Settings { memory, pids, cpus, slice, .. } = self.combined();
        memory.flatten().is_some() || pids.flatten().is_some() || cpus.flatten().is_some() || slice.flatten().is_some()
    }
}

fn grace(project: &Settings, preferences: &Preferences<'_>) -> Option<Weakening> {
    if project.grace? <= ORDINARY_GRACE.max(preferences.user.grace.unwrap_or_default()) {
        return None;
    }
    let has_timeout = preferences.combined().timeout.is_some_and(|timeout| !timeout.is_zero());
    let effect = if has_timeout {
        "let the command outlast your timeout by more than a minute"
    } else {
        "delay a stop by more than a minute"
    };
    Some(Weakening { key: "grace", is_ignored: has_timeout || preferences.user.grace.is_some(), effect })
}

fn keep(project: &Settings, preferences: &Preferences<'_>) -> Option<Weakening> {
    let users_rules = preferences.user.keep.as_deref();
    let mut added = project.keep.clone()?;
    added.retain(|rule| !users_rules.unwrap_or_default().contains(rule));
    let is_ignored = preferences.fail_on_leak || users_rules.is_some_and(<[KeepRule]>::is_empty);
    // `@daemons` is Tenure's own list, and the default of `session run`.
    if added.is_empty() || (!is_ignored && added == [KeepRule::daemons()]) {
        return None;
    }
    let effect =
        if preferences.fail_on_leak { "hide a leak from --fail-on-leak" } else { "let programs outlive the command" };
    Some(Weakening { key: "keep", is_ignored, effect })
}

/// A slice has caps of its own, and `slices kill` goes by it.
fn slice(project: &Settings, user: &Settings) -> Option<Weakening> {
    let chosen = project.slice.as_ref()?.as_ref();
    let effect = match user.slice.as_ref().and_then(Option::as_ref) {
        Some(users) if !chosen.is_some_and(|slice| slice.is_within(users)) => {
            "leave the slice that your own config sets"
        }
        None if chosen.is_some_and(SliceName::is_human) => "use the slice that is never capped or killed",
        _ => return None,
    };
    Some(Weakening { key: "slice", is_ignored: true, effect })
}

fn backend(project: &Settings, preferences: &Preferences<'_>) -> Option<Weakening> {
    let chosen = project.backend?;
    let (is_ignored, effect) = match preferences.user.backend.flatten() {
        Some(users) if chosen == Some(users) => return None,
        _ if chosen.is_some_and(backend::leaves_the_machine) => {
            (true, "send your command and its variables to a cluster")
        }
        // Every other back end holds at least as much as this one.
        Some(users) if backend::is_weakest(users) => return None,
        Some(_) => (true, "replace the back end that your own config sets"),
        None if !chosen.is_some_and(backend::is_weakest) => return None,
        None if preferences.has_cap_or_slice() => (true, "keep the kernel from holding your cap or slice"),
        None => (false, "leave processes behind if both of Tenure's guards are killed"),
    };
    Some(Weakening { key: "backend", is_ignored, effect })
}

fn best_effort(project: &Settings, preferences: &Preferences<'_>) -> Option<Weakening> {
    if !project.best_effort? {
        return None;
    }
    let needs_enforcing = preferences.has_cap_or_slice()
        || preferences.has_slot
        || preferences.combined().fence == Some(true)
        || preferences.caller.private_ports == Some(true);
    let effect = match preferences.user.best_effort {
        Some(false) => "loosen what your own config sets",
        None if needs_enforcing => "let your cap, slice, slot, fence or private ports go unenforced",
        Some(true) | None => return None,
    };
    Some(Weakening { key: "best_effort", is_ignored: true, effect })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::keep::parse_rules;
    use crate::model::slice::parse_slice;
    use crate::model::spec::parse_backend;
    use crate::model::time::parse_duration;

    fn settings(text: &str) -> Settings {
        let mut settings = Settings::default();
        for (key, value) in text.split(' ').filter_map(|pair| pair.split_once(':')) {
            match key {
                "timeout" => settings.timeout = parse_duration(value).ok(),
                "grace" => settings.grace = parse_duration(value).ok(),
                "backend" => settings.backend = parse_backend(value).ok(),
                "fence" => settings.fence = value.parse().ok(),
                "keep" => settings.keep = parse_rules(value).ok(),
                "slice" => settings.slice = parse_slice(value).ok(),
                "memory" => settings.memory = Some(value.parse().ok()),
                "pids" => settings.pids = Some(value.parse().ok()),
                "cpus" => settings.cpus = Some(value.parse().ok()),
                "best_effort" => settings.best_effort = value.parse().ok(),
                _ => panic!("{key}"),
            }
        }
        settings
    }

    #[test]
    fn each_key_applies_is_announced_or_is_ignored() {
        // The project's key, the caller's flags, the user's config, and the result.
        let cases = [
            ("timeout:0", "", "", "applies"),
            ("timeout:1m", "", "timeout:1h", "applies"),
            ("timeout:1h", "", "timeout:0", "applies"),
            ("timeout:0", "", "timeout:1h", "ignored"),
            ("timeout:2h", "", "timeout:1h", "ignored"),
            ("grace:30s", "timeout:1", "grace:1", "applies"),
            ("grace:5m", "timeout:1", "grace:10m", "applies"),
            ("grace:3650d", "timeout:0", "timeout:1", "announced"),
            ("grace:3650d", "timeout:1", "", "ignored"),
            ("grace:3650d", "", "timeout:1", "ignored"),
            ("grace:3650d", "", "grace:1", "ignored"),
            ("memory:1", "", "memory:2", "applies"),
            ("memory:none", "", "", "applies"),
            ("memory:none", "", "memory:2", "ignored"),
            ("pids:3", "", "pids:2", "ignored"),
            ("cpus:none", "", "cpus:2", "ignored"),
            ("fence:false", "", "", "applies"),
            ("fence:false", "", "fence:true", "ignored"),
            ("keep:@daemons", "", "", "applies"),
            ("keep:none", "fail-on-leak", "keep:node", "applies"),
            ("keep:node", "fail-on-leak", "keep:node", "applies"),
            ("keep:node", "", "", "announced"),
            ("keep:@daemons=none", "", "", "announced"),
            ("keep:@daemons", "fail-on-leak", "", "ignored"),
            ("keep:node", "", "keep:none", "ignored"),
            ("slice:build", "", "", "applies"),
            ("slice:agent-web", "", "slice:agent", "applies"),
            ("slice:none", "", "slice:agent", "ignored"),
            ("slice:human", "", "", "ignored"),
            ("backend:cgroup", "", "backend:subreaper", "applies"),
            ("backend:subreaper", "", "", "announced"),
            ("backend:subreaper", "pids:9", "", "ignored"),
            ("backend:auto", "", "backend:cgroup", "ignored"),
            ("backend:kubernetes", "", "backend:subreaper", "ignored"),
            ("backend:kubernetes", "", "", "ignored"),
            ("best_effort:true", "timeout:1", "", "applies"),
            ("best_effort:true", "cpus:none", "cpus:1", "applies"),
            ("best_effort:true", "cpus:1", "best_effort:true", "applies"),
            ("best_effort:true", "cpus:1", "", "ignored"),
            ("best_effort:true", "fence:true", "", "ignored"),
            ("best_effort:true", "slot", "", "ignored"),
            ("best_effort:true", "", "slice:agent", "ignored"),
            ("best_effort:true", "", "best_effort:false", "ignored"),
        ];
        for (key, flags, config, expected) in cases {
            let (mut project, caller, user) = (settings(key), &settings(flags), &settings(config));
            let preferences =
                Preferences { caller, user, fail_on_leak: flags == "fail-on-leak", has_slot: flags == "slot" };
            let result = match remove_weakenings(&mut project, &preferences).as_slice() {
                [] if project == settings(key) => "applies",
                [told] if !told.is_ignored && project == settings(key) => "announced",
                [told] if told.is_ignored && project == Settings::default() => "ignored",
                _ => "inconsistent",
            };
            assert_eq!(result, expected, "{key} under '{flags}' and '{config}'");
        }
    }
}
