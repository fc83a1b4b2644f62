//! What a report compares with: another business date, another version or branch, or both.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::compute::kernels::cast_utils::Parser;
use arrow::datatypes::Date32Type;
use cellcube_cube::{MAIN, Snapshot, quoted};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ExprSchemable, ident, lit};

use super::{Sheet, Side};
use crate::cubes::looking::is_of;
use crate::cubes::{Resolved, Result, fault};
use crate::engine::Engine;
use crate::question::{CubeQuery, Options};

/// Then and now. Both are read by the model of now, so that no move comes from a changed formula.
pub(super) struct Sides<'a> {
    pub then: Side<'a>,
    pub now: Side<'a>,
    /// The slicer in which they differ, if they do.
    pub date: Option<String>,
}

impl Engine {
    pub(super) fn against(
        &self,
        cube: &Resolved<'_>,
        from: &[String],
        query: &CubeQuery,
        options: &Options,
        report: fn(&Sides<'_>, &CubeQuery) -> Result<Sheet>,
    ) -> Result<Sheet> {
        let is_date = |text: &&str| Date32Type::parse_formatted(text, "%Y-%m-%d").is_some();
        let typed = from.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let (mut dates, mut moments): (Vec<_>, Vec<_>) = typed.partition(is_date);
        if dates.len().max(moments.len()) > 1 {
            return Err(fault!(
                "`from` takes one business date, one version, time, tag or branch, or one of each"
            ));
        }
        let (date, usual) = (dates.pop(), cube.snapshot.branch.as_ref().map(|_| MAIN));
        let moment = moments.pop().or(usual.filter(|_| date.is_none()));
        let snapshot =
            moment.map_or(Ok(cube.snapshot.clone()), |moment| self.then(cube, moment, options))?;
        let ground = self.ground(snapshot.clone(), options)?;
        let earlier = ground.cube(cube.name, cube.spec, query)?;

        let (mut now, mut then) = (Side::new(cube, query)?, Side::new(&earlier, query)?);
        then.conditions.retain(|condition| !cube.is_of_slicers(condition));
        then.conditions.extend(
            now.conditions.iter().filter(|condition| cube.is_of_slicers(condition)).cloned(),
        );
        now.check_has_rows("")?;
        now.about.from.push(("version".to_owned(), snapshot.version.to_string()));
        now.about.from.extend(
            snapshot.branch.as_ref().map(|branch| ("branch".to_owned(), branch.name.clone())),
        );
        let date =
            (date.is_some() || moment.is_none()).then(|| then.move_to(date, &now)).transpose()?;
        then.check_has_rows(&String::from_iter(
            date.iter()
                .map(|own| format!(" on {}", own.1))
                .chain(moment.map(|own| format!(" at {}", quoted(own)))),
        ))?;
        let moved = date.as_ref().map(|own| &*own.0);
        for (one, other) in [(&now, &then), (&then, &now)] {
            if let Some(slice) =
                one.cube.slice_lacking(&one.conditions, (other.cube, &other.conditions), moved)?
            {
                return Err(fault!(
                    "only one side has rows with {slice}, so there is nothing to compare them with; leave them out with `where`"
                ));
            }
        }
        now.about.from.extend(date.clone());
        if let (Some(branch), None) = (&cube.snapshot.branch, &snapshot.branch)
            && moment.is_some_and(|moment| moment.eq_ignore_ascii_case(MAIN))
            && snapshot.has_changed(cube.spec.tables(), &branch.base)
        {
            cube.warn(format!(
                "main has changed since `{}` began, and that is counted too; from {} shows the branch's own changes",
                branch.name, branch.base
            ));
        }
        let sheet = report(&Sides { then, now, date: date.map(|own| own.0) }, query);
        earlier.warnings.take().into_iter().for_each(|warning| cube.warn(warning));
        sheet
    }

    fn then(&self, cube: &Resolved<'_>, moment: &str, options: &Options) -> Result<Arc<Snapshot>> {
        let (at, branch) = match self.cube().outline()?.branch_named(Some(moment)) {
            Ok(_) => (options.at.clone(), Some(moment.to_owned())),
            Err(_) => match self.cube().version(Some(moment)) {
                Err(_) if !moment.contains(char::is_alphabetic) && !moment.contains('.') => {
                    return Err(fault!(
                        "{} is no business date; write one as 2026-03-02",
                        quoted(moment)
                    ));
                }
                version => (Some(version?.to_string()), None),
            },
        };
        let options = Options { at, branch, ..options.clone() };
        let mut then =
            self.snapshots(&options)?(&BTreeSet::from_iter(cube.spec.tables().cloned()))?;
        if !Arc::ptr_eq(&then.model, &cube.snapshot.model) {
            let own = Arc::make_mut(&mut then);
            (own.model, own.past) = (cube.snapshot.model.clone(), true);
        }
        Ok(then)
    }
}

impl Side<'_> {
    /// To a date, or else to the one before that of `now`. It gives the slicer and that date.
    fn move_to(&mut self, typed: Option<&str>, now: &Side<'_>) -> Result<(String, String)> {
        let name = self.cube.date_slicer().map_err(|_| {
            fault!("the cube `{}` has no business date; say what to compare with, by `from` and a version, tag or branch", self.cube.name)
        })?;
        let (named, own) =
            (std::slice::from_ref(&name), now.cube.values_within(&name, &now.conditions)?);
        let ([today], false) = (&own[..], now.levels.iter().any(|level| is_of(&level.expr, named)))
        else {
            return Err(fault!(
                "two dates are compared, so `{name}` must have one value; fix it with `where`, and leave it out of `by`"
            ));
        };
        self.conditions = self.cube.free_of(&self.conditions, named)?;
        let date = match typed {
            Some(text) => ScalarValue::try_from_string(
                text.to_owned(),
                &ident(&name).get_type(&self.cube.columns)?,
            )?,
            None => {
                let earlier = self
                    .cube
                    .values_within(&name, &self.conditions)?
                    .into_iter()
                    .rfind(|date| date < today);
                earlier.ok_or_else(|| {
                    fault!(
                        "no `{name}` before {today} has data; say what to compare with, by `from`"
                    )
                })?
            }
        };
        self.conditions.push(ident(&name).eq(lit(date.clone())));
        Ok((name, date.to_string()))
    }

    /// A slice that was never loaded is not one with no risk.
    fn check_has_rows(&self, when: &str) -> Result<()> {
        let mut is_empty = self.cube.slices_within(&self.conditions)?.is_empty();
        for id in self.cube.added_slicers() {
            is_empty |= self
                .cube
                .values_within(&self.cube.table.info.schema.columns[id].name, &self.conditions)?
                .is_empty();
        }
        match is_empty {
            true => Err(fault!(
                "`{}` has no rows in this slice{when}, so there is nothing to compare; choose another with `where` or `from`",
                self.cube.spec.table
            )),
            false => Ok(()),
        }
    }
}
