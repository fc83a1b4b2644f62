//! A cube's parameters, such as `$confidence`: their defaults, and what a query sets them to.

use std::cell::Cell;

use cellcube_cube::model::{CubeParameter, CubeSpec};
use cellcube_cube::{quoted, suggestion};
use datafusion::logical_expr::{Expr, lit};

use super::{Result, fault};

pub(super) const CURRENCY: &str = "currency";

pub(super) struct Parameters(Vec<Parameter>);

struct Parameter {
    own: CubeParameter,
    /// By its default, so that no value turns a division into one of integers.
    is_whole: bool,
    is_given: bool,
    is_used: Cell<bool>,
}

/// Those of the model, and those that every cube has.
pub(super) fn defaults(spec: &CubeSpec) -> Vec<CubeParameter> {
    let base = spec.rates.as_ref().map(|rates| (CURRENCY, &*rates.base, false));
    let usual = [("confidence", "0.99", true), ("method", "linear", false)].into_iter().chain(base);
    let usual = usual.filter(|(name, ..)| spec.parameters.iter().all(|own| own.name != *name));
    let usual = usual.map(|(name, value, is_number)| CubeParameter {
        name: name.to_owned(),
        value: value.to_owned(),
        is_number,
    });
    spec.parameters.iter().cloned().chain(usual).collect()
}

impl Parameters {
    pub fn new(spec: &CubeSpec, given: &[(String, String)]) -> Result<Self> {
        let unset = |own: CubeParameter| Parameter {
            is_whole: own.value.parse::<i64>().is_ok(),
            own,
            is_given: false,
            is_used: Cell::new(false),
        };
        let mut all = Self(defaults(spec).into_iter().map(unset).collect());
        for (name, value) in given {
            let place = all.place(name)?;
            let (Parameter { own, is_given, .. }, value) = (&mut all.0[place], value.trim());
            if std::mem::replace(is_given, true) {
                return Err(fault!("the parameter `{}` is given twice; give it once", own.name));
            }
            if own.is_number && !value.parse().is_ok_and(f64::is_finite) {
                return Err(fault!(
                    "`{}` is a number, such as {}, and cannot be {}",
                    own.name,
                    own.value,
                    quoted(value)
                ));
            }
            value.clone_into(&mut own.value);
        }
        Ok(all)
    }

    fn place(&self, typed: &str) -> Result<usize> {
        let name = typed.trim().trim_start_matches('$').to_lowercase();
        self.0.iter().position(|parameter| parameter.own.name == name).ok_or_else(|| {
            let hint = match &*name {
                CURRENCY => "it comes with `rates` in the model".to_owned(),
                _ => suggestion(&name, self.0.iter().map(|parameter| &*parameter.own.name)),
            };
            fault!("the cube has no parameter {}; {hint}", quoted(&name))
        })
    }

    /// It then counts as used.
    pub fn get(&self, name: &str) -> Result<&CubeParameter> {
        let parameter = &self.0[self.place(name)?];
        parameter.is_used.set(true);
        Ok(&parameter.own)
    }

    pub fn literal(&self, name: &str) -> Result<Expr> {
        let CubeParameter { value, is_number, .. } = self.get(name)?;
        let is_whole = self.0[self.place(name)?].is_whole;
        let whole = value.parse::<i64>().ok().filter(|_| is_whole);
        let number = || whole.map(lit).or(value.parse::<f64>().map(lit).ok());
        Ok(is_number.then(number).flatten().unwrap_or_else(|| lit(value)))
    }

    pub fn used(&self) -> Vec<(String, String)> {
        let used = self.0.iter().filter(|parameter| parameter.is_used.get());
        used.map(|Parameter { own, .. }| (own.name.clone(), own.value.clone())).collect()
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let idle = self.0.iter().filter(|parameter| parameter.is_given && !parameter.is_used.get());
        idle.map(|Parameter { own, .. }| {
            format!("`{0}` was set, but none of these measures uses ${0}", own.name)
        })
    }
}
