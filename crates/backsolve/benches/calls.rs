//! The Rust side of `benchmarks/speed`. Each line of the input is a verb, an argument and the paths of tables, with tabs
//! between them, and is answered with the seconds of that call. The clock runs from columns in memory to columns or
//! estimates in memory. `load` opens the result that later calls use.

use backsolve::fit::{Fit, Options, Surrogate};
use backsolve::suggest::Request;
use backsolve::{Column, Error, Prediction, Problem, Solution, Source, Table};
use std::collections::HashMap;
use std::hint::black_box;
use std::time::Instant;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Columns = Vec<(String, Column)>;

enum Opened {
    Nothing,
    Solved(Box<Solution>),
    Fitted(Box<Surrogate>),
}

fn columns(table: &Table, first: usize) -> Columns {
    table.headings().iter().enumerate().skip(first).map(|(k, heading)| (heading.clone(), table.column(k))).collect()
}

fn call(verb: &str, argument: &str, mut tables: Vec<Table>, opened: &mut Opened) -> Result<(), Error> {
    let (given, path) = (tables.first().map_or(0, |table| table.headings().len()), argument.as_ref());
    let take = |Prediction { table, .. }| _ = black_box(columns(&table, given));
    match (verb, &*opened) {
        ("solve", _) => _ = Problem::new(Source::file(path)?.with_table("data.csv", tables.remove(0)))?.solve()?,
        ("fit" | "classify", _) => {
            Fit::new(&tables, &Options { classify: verb == "classify", ..Options::default() }, &|_| {})?;
        }
        ("check", _) => _ = Problem::new(Source::file(path)?)?.check()?,
        ("simulate", _) => take(backsolve::simulate(Source::file(path)?, tables.first())?),
        ("load", _) => {
            let solved = Solution::load(path).map(|solution| Opened::Solved(solution.into()));
            *opened = solved.or_else(|_| Surrogate::load(path).map(|surrogate| Opened::Fitted(surrogate.into())))?;
        }
        ("sample", Opened::Solved(solution)) => take(solution.sample(argument.parse().unwrap_or(0), 0)?),
        ("predict", Opened::Solved(solution)) => take(solution.predict(&tables[0])?),
        ("predict", Opened::Fitted(surrogate)) => take(surrogate.predict(&tables[0])?),
        ("suggest", Opened::Solved(solution)) => _ = solution.suggest(&Request::default())?,
        ("suggest", Opened::Fitted(surrogate)) => _ = surrogate.suggest(&Request::default())?,
        ("save", Opened::Solved(solution)) => solution.save(path)?,
        ("report", Opened::Solved(solution)) => _ = black_box(solution.report()),
        _ => return Err(Error::input(format!("cannot `{verb}` now"), "")),
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    let (mut files, mut opened) = (HashMap::<String, Columns>::new(), Opened::Nothing);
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
        call(verb, argument, tables.collect::<Result<_, _>>()?, &mut opened)?;
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
