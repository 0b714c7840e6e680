//! Formulas of a table's own columns, as `where` and `sigma` are.

use super::Problem;
use super::columns::Sheet;
use super::entry::Formula;
use super::lower::Lowering;
use super::points::Points;
use super::series::value_and_side;
use crate::error::Error;
use formula::{Id, Symbol, Uses};

/// Leaves of a formula, each with its value in every row.
type Columns = Vec<(Id, Vec<f64>)>;

impl Problem {
    pub(super) fn evaluate_on_rows(
        &mut self,
        formula: &Formula,
        sheet: &Sheet,
        given: &Points,
        used: &mut Vec<usize>,
    ) -> Result<Vec<f64>, Error> {
        let (id, columns) = self.lower_on_rows(formula, sheet, given, &[], used)?;
        Ok(super::points::evaluate(&self.scope.graph, id, &columns, given.rows))
    }

    /// A formula of a table's own columns, with the values of its leaves. A label may be named
    /// as it is, as in `well == north`, or in quotes.
    pub(super) fn lower_on_rows(
        &mut self,
        formula: &Formula,
        sheet: &Sheet,
        given: &Points,
        bound: &[(&str, Id)],
        used: &mut Vec<usize>,
    ) -> Result<(Id, Columns), Error> {
        let mut locals = bound.to_vec();
        let mut columns: Columns =
            given.columns.iter().map(|(symbol, values)| (self.scope.graph.symbol(*symbol), values.clone())).collect();
        let names = formula.expr.names();
        // Columns of text share one list of labels, so that any of them can be compared with any label.
        let mut labels = indexmap::IndexSet::new();
        for &name in names.iter().filter(|&&name| bound.iter().all(|local| local.0 != name)) {
            let input = self.scope.settings().find(|own| own.name == name).map(|own| given.column(own.symbol));
            let cells: Vec<String> = match (input, self.scope.labels.of(name), sheet.find(name)?) {
                (Some(Some(codes)), Some(known), _) => {
                    labels.extend(known.iter().cloned());
                    codes.iter().map(|&code| self.scope.labels.label(name, code).unwrap_or_default().into()).collect()
                }
                (None, _, Some(column))
                    if !sheet.table.is_mostly_numeric(column) && sheet.table.readings(column).is_err() =>
                {
                    used.push(column);
                    (0..given.rows).map(|row| sheet.table.text(row, column).into()).collect()
                }
                _ => continue,
            };
            let leaf = self.scope.graph.fresh(Uses::NOTHING);
            locals.push((name, leaf));
            columns.push((leaf, cells.into_iter().map(|cell| labels.insert_full(cell).0 as f64).collect()));
        }
        for (name, label) in &formula.quoted {
            if labels.is_empty() {
                let message = format!("`{label}` is in quotes, but is compared with no column of text");
                return Err(formula.error(&self.source, message, "write numbers without quotes"));
            }
            let (code, is_new) = labels.insert_full(label.clone());
            self.warnings.extend(
                is_new.then(|| format!("`where` names `{label}`, which no row of {} has.", sheet.table.name())),
            );
            locals.push((name, self.scope.graph.constant(code as f64)));
        }
        for &name in &names {
            let is_number = self.spec.has_formula(name) && sheet.find(name)?.is_none();
            if is_number
                || locals.iter().any(|local| local.0 == name)
                || self.scope.settings().any(|variable| variable.name == name)
            {
                continue;
            }
            if let Some(code) = labels.get_index_of(name) {
                locals.push((name, self.scope.graph.constant(code as f64)));
            } else if let Some(column) = sheet.find(name)? {
                let (leaf, readings) = (self.scope.graph.fresh(Uses::NOTHING), sheet.table.readings(column)?);
                locals.push((name, leaf));
                columns.push((leaf, readings.into_iter().map(|reading| value_and_side(reading).0).collect()));
                used.push(column);
            }
        }
        let id = Lowering::new(&mut self.scope, &self.source, &self.spec).formula(formula, &locals)?;
        let graph = &self.scope.graph;
        let is_given = |&(symbol, leaf): &(Symbol, Id)| {
            matches!(symbol, Symbol::Fresh(..)) || columns.iter().any(|column| column.0 == leaf)
        };
        if graph.uses(id).any(Uses::STATE) || !graph.symbols(&[id]).iter().all(is_given) {
            return Err(formula.error(
                &self.source,
                "this formula needs something that the table does not give",
                "use the table's columns and known numbers",
            ));
        }
        Ok((id, columns))
    }
}
