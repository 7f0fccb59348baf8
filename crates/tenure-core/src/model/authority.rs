//! Who may do what to whom. Every operation that ends or changes a workload asks [`authorise`].

use super::error::{Error, Result};
use super::names::SessionName;

/// Sessions nest no deeper than this, which also ends a walk through damaged parent links.
pub(crate) const MAX_DEPTH: usize = 64;

/// How a caller came by its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It runs inside a workload of that session.
    Workload,
    /// `TENURE_SESSION` names it.
    Environment,
    /// It is a command of an agent, whose conversation names it.
    Conversation,
    /// None of these: a person or a script, in the default session of its worktree.
    Operator,
}

#[derive(Debug, Clone)]
pub struct Actor {
    pub session: SessionName,
    pub standing: Standing,
    /// The session given with `--session`.
    pub named: Option<SessionName>,
}

/// A session, then its parent, and so on.
#[derive(Debug, Clone)]
pub struct Lineage {
    pub session: SessionName,
    pub ancestors: Vec<SessionName>,
}

impl Lineage {
    pub fn is_within(&self, root: &SessionName) -> bool {
        self.session == *root || self.ancestors.contains(root)
    }
}

impl Actor {
    /// The session that it works in.
    pub fn scope(&self) -> &SessionName {
        self.named.as_ref().unwrap_or(&self.session)
    }
}

/// Whether `actor` may stop, restart, renew, release or add to what `owner` holds.
///
/// A name given with `--session` widens the reach of an operator alone. For anyone else it can
/// only narrow it.
pub(crate) fn authorise(actor: &Actor, owner: &Lineage) -> Result<()> {
    let (own, theirs) = (&actor.session, &owner.session);
    let instead = "Leave it running and use a name or a port of your own (`tenure serve` picks a free one)";
    let why = match actor.standing {
        Standing::Workload if !owner.is_within(own) => {
            format!("you are inside session {own}. {instead}, or ask its owner")
        }
        Standing::Environment if !owner.is_within(own) => {
            format!("TENURE_SESSION puts you in session {own}. {instead}, or ask its owner")
        }
        Standing::Conversation if !owner.is_within(own) => {
            format!("your conversation is session {own}. {instead}, or ask its owner")
        }
        _ if !owner.is_within(actor.scope()) => {
            format!(
                "you are working in session {}. {instead}; if it is yours to end, add --session {theirs}",
                actor.scope()
            )
        }
        _ => return Ok(()),
    };
    Err(Error::denied(format!("it belongs to session {theirs}, and {why}")))
}

/// The parent of a session that `actor` is the first to name.
pub(crate) fn parent_of_new(actor: &Actor, name: &SessionName) -> Result<Option<SessionName>> {
    if *name == actor.session || actor.standing == Standing::Operator {
        return Ok(None);
    }
    if name.is_reserved() {
        return Err(Error::denied(format!(
            "session names with '@', such as {name}, are given out by Tenure: choose another"
        )));
    }
    Ok(Some(actor.session.clone()))
}

/// Whether `actor` works in a child session without being in any session above it, and so may not
/// know that it ends with another. `conversation` is the one that the actor's variables name.
pub(crate) fn is_stranger_to_parent(actor: &Actor, conversation: Option<&SessionName>, scope: &Lineage) -> bool {
    // A name that Tenure gave out is a child by design, and a workload did not choose its session.
    if scope.ancestors.is_empty() || scope.session.is_reserved() || actor.standing == Standing::Workload {
        return false;
    }
    let is_above = |session: &SessionName| scope.ancestors.contains(session);
    // A worktree's session is above its conversations, so an operator's own says nothing.
    let named_it_from_above = actor.standing != Standing::Operator && is_above(&actor.session);
    !named_it_from_above && !conversation.is_some_and(is_above)
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;
    use crate::model::error::ErrorKind;

    fn actor(standing: Standing, session: &str, named: Option<&str>) -> Actor {
        Actor { session: session.parse().unwrap(), standing, named: named.map(|name| name.parse().unwrap()) }
    }

    fn may(actor: &Actor, line: &[&str]) -> bool {
        let ancestors = line[1..].iter().map(|name| name.parse().unwrap()).collect();
        match authorise(actor, &Lineage { session: line[0].parse().unwrap(), ancestors }) {
            Ok(()) => true,
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Denied);
                assert!(error.to_string().contains(&format!("session {}", line[0])), "{error}");
                false
            }
        }
    }

    #[test]
    fn authority_runs_down_and_never_up_or_across() {
        for standing in [Workload, Environment, Conversation, Operator] {
            let a = actor(standing, "a", None);
            assert!(may(&a, &["a", "top"]) && may(&a, &["grandchild", "child", "a"]));
            assert!(!may(&a, &["top"]) && !may(&a, &["b", "top"]));
        }
    }

    #[test]
    fn only_an_operator_gains_by_naming_a_session() {
        assert!(may(&actor(Operator, "a", Some("b")), &["child", "b"]));
        assert!(!may(&actor(Workload, "a", Some("b")), &["b"]));
        assert!(!may(&actor(Environment, "a", Some("b")), &["b"]));
        assert!(!may(&actor(Conversation, "a", Some("b")), &["b"]));
        assert!(!may(&actor(Workload, "a", Some("top")), &["b", "top"]));
    }

    #[test]
    fn only_an_operator_is_told_to_name_the_session() {
        let owner = Lineage { session: "b".parse().unwrap(), ancestors: Vec::new() };
        for standing in [Workload, Environment, Conversation, Operator] {
            let refusal = authorise(&actor(standing, "a", None), &owner).unwrap_err().to_string();
            assert_eq!(refusal.contains("add --session b"), standing == Operator, "{refusal}");
        }
    }

    #[test]
    fn naming_a_session_gives_up_the_rest() {
        for standing in [Workload, Environment, Operator] {
            assert!(!may(&actor(standing, "a", Some("child")), &["a"]));
        }
    }

    #[test]
    fn only_a_caller_from_outside_is_a_stranger_to_the_parent() {
        let agent: SessionName = "agent".parse().unwrap();
        let child = Lineage { session: "ci".parse().unwrap(), ancestors: vec![agent.clone()] };
        let job = actor(Environment, "ci", None);
        assert!(is_stranger_to_parent(&job, None, &child));
        assert!(is_stranger_to_parent(&actor(Operator, "folder", Some("ci")), None, &child));
        assert!(!is_stranger_to_parent(&job, Some(&agent), &child));
        assert!(!is_stranger_to_parent(&actor(Environment, "agent", Some("ci")), None, &child));
        assert!(!is_stranger_to_parent(&actor(Workload, "ci", None), None, &child));
        assert!(!is_stranger_to_parent(&job, None, &Lineage { ancestors: Vec::new(), ..child }));
    }

    #[test]
    fn a_new_name_is_a_child_unless_an_operator_gives_it() {
        let parent = |standing, name: &str| parent_of_new(&actor(standing, "a", None), &name.parse().unwrap());
        assert_eq!(parent(Workload, "x").unwrap().unwrap().as_str(), "a");
        assert_eq!(parent(Operator, "x").unwrap(), None);
        assert_eq!(parent(Environment, "a").unwrap(), None);
        assert!(parent(Workload, "@shared").is_err());
    }
}
