//! Reading a folder whose files come and go.

use std::collections::HashSet;

use crate::model::error::Result;
use crate::model::names::Id;

/// On a busy machine, some workload ends during each listing.
const MAX_LISTINGS: usize = 4;

/// Reads each workload that `list` names. `read` gives `None` for one that has ended.
///
/// A task publishes the programs that are kept from it before its own file goes. If both happen between the listing and
/// the read, neither would be seen. So the folder is listed again whenever a file has gone.
pub(super) fn read_all<T>(
    mut list: impl FnMut() -> Result<Vec<Id>>,
    read: impl Fn(&Id) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for _ in 0..MAX_LISTINGS {
        let mut has_one_gone = false;
        for id in list()? {
            if !seen.insert(id.clone()) {
                continue;
            }
            match read(&id)? {
                Some(workload) => found.push(workload),
                None => has_one_gone = true,
            }
        }
        if !has_one_gone {
            break;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_task_publishes_as_it_ends_is_found() {
        let [other, task, kept] = [1, 2, 3].map(Id::from_random);
        let mut listings = vec![vec![other.clone(), kept.clone()], vec![other.clone(), task.clone()]];
        let read = |id: &Id| Ok(if *id == task { None } else { Some(id.clone()) });
        assert_eq!(read_all(|| Ok(listings.pop().unwrap()), read).unwrap(), [other, kept]);
    }
}
