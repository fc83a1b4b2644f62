//! Undoes a load, and reports that as a load is reported.

use cellcube_cube::Cube;
use cellcube_cube::write::Reverted;

use crate::{Report, Result};

/// `signed` is the message and the author.
pub fn revert(
    cube: &Cube,
    version: &str,
    keep_later: bool,
    signed: (Option<String>, Option<String>),
) -> Result<Report> {
    let Reverted { table, receipt, left, undone } =
        cube.revert(&cube.version(Some(version))?, keep_later, signed)?;
    let notes = [
        (left > 0)
            .then(|| format!("rows that later loads have changed were left as they are: {left}")),
        (!undone).then(|| "there was nothing to undo".to_owned()),
    ];
    let (version, notes) = (receipt.version.to_string(), notes.into_iter().flatten().collect());
    Ok(Report { preview: None, table, version, counts: receipt.counts, notes })
}
