//! The report's maps: of unknown fields and their sd, of states, and of what was observed.

use super::{Layer, Spatial};
use formula::{Axis, Symbol};
use mesh::Point;
use rayon::prelude::*;
use report::{Map, Page, significant};

const MOST_MAPS: usize = 24;
/// Where a solid may be cut along each axis, as shares of its range, the preferred first.
const CUTS: [f64; 7] = [0.5, 0.35, 0.65, 0.2, 0.8, 0.06, 0.94];
/// A positive quantity that spans more than this factor is coloured by its logarithm.
const WIDE: f64 = 30.0;
/// A mesh that is this many times wider than the array of sensors is shown near them only.
const FAR: f64 = 10.0;

/// A plane through the mesh, with the cell and reference coordinates under each pixel.
struct Slice {
    axes: [usize; 2],
    ranges: [[f64; 2]; 2],
    /// In a solid: the third axis, and the plane's position along it.
    cut: Option<(usize, f64)>,
    pixels: Vec<Option<(usize, Point)>>,
}

fn space(axis: usize) -> Symbol {
    Symbol::Coordinate(Axis::Space(axis as u8))
}

impl Spatial<'_> {
    pub fn report(&self, page: &mut Page) {
        let problem = self.problem;
        let is_field = |layer: &Layer| problem.scope.sought.iter().any(|own| own.name() == layer.quantity.name);
        let is_shown = |layer: &&Layer| {
            let name = &layer.quantity.name;
            is_field(layer)
                || problem.scope.state(name).is_some()
                || problem.series.iter().any(|own| own.quantity == *name)
        };
        let mut layers: Vec<&Layer> = self.layers.iter().filter(is_shown).collect();
        layers.sort_by_key(|layer| !is_field(layer));
        let slices = match self.mesh.dimension() {
            2 => vec![self.slice([0, 1], None)],
            _ => [([0, 1], 2), ([0, 2], 1), ([1, 2], 0)].map(|(axes, third)| self.best_slice(axes, third)).into(),
        };
        let maps = layers.into_iter().flat_map(|layer| self.maps(layer, is_field(layer), &slices));
        page.heading("Maps");
        page.maps(&maps.take(MOST_MAPS).collect::<Vec<_>>());
        let file = if self.is_series() { "fields.pvd" } else { "fields.vtu" };
        page.paragraph(&format!("{file} in the result folder holds these and every other formula, for ParaView."));
    }

    /// Finds the cells under some places of a plane, each search starting from the last one's cell.
    fn find(&self, axes: [usize; 2], cut: Option<(usize, f64)>, places: &[[f64; 2]]) -> Vec<Option<(usize, Point)>> {
        let run = |places: &[[f64; 2]]| {
            let (mut position, mut last) = ([cut.map_or(0.0, |cut| cut.1); 3], 0);
            let find = |place: &[f64; 2]| {
                (position[axes[0]], position[axes[1]]) = (place[0], place[1]);
                let found = self.mesh.reference(last, position).map(|at| (last, at));
                found.or_else(|| self.mesh.enclosing(position)).inspect(|found| last = found.0)
            };
            places.iter().map(find).collect::<Vec<_>>()
        };
        places.par_chunks(4096).flat_map_iter(run).collect()
    }

    fn ranges(&self, axes: [usize; 2]) -> [[f64; 2]; 2] {
        let (whole, sensors) = (axes.map(|axis| self.mesh.bounds()[axis]), self.sensors(axes));
        let array = [0, 1].map(|k| limits(sensors.iter().map(|place| &place[k])));
        let width = (array[0][1] - array[0][0]).max(array[1][1] - array[1][0]);
        let is_far = width > 0.0 && whole.iter().all(|[low, high]| high - low > FAR * width);
        match is_far && self.problem.equations.mesh.is_some() {
            true => [0, 1].map(|k| [whole[k][0].max(array[k][0] - width), whole[k][1].min(array[k][1] + width)]),
            false => whole,
        }
    }

    fn slice(&self, axes: [usize; 2], cut: Option<(usize, f64)>) -> Slice {
        let ranges = self.ranges(axes);
        Slice { axes, ranges, cut, pixels: self.find(axes, cut, &Map::places(ranges)) }
    }

    /// The plane nearest the middle that shows about as much of the solid as any.
    fn best_slice(&self, axes: [usize; 2], third: usize) -> Slice {
        let [low, high] = self.mesh.bounds()[third];
        let probes: Vec<[f64; 2]> = Map::places(self.ranges(axes)).into_iter().step_by(97).collect();
        let cuts = CUTS.map(|share| Some((third, low + share * (high - low))));
        let areas = cuts.map(|cut| self.find(axes, cut, &probes).iter().flatten().count());
        let largest = areas.into_iter().max().unwrap_or(0);
        self.slice(axes, cuts[areas.iter().position(|&area| 4 * area >= 3 * largest).unwrap_or(0)])
    }

    /// The frames that are shown of what changes. Early ones are closer, since most things settle.
    fn shown_frames(&self) -> Vec<usize> {
        match (self.mesh.dimension(), self.times.len().saturating_sub(1)) {
            (2, 4) => vec![1, 2, 3, 4],
            (2, last) => vec![(last / 10).max(1), last / 4, last / 2, last],
            (_, last) => vec![last / 4, last],
        }
    }

    /// A layer's maps, each followed by that of the sd if it is an unknown field.
    fn maps(&self, layer: &Layer, is_field: bool, slices: &[Slice]) -> Vec<Map> {
        let needed = self.problem.needs(layer.quantity.formula);
        let varies = |slice: &&Slice| slice.axes.iter().all(|&axis| needed.iter().any(|own| own.symbol == space(axis)));
        let frames = if layer.changes { self.shown_frames() } else { vec![0] };
        let views: Vec<(&Slice, usize)> =
            slices.iter().filter(varies).flat_map(|slice| frames.iter().map(move |&frame| (slice, frame))).collect();
        let name = |axis: Axis| self.problem.scope.coordinate(axis).map_or("", |own| &own.name[..]);
        let draw = |prefix: &str, all: &[f64]| {
            let images: Vec<Vec<f64>> =
                views.iter().map(|&(slice, frame)| self.image(layer, self.frame(layer, all, frame), slice)).collect();
            let [low, high] = limits(images.iter().flatten());
            let map = |(&(slice, frame), image): (&(&Slice, usize), Vec<f64>)| {
                let mut title = format!("{prefix}{}{}", layer.quantity.name, layer.setting);
                let cut = slice.cut.map(|(axis, at)| (Axis::Space(axis as u8), at));
                for (axis, at) in cut.into_iter().chain(layer.changes.then(|| (Axis::Time, self.times[frame]))) {
                    title += &format!(", {} = {}", name(axis), significant(if at.abs() < 1e-15 { 0.0 } else { at }, 7));
                }
                Map::new(&title, slice.axes.map(|axis| name(Axis::Space(axis as u8))), slice.ranges, image)
                    .colours([low, high], is_field && low > 0.0 && high > WIDE * low)
                    .marks(if cut.is_some() { "sensors, projected" } else { "sensors" }, &self.sensors(slice.axes))
            };
            views.iter().zip(images).map(map).collect::<Vec<Map>>()
        };
        let mut sds =
            if is_field && !layer.sds.is_empty() { draw("sd of ", &layer.sds) } else { Vec::new() }.into_iter();
        draw("", &layer.values).into_iter().flat_map(|map| [Some(map), sds.next()]).flatten().collect()
    }

    fn image(&self, layer: &Layer, values: &[f64], slice: &Slice) -> Vec<f64> {
        let value = |&(cell, at): &(usize, Point)| {
            if layer.by_cell { values[cell] } else { self.mesh.interpolate(values, cell, at) }
        };
        slice.pixels.iter().map(|pixel| pixel.as_ref().map_or(f64::NAN, value)).collect()
    }

    fn sensors(&self, axes: [usize; 2]) -> Vec<[f64; 2]> {
        let fitted = self.problem.fitted_series();
        let columns = fitted.filter_map(|own| own.points.column(space(axes[0])).zip(own.points.column(space(axes[1]))));
        let mut places: Vec<[f64; 2]> = columns.flat_map(|(x, y)| x.iter().zip(y).map(|(&x, &y)| [x, y])).collect();
        places.sort_by(|a, b| a[0].total_cmp(&b[0]).then(a[1].total_cmp(&b[1])));
        places.dedup();
        places
    }
}

/// The least and the greatest finite value.
fn limits<'a>(values: impl Iterator<Item = &'a f64>) -> [f64; 2] {
    values
        .filter(|value| value.is_finite())
        .fold([f64::NAN; 2], |[low, high], &value| [low.min(value), high.max(value)])
}
