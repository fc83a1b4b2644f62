//! Which rows came and went between two states of a slice. A row that only moved did neither.

use foldhash::HashMap;

use crate::table::LiveSegment;

/// Ascending rows of one segment.
pub(super) struct Change<'a> {
    pub part: &'a LiveSegment,
    pub rows: Vec<u32>,
    pub came: bool,
}

pub(super) fn changes<'a>(old: &'a [LiveSegment], new: &'a [LiveSegment]) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    let mut add = |part, rows: Vec<u32>, came| {
        changes.extend((!rows.is_empty()).then_some(Change { part, rows, came }));
    };
    let mut gone: HashMap<u64, &LiveSegment> =
        old.iter().map(|part| (part.segment.stamp, part)).collect();
    let mut fresh = Vec::new();
    for part in new {
        match gone.remove(&part.segment.stamp) {
            Some(before) if before.stamp == part.stamp => {}
            Some(before) => {
                let flipped = &before.live ^ &part.live;
                let (came, went) =
                    flipped.set_indices_u32().partition(|&row| part.live.value(row as usize));
                add(part, came, true);
                add(part, went, false);
            }
            None => fresh.push(part),
        }
    }
    let gone: Vec<_> = old.iter().filter(|part| gone.contains_key(&part.segment.stamp)).collect();
    for (these, others, came) in [(&fresh, &gone, true), (&gone, &fresh, false)] {
        let mut others = others.iter().flat_map(|part| part.live_serials()).peekable();
        for &part in these {
            let unmatched = |&row: &u32| {
                let serial = part.serials.of(row as usize);
                while others.next_if(|&other| other < serial).is_some() {}
                others.peek() != Some(&serial)
            };
            add(part, part.live.set_indices_u32().filter(unmatched).collect(), came);
        }
    }
    changes
}
