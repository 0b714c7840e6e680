//! The Rust side of `benchmarks/python/overhead.py`. Each line of the input is a call with tabs between its arguments,
//! and is answered with its seconds. The clock runs from columns in memory to columns or estimates in memory.

use backsolve::fit::{Fit, Options};
use backsolve::{Column, Error, Prediction, Problem, Solution, Source, Table};
use std::collections::HashMap;
use std::hint::black_box;
use std::time::Instant;

type Columns = Vec<(String, Column)>;

enum Latest {
    Nothing,
    Solved(Box<Solution>),
    Fitted(Box<Fit>),
}

fn columns(table: &Table, first: usize) -> Columns {
    table.headings().iter().enumerate().skip(first).map(|(k, heading)| (heading.clone(), table.column(k))).collect()
}

/// Makes a call, and returns its result if it has one to predict from.
fn call(verb: &str, argument: &str, mut tables: Vec<Table>, latest: &Latest) -> Result<Option<Latest>, Error> {
    let given = tables.first().map_or(0, |table| table.headings().len());
    let Prediction { table, .. } = match (verb, latest) {
        ("solve", _) => {
            let source = Source::file(argument.as_ref())?.set("data.0.file=data").with_table("data", tables.remove(0));
            return Ok(Some(Latest::Solved(Problem::new(source)?.solve()?.into())));
        }
        ("fit", _) => return Ok(Some(Latest::Fitted(Fit::new(&tables, &Options::default(), &|_| {})?.into()))),
        ("simulate", _) => backsolve::simulate(Source::file(argument.as_ref())?, tables.first())?,
        ("sample", Latest::Solved(solution)) => solution.sample(argument.parse().unwrap_or(0), 0)?,
        ("predict", Latest::Solved(solution)) => solution.predict(&tables[0])?,
        ("predict", Latest::Fitted(fit)) => fit.surrogate().predict(&tables[0])?,
        _ => return Err(Error::input(format!("cannot `{verb}` now"), "")),
    };
    black_box(columns(&table, given));
    Ok(None)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    let (mut files, mut latest) = (HashMap::<String, Columns>::new(), Latest::Nothing);
    for line in std::io::stdin().lines() {
        let line = line?;
        let [verb, argument, paths @ ..] = &line.split('\t').collect::<Vec<_>>()[..] else { break };
        for &path in paths {
            if !files.contains_key(path) {
                files.insert(path.into(), columns(&Table::read(path.as_ref(), None)?, 0));
            }
        }
        let started = Instant::now();
        let tables = paths.iter().map(|&path| Table::from_columns(path, files[path].clone()));
        let result = call(verb, argument, tables.collect::<Result<_, _>>()?, &latest)?;
        println!("{}", started.elapsed().as_secs_f64());
        latest = result.unwrap_or(latest);
    }
    Ok(())
}
