//! An observed law that is given as a formula. It becomes a table of its quantiles, and is then read like samples.

use super::Problem;
use super::entry::{Entry, Formula};
use super::lower::Lowering;
use super::spec::{File, Name};
use crate::error::Error;
use formula::{Symbol, Uses};
use table::{Column, Table};

const QUANTILES: usize = 2048;
/// The mass is sought between these powers of ten on both sides of zero, and then on ever finer grids.
const DECADES: [f64; 2] = [-20.0, 20.0];
const GRID: usize = 8000;
const ZOOMS: usize = 4;
/// The share of the mass in each tail that a finer grid leaves out.
const TAIL: f64 = 1e-7;

#[derive(Clone, Debug)]
pub struct Density {
    quantity: Name,
    formula: Formula,
    logarithmic: bool,
}

impl Density {
    /// The density of an entry under [[data]], if it has one, and the name of the table that will stand for it.
    pub(super) fn read(entry: &Entry) -> Result<Option<(Density, File)>, Error> {
        let Some(key) = ["density", "log_density"].into_iter().find(|key| entry.get(key).is_some()) else {
            return Ok(None);
        };
        entry.allow(&[key, "observe", "at", "sigma", "log"])?;
        let (observe, formula) = (entry.require("observe", "observe = \"u\"")?, entry.require(key, "")?);
        let quantity = Name { name: observe.string()?, origin: observe.origin.clone() };
        let text = formula.value.as_str().unwrap_or_default();
        let file = format!("{key}({}) = {text}", quantity.name);
        let file = File { file, sheet: None, columns: Vec::new(), origin: formula.origin.clone() };
        Ok(Some((Density { quantity, formula: formula.formula()?, logarithmic: key != "density" }, file)))
    }
}

impl Problem {
    pub(super) fn tabulate(&mut self, density: &Density, file: &File) -> Result<(), Error> {
        let Density { quantity: Name { name, origin }, formula, logarithmic } = density;
        if !self.has_random_unknowns() {
            return Err(formula.error(&self.source, "a density needs a random unknown", "add random = true to one"));
        }
        if self.quantities.iter().all(|quantity| quantity.name != *name) {
            return Err(origin.error(&self.source, format!("`{name}` is not a state or a formula"), "name one"));
        }
        let value = self.scope.graph.fresh(Uses::NOTHING);
        let id = Lowering::new(&mut self.scope, &self.source, &self.spec).formula(formula, &[(name, value)])?;
        let refuse = |message: &str, remedy: &str| formula.error(&self.source, message, remedy);
        let graph = &self.scope.graph;
        if !graph.reads(id, value) || graph.symbols(&[id]).iter().any(|own| !matches!(own.0, Symbol::Fresh(..))) {
            return Err(refuse(&format!("a density is a formula of `{name}` alone"), "use it and known numbers"));
        }
        let power = |k: usize| 10_f64.powf(DECADES[0] + (DECADES[1] - DECADES[0]) * k as f64 / (4 * GRID) as f64);
        let mut grid: Vec<f64> = (0..=4 * GRID).rev().map(|k| -power(k)).chain((0..=4 * GRID).map(power)).collect();
        let mut quantiles = Vec::new();
        for zoom in 0..ZOOMS {
            let mut heights = super::points::evaluate(graph, id, &[(value, grid.clone())], grid.len());
            if *logarithmic {
                let top = heights.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                heights.iter_mut().for_each(|height| *height = (*height - top).exp());
            }
            let bounded =
                format!("confine it, as in if({name} > 0, ..., {})", if *logarithmic { "-1e300" } else { "0" });
            if heights.iter().any(|&height| height < 0.0) {
                return Err(refuse("this density is negative in places", &bounded));
            }
            // Where the formula is undefined, as a logarithm is below zero, there is no mass.
            let mut masses = vec![0.0];
            for (x, height) in grid.windows(2).zip(heights.windows(2)) {
                masses.push(masses[masses.len() - 1] + (x[1] - x[0]) * 0.5 * (height[0].max(0.0) + height[1].max(0.0)));
            }
            let total = masses[masses.len() - 1];
            let cell = |share: f64| masses.partition_point(|&mass| mass < share * total).clamp(1, grid.len() - 1);
            let at = |share: f64| {
                let k = cell(share);
                grid[k - 1] + (grid[k] - grid[k - 1]) * (share * total - masses[k - 1]) / (masses[k] - masses[k - 1])
            };
            if !(total > 0.0 && total.is_finite()) || (zoom == 0 && at(1e-3).abs().max(at(0.999).abs()) > 1e19) {
                return Err(refuse("this density has no finite, positive mass", &bounded));
            }
            quantiles = (0..QUANTILES).map(|k| at((k as f64 + 0.5) / QUANTILES as f64)).collect();
            let [low, high] = [grid[cell(TAIL) - 1], grid[cell(1.0 - TAIL)]];
            // Even steps span the gaps between modes, and the quantiles follow peaks and heavy tails.
            let even = (0..=GRID).map(|k| low + (high - low) * k as f64 / GRID as f64);
            let kept = grid.iter().copied().filter(|x| (low..=high).contains(x)).step_by(4);
            grid = estimate::empirical::sorted(even.chain(kept).chain(quantiles.iter().copied()).collect());
        }
        let table = Table::from_columns(&file.file, vec![(name.clone(), Column::Numbers(quantiles))])?;
        self.source = self.source.clone().with_table(&file.file, table);
        Ok(())
    }
}
