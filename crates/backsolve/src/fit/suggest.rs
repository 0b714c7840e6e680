//! The next rows to run for a surrogate, and in which table.

use estimate::design::{rounded, scattered};
use fusion::{Goal, Points};

use super::inputs::{Scale, spans};
use super::surrogate::{Model, Surrogate};
use crate::error::listed;
use crate::suggest::{Outlook, Request, Suggestion, unknown_name};
use crate::{Column, Error, Table};

/// The points over which the uncertainty is summed, those that are chosen among, and the most of a user's own.
const REFERENCE_POINTS: usize = 400;
const CANDIDATES: usize = 600;
const MOST_CANDIDATES: usize = 5000;

impl Surrogate {
    /// The rows that would most shrink the sd over the inputs' range, for their cost; best first.
    pub fn suggest(&self, request: &Request) -> Result<Suggestion, Error> {
        let numeric = self.inputs.iter().filter(|input| !matches!(input.scale, Scale::Labels(_)));
        request.check(&numeric.map(|input| &input.name[..]).collect::<Vec<_>>())?;
        if !request.observe.is_empty() {
            return Err(Error::input("a row of a fit holds all its targets", "name those that matter with --for"));
        }
        let costs = self.costs(request)?;
        let names: Vec<&str> = self.targets.iter().map(|target| &target.name[..]).collect();
        if let Some(stray) = request.aims.iter().find(|aim| !names.contains(&&aim[..])) {
            return Err(unknown_name(stray, "a target", &names));
        }
        let reference = self.scattered(REFERENCE_POINTS, request, 0.0)?;
        let candidates = self.candidates(request)?;
        let aimed: Vec<_> =
            self.targets.iter().filter(|own| request.aims.is_empty() || request.aims.contains(&own.name)).collect();
        let (mut goals, mut owners, mut warnings): (Vec<Goal>, Vec<usize>, _) = (Vec::new(), Vec::new(), Vec::new());
        for (owner, target) in aimed.iter().enumerate() {
            let depth = |table: usize| {
                target.levels.iter().rev().position(|level| level.0 == table).filter(|_| costs[table].is_some())
            };
            let tables: Vec<_> = (0..costs.len())
                .map(|table| depth(table).map(|depth| (depth, target.levels[target.levels.len() - 1 - depth].1)))
                .collect();
            let (own, open) = match &target.model {
                Model::Numbers(numbers) => {
                    (vec![numbers.regressor.goal(tables.clone())], numbers.regressor.open_levels())
                }
                Model::Labels(_, classifier) => classifier.goals(&tables),
            };
            let named = self.tables.iter().zip(tables);
            let hidden: Vec<&String> =
                named.filter(|(_, fitted)| fitted.is_some_and(|(depth, _)| depth >= open)).map(|own| own.0).collect();
            if !hidden.is_empty() {
                let (hidden, name) = (listed(hidden), &target.name);
                warnings.push(format!(
                    "A network cannot tell what more rows of {hidden} would do for `{name}`; --method gp can."
                ));
            }
            owners.extend(own.iter().map(|_| owner));
            goals.extend(own);
        }
        let (picks, left) = fusion::plan(&goals, [&reference, &candidates], &costs, request.count);
        let outlook = aimed.iter().enumerate().map(|(owner, target)| {
            let shares: Vec<f64> = left.iter().zip(&owners).filter(|own| *own.1 == owner).map(|own| *own.0).collect();
            let (name, sd) = match &target.model {
                Model::Numbers(numbers) => {
                    let squares: f64 = numbers.regressor.predict(&reference).sd.iter().map(|sd| sd * sd).sum();
                    (
                        format!("{}{}", if numbers.log { "ln " } else { "" }, target.name),
                        (squares / REFERENCE_POINTS as f64).sqrt(),
                    )
                }
                Model::Labels(..) => (format!("{}, relative", target.name), 1.0),
            };
            (name, Outlook { sd: Some(sd), sd_after: Some(sd * shares.iter().sum::<f64>() / shares.len() as f64) })
        });
        let chosen = || picks.iter().map(|pick| pick.point);
        let mut columns: Vec<(String, Column)> = spans(&self.inputs)
            .map(|(input, span)| (input.name.clone(), input.decode(&candidates[span], chosen())))
            .collect();
        columns.extend([
            ("for table".into(), Column::Text(picks.iter().map(|pick| self.tables[pick.table].clone()).collect())),
            ("sd falls by".into(), Column::Numbers(picks.iter().map(|pick| pick.gain).collect())),
        ]);
        let findings = match (request.costs.is_empty(), self.tables.len()) {
            (false, _) => {
                vec![format!("Together they cost {}.", picks.iter().filter_map(|pick| costs[pick.table]).sum::<f64>())]
            }
            (_, 1) => Vec::new(),
            _ => vec!["With --costs, rows of the cheaper tables are weighed too.".into()],
        };
        Ok(Suggestion {
            table: Table::from_columns("suggestions", columns)?,
            outlook: outlook.collect(),
            findings,
            warnings,
        })
    }

    /// The points to choose among: the user's, or else scattered ones.
    fn candidates(&self, request: &Request) -> Result<Points, Error> {
        let Some(table) = &request.among else { return self.scattered(CANDIDATES, request, 0.04) };
        if !(1..=MOST_CANDIDATES).contains(&table.rows()) {
            let message = format!("{} has {} points to choose among", table.name(), table.rows());
            return Err(Error::input(message, format!("give 1 to {MOST_CANDIDATES}")));
        }
        self.whole_points(table)
    }

    /// The cost of a row of each table that may be run.
    fn costs(&self, request: &Request) -> Result<Vec<Option<f64>>, Error> {
        match request.costs.len() {
            0 => Ok((1..=self.tables.len()).map(|table| (table == self.tables.len()).then_some(1.0)).collect()),
            count if count == self.tables.len() => Ok(request.costs.iter().copied().map(Some).collect()),
            count => Err(Error::input(
                format!("there are {count} costs"),
                format!("give one for each of {}", listed(&self.tables)),
            )),
        }
    }

    fn whole_points(&self, table: &Table) -> Result<Points, Error> {
        let points = self.read_points(table)?;
        match (0..table.rows()).find(|&row| points.iter().any(|column| column[row].is_nan())) {
            Some(row) => Err(Error::input(
                format!("{}, line {}: an input is empty", table.name(), table.line(row)),
                "fill the cell",
            )),
            None => Ok(points),
        }
    }

    /// Points over the inputs' ranges, of which a share lies on each end.
    fn scattered(&self, count: usize, request: &Request, on_end: f64) -> Result<Points, Error> {
        let shares = scattered(count, self.inputs.len(), request.seed.wrapping_add(count as u64));
        let mut points = Points::new();
        for ((input, span), shares) in spans(&self.inputs).zip(shares) {
            let (stated, seen) = (request.range(&input.name), self.region.ranges[span.start]);
            let along = |share: f64, [low, high]: [f64; 2]| {
                low + ((1.0 + 2.0 * on_end) * share - on_end).clamp(0.0, 1.0) * (high - low)
            };
            let value = |share: f64| match &input.scale {
                Scale::Labels(labels) => (share * labels.len() as f64).floor(),
                Scale::Plain => rounded(along(share, stated.unwrap_or(seen)), stated.unwrap_or(seen)),
                Scale::Logarithmic => {
                    let ends = stated.map_or(seen, |ends| ends.map(f64::ln));
                    rounded(along(share, ends).exp(), [0.0, f64::INFINITY]).ln().max(ends[0]).min(ends[1])
                }
            };
            if input.scale == Scale::Logarithmic && stated.is_some_and(|ends| ends[0] <= 0.0) {
                return Err(Error::input(
                    format!("`{}` is fitted by its logarithm", input.name),
                    "give a range above 0",
                ));
            }
            points.extend(input.encode(shares.into_iter().map(value).collect()));
        }
        Ok(points)
    }
}
