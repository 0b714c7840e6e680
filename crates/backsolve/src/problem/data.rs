//! Reads the tables under [[data]] into series.

use super::columns::{Sheet, constant};
use super::points::Points;
use super::scope::{Parameter, Variable};
use super::series::{Role, Series, Sigma, value_and_side};
use super::spec::{Data, Name, StatedSigma};
use super::{Problem, Quantity};
use crate::error::{Error, listed, suggestion};
use formula::Uses;
use table::Reading;

/// A column of readings, with the point of every row of its table.
struct Observed {
    quantity: Quantity,
    column: usize,
    points: Points,
}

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
        let observed = self.observed_columns(data, &sheet)?;
        used.extend(observed.iter().map(|own| own.1));
        let before = self.series.len();
        for observed in self.with_points(data, &sheet, observed, &given)? {
            let series = self.read_series(data, &sheet, &observed, &kept, &mut used)?;
            let series = series.map(|series| self.with_role(series, data, best_fidelity));
            self.series.extend(series);
        }
        if self.series.len() == before {
            return Err(self.nothing_observed(data, &sheet));
        }
        self.note_unused(&data.file.file, &sheet, &used);
        Ok(())
    }

    /// The quantities that have a column. `sigma` may name no others.
    fn observed_columns(&self, data: &Data, sheet: &Sheet) -> Result<Vec<(Quantity, usize)>, Error> {
        let mut observed = Vec::new();
        for quantity in self.observables() {
            observed.extend(sheet.find(&quantity.name)?.map(|column| (quantity.clone(), column)));
        }
        for Name { name, origin } in data.sigma.iter().filter_map(|sigma| sigma.quantity.as_ref()) {
            if observed.iter().all(|(quantity, _)| quantity.name != *name) {
                let remedy = format!("it observes {}", listed(observed.iter().map(|pair| &pair.0.name)));
                return Err(origin.error(&self.source, format!("this table does not observe `{name}`"), remedy));
            }
        }
        Ok(observed)
    }

    /// Gives each observed column its points. In a table that does not say where it was taken, a state's column is an
    /// argument of a law, and not a reading.
    fn with_points(
        &self,
        data: &Data,
        sheet: &Sheet,
        observed: Vec<(Quantity, usize)>,
        given: &Points,
    ) -> Result<Vec<Observed>, Error> {
        let lacks = |quantity: &Quantity| {
            self.needs(quantity.formula).into_iter().find(|needed| given.column(needed.symbol).is_none())
        };
        let mut with_states = given.clone();
        for (quantity, column) in observed.iter().filter(|(quantity, _)| lacks(quantity).is_some()) {
            if let Some(state) = self.scope.named(&quantity.name) {
                with_states.set(state.symbol, sheet.values(&self.scope, &quantity.name, *column)?);
            }
        }
        let is_state = |quantity: &Quantity| self.scope.named(&quantity.name).is_some();
        let is_law = |quantity: &Quantity| !is_state(quantity) && self.is_direct(quantity.formula, &with_states);
        let has_law = observed.iter().any(|(quantity, _)| lacks(quantity).is_some() && is_law(quantity));
        let mut placed = Vec::new();
        for (quantity, column) in observed {
            let points = match lacks(&quantity) {
                None => given.clone(),
                Some(_) if is_law(&quantity) => with_states.clone(),
                Some(_) if has_law && is_state(&quantity) => continue,
                Some(Variable { name, .. }) => {
                    let mut error =
                        sheet.require(name).err().unwrap_or_else(|| Error::input("a column is missing", ""));
                    error.diagnostics[0].remedy +=
                        &format!(", or give one value for every row with at = {{ {name} = ... }}");
                    return Err(data.file.origin.locate(&self.source, error));
                }
            };
            placed.push(Observed { quantity, column, points });
        }
        Ok(placed)
    }

    fn note_unused(&mut self, file: &str, sheet: &Sheet, used: &[usize]) {
        let headings = sheet.table.headings().iter().enumerate();
        let unused: Vec<String> = headings.filter(|own| !used.contains(&own.0)).map(|own| own.1.clone()).collect();
        for heading in unused.iter().filter(|heading| self.spec.has_formula(heading)) {
            self.warnings.push(format!(
                "{file} has a column `{heading}`, but [define] gives that name its value. \
                 To use the column, list it under `inputs`."
            ));
        }
        self.unused.push((file.into(), unused));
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

    /// The readings in the rows that are `kept`; none if their cells are all empty.
    fn read_series(
        &mut self,
        data: &Data,
        sheet: &Sheet,
        observed: &Observed,
        kept: &[bool],
        used: &mut Vec<usize>,
    ) -> Result<Option<Series>, Error> {
        let (Quantity { name, formula }, readings) = (&observed.quantity, sheet.table.readings(observed.column)?);
        let rows: Vec<usize> =
            (0..readings.len()).filter(|&row| kept[row] && readings[row] != Reading::Missing).collect();
        let (values, censoring): (Vec<f64>, Vec<i8>) = rows.iter().map(|&row| value_and_side(readings[row])).unzip();
        let refuse = |k: usize, message: String, remedy: &str| Err(sheet.row_error(rows[k], message, remedy));
        if let Some(k) = values.iter().position(|&value| data.log && value <= 0.0) {
            let remedy = "empty the cell, write a detection limit as <0.005, or remove log = true";
            return refuse(k, format!("`{name}` is {}, which has no logarithm", values[k]), remedy);
        }
        if let Some(k) = values.iter().position(|value| value.abs() > 1e100) {
            let remedy = "empty the cell if it stands for a missing value";
            return refuse(k, format!("`{name}` is {:e}, too large to be a reading", values[k]), remedy);
        }
        let points = observed.points.select(&rows);
        if let Err((k, message, remedy)) = self.check_points(&points, *formula, true) {
            return refuse(k, message, &remedy);
        }
        let sigma = self.read_sigma(data, sheet, observed, used)?.select(&rows);
        let is_bad = |sigma: &f64| !(*sigma > 0.0 && sigma.is_finite());
        if let Some(k) = self.sigmas(&sigma, &values).iter().flatten().position(is_bad) {
            let remedy = "give every reading a positive error, or leave `sigma` out to have it estimated";
            return refuse(k, format!("the sigma of `{name}` is empty or not above 0"), remedy);
        }
        let realisations =
            if self.has_random_unknowns() { realisations(data, sheet, &rows, used)? } else { Vec::new() };
        let settings: String = data.at.iter().map(|(name, value)| format!(" at {} = {value}", name.name)).collect();
        let series = Series {
            file: data.file.file.clone() + &settings,
            origin: data.file.origin.clone(),
            quantity: name.clone(),
            formula: *formula,
            points,
            values,
            censoring,
            lines: rows.iter().map(|&row| sheet.table.line(row)).collect(),
            realisations,
            sigma,
            log: data.log,
            tolerant: false,
            role: Role::Fit,
            fidelity: data.fidelity,
        };
        Ok((!rows.is_empty()).then_some(series))
    }

    /// The error of a quantity in every row of the table: from a column if `sigma` is a heading, and else by formula.
    fn read_sigma(
        &mut self,
        data: &Data,
        sheet: &Sheet,
        observed: &Observed,
        used: &mut Vec<usize>,
    ) -> Result<Sigma, Error> {
        let name = &observed.quantity.name;
        let applies = |sigma: &&StatedSigma| sigma.quantity.as_ref().is_none_or(|own| own.name == *name);
        let Some(stated) = data.sigma.iter().find(applies) else { return Ok(Sigma::Unstated) };
        if !stated.heading.is_empty()
            && let Some(column) = sheet.table.find(&stated.heading, &[name])?.filter(|&own| own != observed.column)
        {
            used.push(column);
            return Ok(Sigma::Stated(sheet.table.numbers(column)?));
        }
        let headings = listed(sheet.table.headings().iter().take(30));
        let remedy = format!("sigma is a number, a formula such as \"0.05*{name}\", or one of the headings {headings}");
        let explained = |mut error: Error| {
            error.diagnostics.iter_mut().for_each(|diagnostic| diagnostic.remedy.clone_from(&remedy));
            error
        };
        let written = stated.formula.as_ref().map_err(|error| explained(error.clone()))?;
        let value = self.scope.graph.fresh(Uses::NOTHING);
        let (formula, columns) =
            self.lower_on_rows(written, sheet, &observed.points, &[(name, value)], used).map_err(explained)?;
        Ok(if self.scope.graph.reads(formula, value) {
            Sigma::Formula { formula, value, columns }
        } else {
            Sigma::Stated(super::points::evaluate(&self.scope.graph, formula, &columns, observed.points.rows))
        })
    }

    /// Results list unknowns by name, so sensors that share a file, by `where` or by `sheet`, are numbered.
    fn sensor_name(&self, series: &Series) -> String {
        let first = format!("{} in {}", series.quantity, series.file);
        let (mut name, mut count) = (first.clone(), 1);
        while self.scope.parameters.iter().any(|own| own.name.strip_prefix("gain of ") == Some(&name[..])) {
            count += 1;
            name = format!("{first} ({count})");
        }
        name
    }

    /// A sensor with a linear relation to the truth reads it through a gain and an offset of its own.
    fn with_role(&mut self, mut series: Series, data: &Data, best_fidelity: i64) -> Series {
        if data.validate {
            series.role = Role::Validate;
        } else if data.linear_relation {
            let sensor = self.sensor_name(&series);
            let [gain, offset] = [("gain", 1.0), ("offset", 0.0)].map(|(what, guess)| {
                let name = format!("{what} of {sensor}");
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
