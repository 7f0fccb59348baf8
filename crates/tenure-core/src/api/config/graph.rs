//! The dependency graph of a project's entries. A node is an index, and `needs[node]` lists the nodes that come before
//! it.

use std::collections::BTreeSet;

/// The given nodes and all that they need, however indirectly.
pub(super) fn closure(needs: &[Vec<usize>], roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(roots));
    while let Some(node) = next.pop() {
        if reached.insert(node) {
            next.extend(&needs[node]);
        }
    }
    reached
}

/// For each node, the length of the longest chain of needs below it. The error is a cycle, with its
/// first node again at its end.
pub(super) fn depths(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut known = vec![None; needs.len()];
    (0..needs.len()).map(|node| depth(node, needs, &mut known, &mut Vec::new())).collect()
}

fn depth(
    node: usize,
    needs: &[Vec<usize>],
    known: &mut [Option<usize>],
    path: &mut Vec<usize>,
) -> Result<usize, Vec<usize>> {
    if let Some(depth) = known[node] {
        return Ok(depth);
    }
    if let Some(first) = path.iter().position(|earlier| *earlier == node) {
        return Err([&path[first..], &[node]].concat());
    }
    path.push(node);
    let mut deepest = 0;
    for need in &needs[node] {
        deepest = deepest.max(depth(*need, needs, known, path)? + 1);
    }
    path.pop();
    known[node] = Some(deepest);
    Ok(deepest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn needs_come_first_or_a_real_cycle_is_named(
            needs in prop::collection::vec(prop::collection::vec(0usize..6, 0..2), 6)
        ) {
            match depths(&needs) {
                Ok(depths) => for node in 0..6 {
                    prop_assert!(closure(&needs, needs[node].clone()).iter().all(|need| depths[*need] < depths[node]));
                },
                Err(cycle) => {
                    prop_assert!(cycle.len() > 1 && cycle.first() == cycle.last());
                    prop_assert!(cycle.windows(2).all(|pair| needs[pair[0]].contains(&pair[1])));
                }
            }
        }
    }
}
