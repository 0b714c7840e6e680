//! Times the analysis, the factorisation and the solves: `cargo bench -p backsolve-sparse -- [NAME…]`.
//!
//! Each time is the least of several, in milliseconds of CPU. `RAYON_NUM_THREADS=1` times one thread, and
//! `LIMIT=0` times iteration in place of factors. `benchmarks/sparse/cholmod.py` times CHOLMOD on the squares.

#[path = "../tests/common/mod.rs"]
mod common;

use std::sync::Arc;

use backsolve_sparse::{Analysis, Matrix};
use common::Element::{Full, Lines, Simplices};
use common::{Mesh, Shape, random, shape};
use cpu_time::ProcessTime;

fn least(mut job: impl FnMut()) -> f64 {
    let (start, mut least) = (ProcessTime::now(), f64::INFINITY);
    while start.elapsed().as_secs_f64() < 0.15 {
        let clock = ProcessTime::now();
        job();
        least = least.min(1e3 * clock.elapsed().as_secs_f64());
    }
    least
}

fn main() {
    let cases = [
        ("square-64", shape([64, 64, 0], 1, Lines)),
        ("square-128", shape([128, 128, 0], 1, Lines)),
        ("square-512", shape([512, 512, 0], 1, Lines)),
        ("cube-32", shape([32, 32, 32], 1, Lines)),
        ("quads-6", shape([12, 12, 0], 6, Lines)),
        ("hexes-4", shape([5, 5, 5], 4, Lines)),
        ("triangles-2", Shape { fields: 2, ..shape([40, 40, 0], 2, Simplices) }),
        ("tets-2", shape([12, 12, 12], 2, Simplices)),
        ("hexes-2", shape([10, 10, 10], 2, Full)),
        ("large-square", shape([1000, 1000, 0], 1, Lines)),
        ("large-cube", shape([62, 62, 62], 1, Lines)),
    ];
    let names: Vec<String> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    let limit = std::env::var("LIMIT").map_or(f64::INFINITY, |bytes| bytes.parse().expect("LIMIT is in bytes"));
    println!("case          unknowns  Gflop     MB analysis method   factor  solve 1  solve 4 solve 16");
    for (name, shape) in cases.into_iter().filter(|case| names.is_empty() || names.iter().any(|name| name == case.0)) {
        let mesh = Mesh::new(shape);
        let (n, mut analysis) = (mesh.fixed.len(), None);
        let analysing =
            least(|| analysis = Some(Analysis::with_limit(mesh.pattern.clone(), &mesh.cells(), &mesh.fixed, limit)));
        let analysis = Arc::new(analysis.expect("it ran once"));
        let (work, bytes) = (analysis.factor_work() / 1e9, analysis.bytes() / 1e6);
        for (method, peclet) in [("LLᵀ", 0.0), ("LU", 0.5)] {
            let (mut matrix, sizes) = (Matrix::new(analysis.clone()), vec![1.0; n]);
            matrix.values_mut().copy_from_slice(&mesh.transport(peclet, 0.0));
            assert!(matrix.factor(&sizes));
            let factoring = least(|| assert!(matrix.factor(&sizes)));
            print!("{name:13} {n:8} {work:6.3} {bytes:6.0} {analysing:8.2} {method:6} {factoring:8.3}");
            for width in [1, 4, 16] {
                let (side, mut x) = (random(n * width, 2), vec![1.0; n * width]);
                let mut solve = || {
                    x.copy_from_slice(&side);
                    matrix.solve(&mut x, width);
                };
                solve();
                print!(" {:8.3}", least(solve));
            }
            println!();
        }
    }
}
