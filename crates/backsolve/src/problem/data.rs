//! Reads the tables under [[data]] into series.

use super::columns::{Sheet, constant};
use super::points::Points;
use super::scope::Parameter;
use super::series::{Role, Series, Sigma};
use super::spec::{Data, Name};
use super::{Problem, Quantity};
use crate::error::{Error, listed, suggestion};
use formula::Uses;
use table::Reading;

impl Problem {
    /// Reads one table, and adds its series and a note of the columns that it leaves unused.
    pub(super) fn read_data(&mut self, data: &Data, best_fidelity: i64) -> Result<(), Error> {
        if let Some(density) = &data.density {
            self.tabulate(density, &data.file)?;
        }
        let sheet = Sheet::open(&mut self.source, &data.file, Sheet::names(&self.spec))?;
        let mut used = Vec::new();
        let given = self.read_settings(&sheet, &data.at, &mut used)?;
        let kept = match &data.filter {
            Some(filter) => {
                self.evaluate_on_rows(filter, &sheet, &given, &mut used)?.iter().map(|&value| value != 0.0).collect()
            }
            None => vec![true; sheet.table.rows()],
        };
        let mut observed = Vec::new();
        for quantity in self.observables() {
            observed.extend(sheet.find(&quantity.name)?.map(|column| (quantity.clone(), column)));
        }
        for Name { name, origin } in data.sigma.iter().filter_map(|sigma| sigma.0.as_ref()) {
            if observed.iter().all(|(quantity, _)| quantity.name != *name) {
                return Err(origin.error(
                    &self.source,
                    format!("this table does not observe `{name}`"),
                    format!("it observes {}", listed(observed.iter().map(|pair| &pair.0.name))),
                ));
            }
        }
        // A state's column is an argument, not a reading, in a table that does not say where it was taken.
        let lacks = |quantity: &Quantity| {
            self.needs(quantity.formula).into_iter().find(|needed| given.column(needed.symbol).is_none()).cloned()
        };
        let mut with_states = given.clone();
        for (quantity, column) in observed.iter().filter(|(quantity, _)| lacks(quantity).is_some()) {
            if let Some(state) = self.scope.named(&quantity.name) {
                with_states.set(state.symbol, sheet.values(&self.scope, &quantity.name, *column)?);
            }
        }
        let direct = |quantity: &Quantity| {
            self.scope.named(&quantity.name).is_none() && self.is_direct(quantity.formula, &with_states)
        };
        let has_law = observed.iter().any(|(quantity, _)| lacks(quantity).is_some() && direct(quantity));
        let mut reads = Vec::new();
        for (quantity, column) in observed {
            used.push(column);
            match lacks(&quantity) {
                None => reads.push((quantity, column, &given)),
                Some(_) if direct(&quantity) => reads.push((quantity, column, &with_states)),
                Some(_) if has_law && self.scope.named(&quantity.name).is_some() => {}
                Some(missing) => {
                    let mut error =
                        sheet.require(&missing.name).err().unwrap_or_else(|| Error::input("a column is missing", ""));
                    error.diagnostics[0].remedy +=
                        &format!(", or give one value for every row with at = {{ {} = ... }}", missing.name);
                    return Err(data.file.origin.locate(&self.source, error));
                }
            }
        }
        let before = self.series.len();
        for (quantity, column, points) in reads {
            let series = self.read_series(data, &sheet, &quantity, column, points, &kept, &mut used)?;
            let series = series.map(|series| self.with_role(series, data, best_fidelity));
            self.series.extend(series);
        }
        if self.series.len() == before {
            return Err(self.nothing_observed(data, &sheet));
        }
        let unused: Vec<&String> = sheet
            .table
            .headings()
            .iter()
            .enumerate()
            .filter(|pair| !used.contains(&pair.0))
            .map(|pair| pair.1)
            .collect();
        for heading in unused.iter().filter(|heading| self.spec.has_formula(heading)) {
            self.warnings.push(format!("{} has a column `{heading}`, but [define] gives that name its value. To use the column, list it under `inputs`.", data.file.file));
        }
        self.unused.push((data.file.file.clone(), unused.into_iter().cloned().collect()));
        Ok(())
    }

    /// The coordinates and inputs that a table gives, by its columns or by `at`.
    pub(crate) fn read_settings(
        &self,
        sheet: &Sheet,
        at: &[(Name, toml::Value)],
        used: &mut Vec<usize>,
    ) -> Result<Points, Error> {
        let mut points = Points::new(sheet.table.rows());
        for (Name { name, origin }, value) in at {
            let Some(variable) = self.scope.settings().find(|variable| variable.name == *name) else {
                let remedy = suggestion(name, self.scope.settings().map(|variable| &variable.name[..]));
                return Err(origin.error(
                    &self.source,
                    format!("`{name}` is not a coordinate or an input"),
                    remedy.unwrap_or("declare it under [domain] or `inputs`".into()),
                ));
            };
            if sheet.table.headings().contains(name) && sheet.find(name)?.is_some() {
                return Err(origin.error(
                    &self.source,
                    format!("`{name}` is given both here and as a column"),
                    format!("remove one; to pick rows, write where = \"{name} == ...\""),
                ));
            }
            let number = constant(&self.scope, name, value).ok_or_else(|| {
                origin.error(&self.source, format!("`{name}` needs a number"), "write it without quotes")
            })?;
            points.set(variable.symbol, vec![number; points.rows]);
        }
        for variable in self.scope.settings() {
            if points.column(variable.symbol).is_none()
                && let Some(column) = sheet.find(&variable.name)?
            {
                points.set(variable.symbol, sheet.values(&self.scope, &variable.name, column)?);
                used.push(column);
            }
        }
        Ok(points)
    }

    fn nothing_observed(&self, data: &Data, sheet: &Sheet) -> Error {
        let names: Vec<&str> = self.observables().map(|quantity| &quantity.name[..]).collect();
        let message = format!(
            "{} has no readings of a state or a formula; its headings are {}",
            data.file.file,
            listed(sheet.table.headings().iter().take(30))
        );
        let remedy = match (&data.filter, names.first()) {
            (Some(_), _) => "check that `where` leaves some rows".into(),
            (_, _) if names.iter().any(|name| sheet.find(name).is_ok_and(|column| column.is_some())) => {
                "their cells are all empty".into()
            }
            (_, Some(first)) => format!(
                "name the heading with columns = {{ {first} = \"...\" }}; a table can observe {}",
                listed(names.iter().take(12))
            ),
            _ => "no state or formula depends on an unknown".into(),
        };
        data.file.origin.error(&self.source, message, remedy)
    }

    #[allow(clippy::too_many_arguments)]
    fn read_series(
        &mut self,
        data: &Data,
        sheet: &Sheet,
        quantity: &Quantity,
        column: usize,
        given: &Points,
        kept: &[bool],
        used: &mut Vec<usize>,
    ) -> Result<Option<Series>, Error> {
        let readings = sheet.table.readings(column)?;
        let rows: Vec<usize> =
            (0..readings.len()).filter(|&row| kept[row] && readings[row] != Reading::Missing).collect();
        let (values, censoring): (Vec<f64>, Vec<i8>) = (rows.iter())
            .map(|&row| match readings[row] {
                Reading::Below(limit) => (limit, 1),
                Reading::Above(limit) => (limit, -1),
                Reading::Value(value) => (value, 0),
                Reading::Missing => (f64::NAN, 0),
            })
            .unzip();
        if let Some(k) = values.iter().position(|&value| data.log && value <= 0.0) {
            let message = format!("`{}` is {}, which has no logarithm", quantity.name, values[k]);
            return Err(sheet.row_error(
                rows[k],
                message,
                "empty the cell, write a detection limit as <0.005, or remove log = true",
            ));
        }
        if let Some(k) = values.iter().position(|value| value.abs() > 1e100) {
            return Err(sheet.row_error(
                rows[k],
                format!("`{}` is {:e}, too large to be a reading", quantity.name, values[k]),
                "empty the cell if it stands for a missing value",
            ));
        }
        let points = given.select(&rows);
        self.check_points(&points, quantity.formula, true)
            .map_err(|(k, message, remedy)| sheet.row_error(rows[k], message, remedy))?;
        let stated = data.sigma.iter().find(|sigma| sigma.0.as_ref().is_none_or(|name| name.name == quantity.name));
        let pick = |all: &[f64]| rows.iter().map(|&row| all[row]).collect::<Vec<f64>>();
        let sigma = match stated {
            None => Sigma::Unstated,
            Some((_, _, heading))
                if !heading.is_empty()
                    && let Some(own) = sheet.table.find(heading, &[&quantity.name])?.filter(|&own| own != column) =>
            {
                used.push(own);
                Sigma::Stated(pick(&sheet.table.numbers(own)?))
            }
            Some((_, formula, _)) => {
                let remedy = format!(
                    "sigma is a number, a formula such as \"0.05*{}\", or one of the headings {}",
                    quantity.name,
                    listed(sheet.table.headings().iter().take(30))
                );
                let explained = |mut error: Error| {
                    error.diagnostics.iter_mut().for_each(|diagnostic| diagnostic.remedy.clone_from(&remedy));
                    error
                };
                let formula = formula.as_ref().map_err(|error| explained(error.clone()))?;
                let value = self.scope.graph.fresh(Uses::NOTHING);
                let (id, columns) =
                    self.lower_on_rows(formula, sheet, given, &[(&quantity.name, value)], used).map_err(explained)?;
                match self.scope.graph.reads(id, value) {
                    true => Sigma::Formula {
                        formula: id,
                        value,
                        columns: columns.into_iter().map(|(id, all)| (id, pick(&all))).collect(),
                    },
                    false => Sigma::Stated(pick(&super::points::evaluate(&self.scope.graph, id, &columns, given.rows))),
                }
            }
        };
        if let Some(k) =
            self.sigmas(&sigma, &values).iter().flatten().position(|sigma| !(*sigma > 0.0 && sigma.is_finite()))
        {
            return Err(sheet.row_error(
                rows[k],
                format!("the sigma of `{}` is empty or not above 0", quantity.name),
                "give every reading a positive error, or leave `sigma` out to have it estimated",
            ));
        }
        let realisations =
            if self.has_random_unknowns() { realisations(data, sheet, &rows, used)? } else { Vec::new() };
        let lines = rows.iter().map(|&row| sheet.table.line(row)).collect();
        let shown = |(name, value): &(Name, toml::Value)| format!(" at {} = {value}", name.name);
        let (file, origin) =
            (data.file.file.clone() + &data.at.iter().map(shown).collect::<String>(), data.file.origin.clone());
        let series = Series {
            file,
            origin,
            quantity: quantity.name.clone(),
            formula: quantity.formula,
            points,
            values,
            censoring,
            lines,
            realisations,
            sigma,
            log: data.log,
            tolerant: false,
            role: Role::Fit,
            fidelity: data.fidelity,
        };
        Ok((!rows.is_empty()).then_some(series))
    }

    /// A sensor with a linear relation to the truth reads it through a gain and an offset of its own.
    fn with_role(&mut self, mut series: Series, data: &Data, best_fidelity: i64) -> Series {
        if data.validate {
            series.role = Role::Validate;
        } else if data.linear_relation {
            let [gain, offset] = [("gain", 1.0), ("offset", 0.0)].map(|(what, guess)| {
                let name = format!("{what} of {} in {}", series.quantity, series.file);
                self.scope.parameter(Parameter {
                    name,
                    guess,
                    range: [f64::NEG_INFINITY, f64::INFINITY],
                    prior: None,
                    declared: None,
                    function: None,
                })
            });
            let scaled = self.scope.graph.multiply(gain, series.formula);
            series.formula = self.scope.graph.add(scaled, offset);
        } else if data.fidelity < best_fidelity {
            series.role = Role::LowFidelity;
        }
        series
    }
}

/// Rows with one label in a `sample` column are one realisation, in whichever table. Otherwise each row is one.
fn realisations(data: &Data, sheet: &Sheet, rows: &[usize], used: &mut Vec<usize>) -> Result<Vec<String>, Error> {
    let column = sheet.find("sample")?;
    used.extend(column);
    // Two densities say nothing of each other, even where their formulas agree.
    let table = if data.density.is_some() {
        format!("{:?}", data.file.origin)
    } else {
        format!("{} {:?}", data.file.file, data.file.sheet)
    };
    let name = |&row: &usize| match column.map(|column| sheet.table.text(row, column)) {
        None => Ok(format!("{row}\n{table}")),
        Some(label) if label.is_empty() => {
            Err(sheet.row_error(row, "this row has no `sample`".into(), "fill the cell"))
        }
        Some(label) => Ok(label.into_owned()),
    };
    rows.iter().map(name).collect()
}
