//! Blocks, and all the `unsafe` code behind them. CI runs these under valgrind too.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cellcube_vector::memory::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

const MIB: usize = 1 << 20;

fn within(budget_bytes: usize) -> (Arc<Memory>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits { budget_bytes, whole_process: false, ..Limits::of_machine(folder.path()) };
    (Memory::new(limits), folder)
}

fn lane(block_bytes: usize) -> Lane {
    Lane { block_bytes, swapped: false }
}

fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    let unit = Vec::from_iter((0..251).map(|at| (seed * 7 + at) as u8));
    unit.repeat(bytes.div_ceil(251))[..bytes].to_vec()
}

#[test]
fn vectors_of_two_lengths_share_a_block_until_it_is_full() {
    let (memory, _folder) = within(64 * MIB);
    let place = |length: usize| memory.place(&pattern(length, 8 * length), lane(8 * 50)).unwrap();
    let placed = [10, 5, 10, 10, 5, 5].map(place);
    assert!(placed.iter().all(|own| own.shares_block_with(&placed[0])));
    assert!(!place(10).shares_block_with(&placed[0]));
    for (extent, length) in placed.iter().zip([10, 5, 10, 10, 5, 5]) {
        assert_eq!(extent.as_ref(), pattern(length, 8 * length));
    }
}

#[test]
fn each_thread_and_block_size_has_its_own_block() {
    let (memory, _folder) = within(64 * MIB);
    let place = |block_bytes| memory.place(&[1; 40], lane(block_bytes)).unwrap();
    let (first, larger) = (place(4096), place(8192));
    let elsewhere = std::thread::scope(|scope| scope.spawn(|| place(4096)).join().unwrap());
    assert!(!first.shares_block_with(&larger) && !first.shares_block_with(&elsewhere));
    assert!(first.shares_block_with(&place(4096)));
}

#[test]
fn block_sizes_are_whole_pages_and_follow_the_budget_and_the_vectors() {
    let sizes =
        |budget| [8, 4000, 800_000, 8_000_000].map(|bytes| within(budget).0.block_bytes(bytes));
    assert_eq!(sizes(256 * MIB), [4, 4, 16, 32].map(|size| size * MIB));
    assert_eq!(sizes(64 << 30), [32 * MIB; 4]);
    assert_eq!(within(333_333_333).0.block_bytes(12) % page_bytes(), 0);
}

#[test]
fn a_block_that_is_mostly_garbage_strands_its_survivors() {
    let (memory, _folder) = within(64 * MIB);
    let mut placed = Vec::from_iter((0..4).map(|_| memory.place(&[1; 1024], lane(4096)).unwrap()));
    placed.truncate(2);
    assert!(!placed[0].is_stranded(0.25), "it may yet be filled");
    let _next = memory.place(&[1; 1024], lane(4096)).unwrap();
    assert!(placed[0].is_stranded(0.25) && !placed[0].is_stranded(0.5));
    placed.clear();
    assert_eq!(memory.status().blocks, 1);
}

#[test]
fn mappings_stay_few_whatever_the_block_size() {
    let (memory, _folder) = within(1 << 30);
    let placed = Vec::from_iter((0..20_000).map(|_| memory.keep(&[7; 4096], lane(4096)).unwrap()));
    assert!(memory.status().blocks < 1400 && placed.iter().all(|own| own.as_ref()[4095] == 7));
}

#[test]
fn what_does_not_fit_goes_to_a_file_with_no_name_and_gives_its_space_back() {
    let (memory, folder) = within(16 * MIB);
    let keep = |seed| memory.keep(&pattern(seed, 2 * MIB), lane(4 * MIB)).unwrap();
    let mut kept = Vec::from_iter((0..12).map(keep));
    assert!(kept[0].is_cold() && !kept[11].is_cold());
    let status = memory.status();
    assert!(
        status.block_bytes < 16 * MIB
            && status.block_bytes + status.swap_bytes as usize == 24 * MIB
    );
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    while memory.arrange(&[&kept[0], &kept[1]], &[&kept[11]]).unwrap() {}
    assert!(!kept[0].is_cold() && !kept[1].is_cold() && kept[11].is_cold());
    kept.extend((12..20).map(keep));
    assert!(!kept[0].is_cold(), "what is hot goes last");
    for (seed, extent) in kept.iter().enumerate() {
        extent.touch();
        assert!(extent.as_ref() == pattern(seed, 2 * MIB));
    }
    kept.clear();
    assert_eq!((memory.status().swap_bytes, memory.status().block_bytes), (0, 0));
}

#[test]
fn a_swap_folder_that_cannot_be_used_is_an_error_and_loses_nothing() {
    let (memory, folder) = within(4 * MIB);
    let first = memory.keep(&pattern(1, 3 * MIB), lane(MIB)).unwrap();
    folder.close().unwrap();
    let error = memory.keep(&pattern(2, 3 * MIB), lane(MIB)).unwrap_err().to_string();
    assert!(error.contains("budget of 4 MiB") && error.contains("--swap-dir"), "{error}");
    assert!(first.as_ref() == pattern(1, 3 * MIB));
}

#[test]
fn a_file_is_mapped_only_if_it_is_long_enough() {
    let (memory, folder) = within(16 * MIB);
    let path = folder.path().join("pack");
    fs::write(&path, pattern(3, 65_536 + 5000)).unwrap();
    let file = fs::File::open(&path).unwrap();
    assert!(memory.map(&file, 65_536, 5001).is_err());
    let extent = memory.map(&file, 65_536, 5000).unwrap();
    fs::remove_file(path).unwrap();
    assert!(extent.is_in_file() && extent.as_ref() == &pattern(3, 70_536)[65_536..]);
    memory.arrange(&[&extent], &[]).unwrap();
    assert!(extent.as_ref() == &pattern(3, 70_536)[65_536..]);
    assert_eq!(extent.is_in_file(), !cfg!(target_os = "linux"));
}

#[test]
fn a_reader_never_notices_that_its_block_moves() {
    let (memory, _folder) = within(64 * MIB);
    let (wanted, done) = (pattern(5, 3 * MIB + 17), AtomicBool::new(false));
    let extent = memory.keep(&wanted, lane(MIB)).unwrap();
    let bytes = extent.as_ref();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                assert!(bytes == wanted);
                extent.touch();
                std::thread::yield_now();
            }
        });
        for _ in (0..30).take_while(|_| !reader.is_finished()) {
            memory.arrange(&[], &[&extent]).unwrap();
            let was_cold = extent.is_cold();
            memory.arrange(&[&extent], &[]).unwrap();
            done.store(!was_cold || extent.is_cold(), Ordering::Relaxed);
            assert!(was_cold && !extent.is_cold());
        }
        done.store(true, Ordering::Relaxed);
    });
}

#[test]
fn queries_share_a_quarter_of_the_budget() {
    let (memory, _folder) = within(400 * MIB);
    let (one, other) = (memory.reservation(), memory.reservation());
    one.grow(60 * MIB).unwrap();
    assert!(other.grow(41 * MIB).unwrap_err().to_string().contains("budget of 400 MiB"));
    drop(one);
    other.reach(100 * MIB).unwrap();
    assert_eq!(memory.status().query_bytes, 100 * MIB);
}

#[test]
fn a_topology_is_read_as_linux_lays_it_out() {
    let folder = tempfile::tempdir().unwrap();
    for (node, cpus) in [("node0", "0-2,8\n"), ("node1", "\n"), ("node3", "4-5\n"), ("power", "6")]
    {
        fs::create_dir(folder.path().join(node)).unwrap();
        fs::write(folder.path().join(node).join("cpulist"), cpus).unwrap();
    }
    let wanted = BTreeMap::from([(0, vec![1, 2, 8]), (3, vec![4])]);
    assert_eq!(Topology::read(folder.path(), "\t1-4,6-9"), Topology(wanted));
}

#[cfg(target_os = "linux")]
#[test]
fn a_block_is_placed_and_scanned_by_the_pinned_workers_of_one_node() {
    let allowed = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("Cpus_allowed_list:"))
            .unwrap()
            .trim()
            .to_owned()
    };
    let cpus = Vec::from_iter(allowed().split([',', '-']).map(|cpu| cpu.parse::<usize>().unwrap()));
    let cpus = [cpus[0], cpus[cpus.len() - 1]];
    let topology = Topology(BTreeMap::from([(0, vec![cpus[0]]), (1, vec![cpus[1]])]));
    let memory = Memory::new(Limits { topology, ..within(64 * MIB).0.limits().clone() });

    let worker = || (std::thread::current().id(), allowed());
    let place = |&seed: &usize| (memory.keep(&pattern(seed, 5000), lane(MIB)).unwrap(), worker());
    let mut placed = memory.nodes().map(&Vec::from_iter(0..8), |_| None, place);
    for (turn, (extent, (_, pinned))) in placed.iter().enumerate() {
        assert_eq!((extent.node(), pinned), (Some(turn % 2), &cpus[turn % 2].to_string()));
    }
    placed.rotate_left(3);
    let scanned = memory.nodes().map(&placed, |(extent, _)| extent.node(), |_| worker());
    assert!(placed.iter().map(|(_, placer)| placer).eq(&scanned));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn extents_keep_their_bytes_under_any_block_size_and_budget(
        pages in 1..64_usize,
        budget_bytes in 0..2 * MIB,
        steps in vec((vec(1..40_000_usize, 1..6), any::<prop::sample::Index>(), 0..4), 1..30),
    ) {
        let ((memory, _folder), mut kept) = (within(budget_bytes), Vec::new());
        for (seed, (pieces, chosen, step)) in steps.into_iter().enumerate() {
            let mut builder = ExtentBuilder::new(&memory, lane(pages * page_bytes()));
            let pieces = Vec::from_iter(pieces.into_iter().map(|bytes| pattern(seed, 4 * bytes)));
            pieces.iter().try_for_each(|piece| builder.append(piece))?;
            kept.push((builder.finish()?, pieces.concat()));
            let chosen = chosen.index(kept.len());
            match step {
                0 => drop(kept.swap_remove(chosen)),
                1 => _ = memory.arrange(&[&kept[chosen].0], &[])?,
                2 => _ = memory.arrange(&[], &[&kept[chosen].0])?,
                _ => kept[chosen].0.touch(),
            }
        }
        for (extent, wanted) in &kept {
            prop_assert!(extent.as_ref() == wanted && extent.as_ref().as_ptr().addr() % 4 == 0);
        }
    }
}
