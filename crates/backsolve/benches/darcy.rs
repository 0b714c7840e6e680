//! The misfit of a nodal log-conductivity with its gradient, on linear elements: 100 heads in the unit square.

use backsolve::{Column, Problem, Source, Table};
use std::time::Instant;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), backsolve::Error> {
    for (cells, repeats) in [(64, 200), (128, 50), (512, 5)] {
        let text = format!(
            "states = ['u']\nequations = '''\n-div(exp(m)*grad(u)) = 1\nu = 0 on boundary\n'''\n\
             domain = {{ x = [0, 1], y = [0, 1] }}\noptions = {{ cells = {cells}, order = 1 }}\n\
             unknown.m = {{ of = ['x', 'y'], guess = 0, form = 'nodal', size = {} }}\ndata = [{{ file = 'd', sigma = 1e-3 }}]",
            cells + 1
        );
        let column = |of: fn(u32) -> u32| Column::Numbers((0..100).map(|k| (f64::from(of(k)) + 0.5) / 10.0).collect());
        let columns = [("x", column(|k| k / 10)), ("y", column(|k| k % 10)), ("u", Column::Numbers(vec![0.04; 100]))];
        let table = Table::from_columns("d", columns.map(|(name, column)| (name.into(), column)).into())?;
        let start = Instant::now();
        let problem = Problem::new(Source::text(&text).with_table("d", table))?;
        let misfit = problem.misfit(1e-5)?;
        let setup = start.elapsed().as_secs_f64();
        let x: Vec<f64> = (0..misfit.arguments().len()).map(|k| 0.5 * (k as f64 / f64::from(cells)).sin()).collect();
        let once = |_| {
            let start = Instant::now();
            assert!(misfit.value_and_gradient(&x).is_some());
            start.elapsed().as_secs_f64()
        };
        let mut times: Vec<f64> = (0..repeats).map(once).collect();
        times.sort_by(f64::total_cmp);
        println!(r#"{{"cells": {cells}, "setup_ms": {:.1}, "ms": {:.2}}}"#, 1e3 * setup, 1e3 * times[repeats / 2]);
    }
    Ok(())
}
