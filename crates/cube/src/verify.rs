//! Looks for damage in all that a store holds.

use crate::cube::Cube;
use crate::{CubeError, Result};

/// More faults than this are counted, and not listed.
const LISTED: usize = 100;

impl Cube {
    /// Each fault that is found. Writes may go on meanwhile.
    pub fn verify(&self) -> Vec<String> {
        let (mut faults, mut count) = (Vec::new(), 0);
        let mut report = |fault| {
            count += 1;
            faults.extend((count <= LISTED).then_some(fault));
        };
        self.store().verify(&mut report);
        let cause = |error| {
            if let CubeError::Store(error) = error { error.cause() } else { error.to_string() }
        };
        let mut check = || -> Result<()> {
            for index in self.indexes()? {
                let name = &index.name;
                match index.is_sound() {
                    Ok(true) => {}
                    Ok(false) => report(format!(
                        "the index `{name}` does not match its cells; mend it with `cellcube indexes rebuild {name}`"
                    )),
                    Err(error) => {
                        report(format!("the index `{name}` cannot be checked: {}", cause(error)))
                    }
                }
            }
            self.triggers().map(drop)
        };
        if let Err(error) = check() {
            report(format!("the catalog or a trigger cannot be read: {}", cause(error)));
        }
        faults.extend((count > LISTED).then(|| format!("and {} more faults", count - LISTED)));
        faults
    }
}
