//! What a record says of the caps and the slice that a back end could not give. No I/O.

use crate::model::caps::{Cap, Limits};
use crate::model::error::{Error, Result};
use crate::model::record::Containment;
use crate::model::spec::Spec;

/// Why a cap is not to be had.
pub(super) struct Obstacle {
    pub why: String,
    /// How to get it, where there is a way.
    pub fix: Option<&'static str>,
}

/// The names that a record has for these caps.
pub(super) fn names(limits: Limits) -> Vec<String> {
    limits.caps().map(|cap| cap.name().to_owned()).collect()
}

/// `held` are the caps that the kernel holds. Any other that was asked for is an error without `--best-effort`. With
/// that, the keeper samples it if it can.
pub(super) fn record_caps(
    spec: &Spec,
    held: Limits,
    containment: &mut Containment,
    explain: impl FnOnce(Cap) -> Obstacle,
) -> Result<()> {
    let missing = spec.limits.only(|cap| !held.has(cap));
    if let Some(cap) = missing.caps().next()
        && !spec.best_effort
    {
        let Obstacle { why, fix } = explain(cap);
        let fix = fix.map(|fix| format!("{fix}, or ")).unwrap_or_default();
        let instead = if cap.can_be_sampled() { "sample it" } else { "go without" };
        let flag = cap.name();
        return Err(Error::system(format!("cannot enforce --{flag}: {why}; {fix}pass --best-effort to {instead}")));
    }
    let sampled = missing.only(Cap::can_be_sampled);
    containment.limits = held.or(sampled);
    containment.sampled = names(sampled);
    containment.unenforced.extend(names(missing.only(|cap| !cap.can_be_sampled())));
    Ok(())
}

/// Takes back the slice and the caps. What is noted of a fence or a private network stays true.
#[cfg(unix)]
pub(super) fn record_no_placement(spec: &Spec, containment: &mut Containment) {
    containment.slice = None;
    containment.limits = Limits::default();
    containment.sampled.clear();
    let mut missed = names(spec.limits);
    missed.push("slice".into());
    containment.unenforced.retain(|what| !missed.contains(what));
    containment.unenforced.extend(missed);
}

#[cfg(test)]
mod tests {
    use super::*;

    const WANTED: Limits = Limits { memory_bytes: Some(1 << 30), pids: Some(9), cpus: Some(1.0) };

    fn recorded(spec: &Spec, fix: Option<&'static str>) -> Result<Containment> {
        let mut containment = Containment::default();
        let held = WANTED.only(|cap| cap == Cap::Memory);
        record_caps(spec, held, &mut containment, |_| Obstacle { why: "no way".into(), fix })?;
        Ok(containment)
    }

    #[test]
    fn a_missing_cap_is_refused_or_else_recorded() {
        let spec = Spec { limits: WANTED, ..Spec::new(Vec::new()) };
        let refusal = |fix| recorded(&spec, fix).unwrap_err().to_string();
        assert_eq!(refusal(None), "cannot enforce --pids: no way; pass --best-effort to sample it");
        assert_eq!(refusal(Some("ask")), "cannot enforce --pids: no way; ask, or pass --best-effort to sample it");
        let containment = recorded(&Spec { best_effort: true, ..spec }, None).unwrap();
        assert_eq!(containment.limits, Limits { cpus: None, ..WANTED });
        assert_eq!([containment.sampled, containment.unenforced], [["pids"], ["cpus"]]);
    }

    #[cfg(unix)]
    #[test]
    fn giving_up_the_placement_keeps_the_rest_of_the_record() {
        let spec = Spec { limits: WANTED, best_effort: true, ..Spec::new(Vec::new()) };
        let mut containment = recorded(&spec, None).unwrap();
        containment.private_ports = true;
        containment.unenforced.push("fence".into());
        record_no_placement(&spec, &mut containment);
        let unenforced = ["fence", "memory", "pids", "cpus", "slice"].map(String::from).into();
        assert_eq!(containment, Containment { private_ports: true, unenforced, ..Containment::default() });
    }
}
