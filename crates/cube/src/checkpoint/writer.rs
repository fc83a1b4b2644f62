//! Writes a table's checkpoint. A slice that is as it was keeps its entry, and in any other an
//! extent that is already in a pack stays there, so only what is new is written.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cellcube_vector::memory::format_bytes;
use parking_lot::Mutex;
use rayon::prelude::*;
use twox_hash::XxHash3_64;
use uuid::Uuid;

use super::slice::{Place, SavedSegment, SavedSlice, pack_path};
use super::{Checked, Fault, MANIFEST, Manifest};
use crate::Result;
use crate::catalog::SliceKey;
use crate::home::Home;
use crate::table::{LiveSegment, Table};

/// A pack is closed at this size, so that little of what is dead is kept for the sake of the rest.
const PACK_BYTES: u64 = 256 << 20;
/// Packs under a sixteenth of that are gathered into one when there are more than this many.
const MAX_SMALL_PACKS: usize = 64;
/// Left free on the disk, for the log.
const SPARE_DISK_BYTES: u64 = 300 << 20;

struct Writer<'a> {
    folder: &'a Path,
    /// The packs that are not being written to just now, each with its name and its length.
    open: Mutex<Vec<(File, u64, u64)>>,
    /// Whether all cores may be used.
    in_a_hurry: bool,
}

impl Home {
    /// `changed` has the slices that differ from those of `old`. The caller holds the lock.
    pub(super) fn write_table(
        &self,
        table: &Table,
        old: Option<(&Manifest, &BTreeSet<SliceKey>)>,
        in_a_hurry: bool,
    ) -> Result<Manifest> {
        let folder = self.folder_of(table.info.schema.id);
        fs::create_dir_all(&folder).map_err(Fault::at(&folder))?;
        let written =
            Writer { folder: &folder, open: Mutex::default(), in_a_hurry }.write(table, old);
        let written = written.and_then(|new| new.write(&self.store, &folder).map(|()| new));
        let kept = written
            .as_ref()
            .ok()
            .or(old.map(|(old, _)| old))
            .map(Manifest::packs)
            .unwrap_or_default();
        for path in fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if !kept.contains(&path) && !path.ends_with(MANIFEST) {
                let _ = fs::remove_file(path);
            }
        }
        written
    }
}

impl Writer<'_> {
    fn write(
        &self,
        table: &Table,
        old: Option<(&Manifest, &BTreeSet<SliceKey>)>,
    ) -> Result<Manifest> {
        let sound = old.map(|(old, _)| self.packs_worth_keeping(old)).unwrap_or_default();
        let earlier = |key| old.and_then(|(old, _)| old.slices.get(key));
        let (mut slices, mut others) = (BTreeMap::new(), Vec::new());
        for key in table.slices.keys() {
            let is_same = old.is_some_and(|(_, changed)| !changed.contains(key));
            match earlier(key)
                .filter(|own| is_same && own.places().all(|at| sound.contains(&at.pack)))
            {
                Some(same) => _ = slices.insert(key.clone(), same.clone()),
                None => others.push(key),
            }
        }
        for (&key, open) in others.iter().zip(table.open(&others, Checked::All)?) {
            let places = earlier(key)
                .into_iter()
                .flat_map(|own| own.places())
                .filter(|at| sound.contains(&at.pack));
            let known: HashMap<_, _> = places.map(|at| ((at.checksum, at.bytes), *at)).collect();
            let save = |part| self.segment(part, &known);
            let segments: Result<_> = match self.in_a_hurry {
                true => open.parts.par_iter().map(save).collect(),
                false => open.parts.iter().map(save).collect(),
            };
            slices.insert(key.clone(), SavedSlice::new(self.folder, segments?));
        }
        Ok(Manifest { version: table.version.clone(), info: table.info.clone(), slices })
    }

    /// Those that are there in full and mostly live, without the small ones if they are too many.
    fn packs_worth_keeping(&self, old: &Manifest) -> HashSet<u64> {
        let mut used: HashMap<u64, (u64, u64)> = HashMap::new();
        for place in old.slices.values().flat_map(|slice| slice.places()) {
            let (bytes, end) = used.entry(place.pack).or_default();
            (*bytes, *end) =
                (*bytes + place.bytes as u64, (place.offset + place.bytes as u64).max(*end));
        }
        used.retain(|&pack, &mut (bytes, end)| {
            fs::metadata(pack_path(self.folder, pack))
                .is_ok_and(|file| (end..=3 * bytes).contains(&file.len()))
        });
        let is_small = |&(bytes, _): &(u64, u64)| bytes < PACK_BYTES / 16;
        if used.values().filter(|own| is_small(own)).count() > MAX_SMALL_PACKS {
            used.retain(|_, own| !is_small(own));
        }
        used.into_keys().collect()
    }

    fn segment(
        &self,
        part: &LiveSegment,
        known: &HashMap<(u64, usize), Place>,
    ) -> Result<SavedSegment> {
        let (segment, rows) = (&part.segment, part.live.len());
        let place = |column: Option<usize>, bytes: &[u8]| {
            let checksum = segment.checksum(column, || XxHash3_64::oneshot(bytes));
            known
                .get(&(checksum, bytes.len()))
                .map_or_else(|| self.append(bytes, checksum), |known| Ok(*known))
        };
        let of_extent = |column, extent: &Arc<cellcube_vector::memory::Extent>| {
            extent.touch();
            place(column, (**extent).as_ref())
        };
        let vectors = segment.extents.vectors.iter().enumerate();
        let vectors =
            vectors.map(|(id, own)| own.as_ref().map(|own| of_extent(Some(id), own)).transpose());
        Ok(SavedSegment {
            rows,
            live_rows: part.live_rows,
            live: (part.live_rows < rows).then(|| part.live.sliced().to_vec().into()),
            column_bytes: (0..segment.columns().len()).map(|id| segment.column_bytes(id)).collect(),
            vectors: vectors.collect::<std::result::Result<_, _>>()?,
            scalars: match &segment.extents.scalars {
                Some(extent) => of_extent(None, extent)?,
                None => place(None, &segment.packed()?)?,
            },
        })
    }

    /// Each thread has a pack to itself, since writes to one file wait for each other.
    fn append(&self, bytes: &[u8], checksum: u64) -> std::result::Result<Place, Fault> {
        let taken = self.open.lock().pop();
        let (file, pack, end) = taken.map_or_else(|| self.begin_pack(), Ok)?;
        // What is large enough to be mapped starts on a page, of the size that suits it.
        let offset = end.next_multiple_of(match bytes.len() >> 10 {
            ..128 => 1,
            128..8192 => 64 << 10,
            _ => 2 << 20,
        });
        let room = if bytes.len() < 1 << 20 { Ok(()) } else { check_room(&file, bytes.len()) };
        room.and_then(|()| file.write_all_at(bytes, offset)).map_err(Fault::at(self.folder))?;
        let end = offset + bytes.len() as u64;
        self.open.lock().extend((end < PACK_BYTES).then_some((file, pack, end)));
        Ok(Place { pack, offset, bytes: bytes.len(), checksum })
    }

    fn begin_pack(&self) -> std::result::Result<(File, u64, u64), Fault> {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let path: PathBuf = pack_path(self.folder, high ^ low);
        Ok((File::create_new(&path).map_err(Fault::at(&path))?, high ^ low, 0))
    }
}

fn check_room(file: &File, bytes: usize) -> io::Result<()> {
    let disk = rustix::fs::fstatvfs(file)?;
    let is_enough = disk.f_bavail.saturating_mul(disk.f_frsize) >= bytes as u64 + SPARE_DISK_BYTES;
    is_enough.then_some(()).ok_or_else(|| {
        let spare = format_bytes(SPARE_DISK_BYTES as usize);
        io::Error::new(
            io::ErrorKind::StorageFull,
            format!("it would leave under {spare} of the disk for the log"),
        )
    })
}
