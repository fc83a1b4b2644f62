//! One group's rows, as a persistent tree in the order of their serials.
//!
//! Invariant: every leaf is at the same depth, and no leaf has more rows than the fan-in. An
//! edit copies one path, and leaves its partials to be worked out.

use std::sync::{Arc, OnceLock};

use cellcube_vector::Total;

use crate::table::Serial;

/// The most children of a branch. A correction reads all those along its path.
const BRANCHING: usize = 8;

#[derive(Debug)]
pub(super) struct Node {
    /// The greatest serial below it.
    last: Serial,
    pub members: Members,
    pub partial: OnceLock<Partial>,
}

#[derive(Debug)]
pub(super) enum Members {
    Rows(Box<[Serial]>),
    Nodes(Box<[Arc<Node>]>),
}

/// The totals of all rows below a node.
#[derive(Debug)]
pub(super) struct Partial {
    /// The states of the accumulated measures, as one encoded row.
    pub states: Box<[u8]>,
    /// For each measure of vectors.
    pub totals: Box<[Arc<Total>]>,
    /// What the node and all below it take.
    pub bytes: usize,
}

/// A row that came or went. Edits sort by their serials.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edit(u64);

impl Edit {
    pub fn new(serial: Serial, came: bool) -> Self {
        Self(serial << 1 | u64::from(came))
    }

    fn serial(self) -> Serial {
        self.0 >> 1
    }

    fn came(self) -> bool {
        self.0 & 1 == 1
    }
}

/// The tree after some sorted edits; `None` if it has no row.
pub(super) fn edited(root: Option<&Arc<Node>>, edits: &[Edit], fan_in: usize) -> Option<Arc<Node>> {
    let mut level = match root {
        Some(root) => root.edited(edits, fan_in),
        None => leaves(&[], edits, fan_in),
    };
    while level.len() > 1 {
        level = level.chunks(BRANCHING).map(Node::branch).collect();
    }
    let mut root = level.pop()?;
    while let [only] = root.children() {
        root = only.clone();
    }
    Some(root)
}

impl Node {
    fn leaf(rows: &[Serial]) -> Arc<Self> {
        let (last, members) = (rows[rows.len() - 1], Members::Rows(rows.into()));
        Arc::new(Self { last, members, partial: OnceLock::new() })
    }

    fn branch(children: &[Arc<Self>]) -> Arc<Self> {
        let (last, members) = (children[children.len() - 1].last, Members::Nodes(children.into()));
        Arc::new(Self { last, members, partial: OnceLock::new() })
    }

    pub fn rows(&self) -> &[Serial] {
        if let Members::Rows(rows) = &self.members { rows } else { &[] }
    }

    pub fn children(&self) -> &[Arc<Self>] {
        if let Members::Nodes(children) = &self.members { children } else { &[] }
    }

    pub fn width(&self) -> usize {
        self.rows().len() + self.children().len()
    }

    fn capacity(&self, fan_in: usize) -> usize {
        if self.children().is_empty() { fan_in } else { BRANCHING }
    }

    pub fn partial(&self) -> &Partial {
        self.partial.get().expect("nodes are folded from the leaves up")
    }

    /// The nodes of the same height that take its place.
    fn edited(&self, mut edits: &[Edit], fan_in: usize) -> Vec<Arc<Self>> {
        let Members::Nodes(old) = &self.members else { return leaves(self.rows(), edits, fan_in) };
        let mut children: Vec<Arc<Self>> = Vec::with_capacity(old.len() + 1);
        let mut after_edit = false;
        for (place, child) in old.iter().enumerate() {
            let own = match place + 1 == old.len() {
                true => edits.len(),
                false => edits.partition_point(|edit| edit.serial() <= child.last),
            };
            let own = edits.split_off(..own).expect("it is within them");
            let unedited = own.is_empty().then(|| child.clone());
            let edited = (!own.is_empty()).then(|| child.edited(own, fan_in));
            for next in unedited.into_iter().chain(edited.into_iter().flatten()) {
                // Joining neighbours that fit in one node keeps the tree over half full.
                let near_edit = after_edit || !own.is_empty();
                let joined = children.pop_if(|last| {
                    near_edit && last.width() + next.width() <= next.capacity(fan_in)
                });
                children.push(joined.map_or(next.clone(), |last| last.joined(&next)));
            }
            after_edit = !own.is_empty();
        }
        children.chunks(BRANCHING).map(Self::branch).collect()
    }

    fn joined(&self, next: &Self) -> Arc<Self> {
        match &self.members {
            Members::Rows(rows) => Self::leaf(&[rows, next.rows()].concat()),
            Members::Nodes(children) => Self::branch(&[children, next.children()].concat()),
        }
    }

    /// Lists this node and those below it that lack a partial, by height.
    pub fn list_unfolded<'a>(&'a self, levels: &mut Vec<Vec<&'a Self>>) {
        if self.partial.get().is_none() {
            let height =
                std::iter::successors(self.children().first(), |c| c.children().first()).count();
            levels.resize_with(levels.len().max(height + 1), Vec::new);
            levels[height].push(self);
            self.children().iter().for_each(|child| child.list_unfolded(levels));
        }
    }
}

fn leaves(old: &[Serial], edits: &[Edit], fan_in: usize) -> Vec<Arc<Node>> {
    let (mut rows, mut old) = (Vec::with_capacity(old.len() + edits.len()), old.iter().peekable());
    for &edit in edits {
        rows.extend(std::iter::from_fn(|| old.next_if(|&&row| row < edit.serial())));
        let held = old.next_if_eq(&&edit.serial()).is_some();
        assert_ne!(
            held,
            edit.came(),
            "a row comes only if it is missing, and goes only if it is held"
        );
        rows.extend(edit.came().then_some(edit.serial()));
    }
    rows.extend(old);
    rows.chunks(fan_in).map(Node::leaf).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Gives the height.
    fn walk(node: &Node, fan_in: usize, rows: &mut Vec<Serial>) -> usize {
        assert!((1..=node.capacity(fan_in)).contains(&node.width()));
        rows.extend(node.rows());
        let heights: BTreeSet<_> =
            node.children().iter().map(|c| walk(c, fan_in, rows) + 1).collect();
        assert!(heights.len() <= 1 && rows.last() == Some(&node.last));
        heights.first().copied().unwrap_or(0)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn a_tree_holds_the_rows_of_a_set(fan_in in 2..6_usize, steps in vec(btree_set(0..400_u64, 1..300), 1..20)) {
            let (mut root, mut held) = (None, BTreeSet::new());
            for flipped in steps {
                let edits: Vec<_> = flipped.iter().map(|&row| Edit::new(row, !held.contains(&row))).collect();
                (root, held) = (edited(root.as_ref(), &edits, fan_in), &held ^ &flipped);
                let mut rows = Vec::new();
                root.iter().for_each(|root| _ = walk(root, fan_in, &mut rows));
                prop_assert_eq!(rows, Vec::from_iter(held.iter().copied()));
            }
        }
    }

    #[test]
    fn endless_corrections_leave_the_leaves_about_half_full() {
        fn count_leaves(node: &Node) -> usize {
            node.children().iter().map(|child| count_leaves(child)).sum::<usize>().max(1)
        }
        let mut rows: Vec<Serial> = (0..4000).collect();
        let mut root =
            edited(None, &Vec::from_iter(rows.iter().map(|&row| Edit::new(row, true))), 16);
        for serial in 4000..40_000_u64 {
            let place = (serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % rows.len();
            let old = std::mem::replace(&mut rows[place], serial);
            root = edited(root.as_ref(), &[Edit::new(old, false), Edit::new(serial, true)], 16);
        }
        assert!(count_leaves(&root.unwrap()) <= 2 * 4000 / 16);
    }
}
