//! NUMA: a pool of pinned workers for each node. A block lies on the node of the thread that
//! fills it, and is scanned there. With one node there is no pool, and nothing is pinned.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::raw;

/// The processors of each node that the process may use, by the node's number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology(pub BTreeMap<usize, Vec<usize>>);

/// Each with its node's number. Elsewhere a node is named by its place here.
#[derive(Debug)]
pub struct Nodes(Vec<(usize, ThreadPool)>);

thread_local! {
    static NODE: Cell<Option<usize>> = const { Cell::new(None) };
}

impl Topology {
    pub fn of_machine() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let topology = Self::read(Path::new("/sys/devices/system/node"), allowed.unwrap_or(""));
        // Under a quota of processor time, a worker for each processor would only be throttled.
        let cpus: usize = topology.0.values().map(Vec::len).sum();
        if cpus <= rayon::current_num_threads() { topology } else { Self::default() }
    }

    /// From a folder that is laid out as Linux lays out `/sys/devices/system/node`.
    pub fn read(folder: &Path, allowed: &str) -> Self {
        let allowed = cpu_list(allowed);
        let node = |entry: fs::DirEntry| {
            let number = entry.file_name().to_str()?.strip_prefix("node")?.parse().ok()?;
            let mut cpus = cpu_list(&fs::read_to_string(entry.path().join("cpulist")).ok()?);
            cpus.retain(|cpu| allowed.contains(cpu));
            (!cpus.is_empty()).then_some((number, cpus))
        };
        Self(fs::read_dir(folder).into_iter().flatten().flatten().filter_map(node).collect())
    }
}

/// Such as `0-3,8`.
fn cpu_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

impl Nodes {
    pub(super) fn new(Topology(nodes): &Topology) -> Self {
        let pool = |(place, (&number, cpus)): (usize, (&usize, &Vec<usize>))| {
            let (builder, cpus) = (ThreadPoolBuilder::new().num_threads(cpus.len()), cpus.clone());
            let pinned = builder.start_handler(move |_| {
                NODE.set(Some(place));
                raw::pin(&cpus);
            });
            (number, pinned.build().expect("a process can start its threads"))
        };
        Self(nodes.iter().enumerate().filter(|_| nodes.len() > 1).map(pool).collect())
    }

    /// The node of this thread. One that is not pinned takes each in its `turn`.
    pub(super) fn here(&self, turn: usize) -> Option<usize> {
        NODE.get().unwrap_or(turn).checked_rem(self.0.len())
    }

    pub(super) fn number(&self, node: Option<usize>) -> Option<usize> {
        Some(self.0[node?].0)
    }

    /// Works on all cores, on each item at its node, and gives the results in order. Items with no
    /// node are dealt out. Jobs stay small to the end, so that no core finishes a long one alone.
    pub fn map<T: Sync, R: Send>(
        &self,
        items: &[T],
        node_of: impl Fn(&T) -> Option<usize>,
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        let most = (items.len() / 256).max(1);
        if self.0.is_empty() {
            return items.par_iter().with_max_len(most).map(&work).collect();
        }
        let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
        let mut shares: Vec<_> = self.0.iter().map(|_| Vec::new()).collect();
        for (turn, (item, result)) in items.iter().zip(&mut results).enumerate() {
            shares[node_of(item).unwrap_or(turn) % self.0.len()].push((item, result));
        }
        let run = |share: Vec<(&T, &mut Option<R>)>| {
            share
                .into_par_iter()
                .with_max_len(most)
                .for_each(|(item, result)| *result = Some(work(item)))
        };
        side_by_side(&self.0, shares, &run);
        results.into_iter().map(|result| result.expect("each was in a share")).collect()
    }
}

fn side_by_side<S: Send>(
    pools: &[(usize, ThreadPool)],
    mut shares: Vec<S>,
    run: &(impl Fn(S) + Sync),
) {
    if let Some((((_, pool), others), share)) = pools.split_last().zip(shares.pop()) {
        pool.in_place_scope(|scope| {
            scope.spawn(|_| run(share));
            side_by_side(others, shares, run);
        });
    }
}
