//! On Windows one process is both front and keeper. Nothing need stand behind it: when it dies,
//! the system closes its job, and that kills the members.

use super::front::Post;
use super::ledger::Ledger;
use super::tree::Tree;
use super::watch::Keeper;
use super::{Plan, start};
use crate::backend::job;
use crate::model::error::Result;
use crate::model::record::Exit;
use crate::model::verdict::Refusal;

pub(super) fn stand<'a>(plan: &'a Plan, ledger: &mut Ledger<'a>, post: &Post) -> Result<Exit> {
    let container = job::create(
        &plan.spec,
        plan.owns_session,
        post.front.identity,
        &plan.enclosing,
        &mut ledger.live.record.containment,
    )?;
    ledger.live.front = Some(post.front.identity);
    ledger.publish()?;
    let mut tree = Tree::new(container, plan, ledger.store().cloned());
    Ok(start::conduct(plan, ledger, post, &mut tree, None).0)
}

/// No container is run here, so the keeper's child is always the command.
impl Keeper<'_, '_> {
    pub(super) fn answer_pilot(&mut self) {}

    pub(super) fn container_lacked_memory(&self) -> bool {
        false
    }

    pub(super) fn command_exit(&mut self, child: Exit) -> Result<Exit, Refusal> {
        Ok(child)
    }
}

/// No process can leave its job, so none is kept.
pub(super) mod kept {
    pub(in crate::guard) enum Kept {}
}
