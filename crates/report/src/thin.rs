//! Thinning long series, in pixels, so that the file stays small and the picture the same.

use std::collections::HashSet;

/// The most vertices or markers drawn for one series: about 35 kB.
const MOST: usize = 3000;

/// Keeps the ends and the extremes within each column of pixels, so that spikes survive. NaN marks a break.
pub(crate) fn line(mut points: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    points.dedup_by(|a, b| a[0].is_nan() && b[0].is_nan());
    if points.len() <= MOST / 4 {
        return points;
    }
    let mut kept = Vec::new();
    for run in points.chunk_by(|a, b| a[0].floor() == b[0].floor()) {
        let by_height = |a: &usize, b: &usize| run[*a][1].total_cmp(&run[*b][1]);
        let (top, bottom) = ((0..run.len()).min_by(by_height), (0..run.len()).max_by(by_height));
        let last = run.len() - 1;
        kept.extend((0..=last).filter(|&i| i == 0 || i == last || Some(i) == top || Some(i) == bottom).map(|i| run[i]));
    }
    // A line that runs to and fro, or is broken throughout, can only be sampled.
    let stride = kept.len().div_ceil(MOST);
    let sample = |chunk: &[[f64; 2]]| {
        let gap = chunk.iter().find(|point| point[0].is_nan()).copied();
        chunk.iter().find(|point| !point[0].is_nan()).copied().into_iter().chain(gap)
    };
    kept.chunks(stride).flat_map(sample).collect()
}

/// Keeps one marker in each cell of a grid, so that outliers survive.
pub(crate) fn points(mut points: Vec<[f64; 2]>) -> Vec<[f64; 2]> {
    points.retain(|point| !point[0].is_nan());
    let mut cell = 1.5;
    while points.len() > MOST {
        let mut taken = HashSet::new();
        points.retain(|point| taken.insert(point.map(|pixel| (pixel / cell) as i32)));
        cell *= 1.4;
    }
    points
}

/// Widens each group of sections `[x, bottom, top]` to its envelope.
pub(crate) fn band(sections: &[[f64; 3]], total: usize) -> Vec<[f64; 3]> {
    let group = total.div_ceil(MOST / 4).max(1);
    let envelope = |group: &[[f64; 3]]| {
        group.iter().fold(group[0], |[x, bottom, top], next| [x, bottom.max(next[1]), top.min(next[2])])
    };
    sections.chunks(group).map(envelope).chain(sections.last().copied().filter(|_| group > 1)).collect()
}
