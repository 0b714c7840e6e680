//! A quantity over a plane, in colours: an image inside the axes of an SVG figure.

use crate::axis::{Axis, can_show};
use crate::svg::{DIGIT, Path, minus, shorten, widest};
use crate::text::visible;
use crate::thin;
use base64::Engine;
use maud::{Markup, html};

const WIDTH: f64 = 480.0;
const TOP: f64 = 20.0;
/// The largest frame, in the figure's units.
const ROOM: [f64; 2] = [330.0, 290.0];
/// A domain that is more slender than this is stretched to it.
const MOST_SLENDER: f64 = 5.0;
const PIXELS_PER_UNIT: f64 = 1.25;
/// Distinct bands of colour read as contours, and compress far better than a smooth ramp.
const BANDS: u8 = 40;
const SHORTEST_BAR: f64 = 130.0;

/// A map of values over a rectangle, in the viridis colours.
#[derive(Clone, Debug)]
#[must_use]
pub struct Map {
    title: String,
    labels: [String; 2],
    ranges: [[f64; 2]; 2],
    values: Vec<f64>,
    scale: Axis,
    marks: Vec<[f64; 2]>,
    mark_label: String,
}

/// The width and height of the frame, to scale as far as that leaves something to see.
fn frame(ranges: [[f64; 2]; 2]) -> [f64; 2] {
    let [width, height] = ranges.map(|[low, high]| high - low);
    let aspect = Some(width / height).filter(|aspect| !aspect.is_nan()).unwrap_or(1.0);
    let aspect = aspect.clamp(1.0 / MOST_SLENDER, MOST_SLENDER);
    let width = ROOM[0].min(ROOM[1] * aspect);
    [width.round(), (width / aspect).round()]
}

fn pixels(ranges: [[f64; 2]; 2]) -> [usize; 2] {
    frame(ranges).map(|length| (PIXELS_PER_UNIT * length) as usize)
}

impl Map {
    /// Where a map of these ranges of x and y needs values: the centres of its pixels, row by row from the top.
    pub fn places(ranges: [[f64; 2]; 2]) -> Vec<[f64; 2]> {
        let ([columns, rows], [[left, right], [bottom, top]]) = (pixels(ranges), ranges);
        let at = |from: f64, to: f64, k: usize, count: usize| from + (to - from) * (k as f64 + 0.5) / count as f64;
        (0..rows * columns)
            .map(|k| [at(left, right, k % columns, columns), at(top, bottom, k / columns, rows)])
            .collect()
    }

    /// A map with a value for each of [`Map::places`]. Where one is NaN or missing, it is left empty.
    pub fn new(title: &str, labels: [&str; 2], ranges: [[f64; 2]; 2], values: Vec<f64>) -> Map {
        Map {
            title: title.into(),
            labels: labels.map(String::from),
            ranges,
            scale: Axis::spanning(values.iter().copied(), false, 0.0),
            values,
            marks: Vec::new(),
            mark_label: String::new(),
        }
    }

    /// Fixes the values at the ends of the colour bar, so that maps can be compared, and whether it is logarithmic.
    pub fn colours(self, limits: [f64; 2], log: bool) -> Map {
        Map { scale: Axis::spanning(limits.into_iter(), log, 0.0), ..self }
    }

    /// Marks some places, and names them in the legend.
    pub fn marks(self, label: &str, places: &[[f64; 2]]) -> Map {
        Map { marks: places.into(), mark_label: label.into(), ..self }
    }

    pub(crate) fn figure(&self) -> Markup {
        let [width, height] = frame(self.ranges);
        let [x, y] = self.ranges.map(|range| Axis::spanning(range.into_iter(), false, 0.0));
        let (x_ticks, y_ticks, bar_ticks) = (x.ticks(), y.ticks(), self.scale.ticks());
        let left = (30.0 + DIGIT * widest(&y_ticks)).max(56.0).min(0.5 * (WIDTH - width)).round();
        let (bottom, bar, bar_height) = (TOP + height, left + width + 14.0, height.max(SHORTEST_BAR));
        let stride = |marks: &[(f64, String)], length: f64, room: f64| {
            marks.windows(2).map(|pair| (room / (length * (pair[1].0 - pair[0].0))).ceil() as usize).fold(1, usize::max)
        };
        let shown = self.marks.iter().filter(|mark| mark.iter().all(|&part| can_show(part, false)));
        let marks = thin::points(
            shown.map(|mark| [left + width * x.share(mark[0]), bottom - height * y.share(mark[1])]).collect(),
        );
        let (mut dots, mut ticks) = (Path::default(), Path::default());
        marks.iter().for_each(|&mark| dots.polyline([mark]));
        let across = |share: f64| left + width * share;
        let up = |share: f64, length: f64| TOP + length * (1.0 - share);
        x_ticks.marks.iter().for_each(|mark| ticks.polyline([bottom, bottom + 4.0].map(|y| [across(mark.0), y])));
        y_ticks.marks.iter().for_each(|mark| ticks.polyline([left - 4.0, left].map(|x| [x, up(mark.0, height)])));
        bar_ticks.marks.iter().for_each(|mark| ticks.polyline([12.0, 16.0].map(|x| [bar + x, up(mark.0, bar_height)])));
        let full_height = (bottom + 44.0).max(TOP + bar_height + 12.0);
        html! {
            figure {
                figcaption { (visible(&self.title)) }
                svg viewBox={ "0 0 " (WIDTH) " " (full_height) } role="img" aria-label=(visible(&self.title)) {
                    image x=(left) y=(TOP) width=(width) height=(height) preserveAspectRatio="none" href=(self.image()) {}
                    image x=(bar) y=(TOP) width="12" height=(bar_height) preserveAspectRatio="none"
                        href=(png([1, BANDS.into()], &(1..=BANDS).rev().collect::<Vec<_>>())) {}
                    path.frame d={ "M" (left) " " (TOP) "V" (bottom) "H" (left + width) (ticks.0) } {}
                    @for (share, label) in x_ticks.marks.iter().step_by(stride(&x_ticks.marks, width, DIGIT * widest(&x_ticks) + 6.0)) {
                        text x=(across(*share).round()) y=(bottom + 17.0) { (minus(label)) }
                    }
                    @for (share, label) in y_ticks.marks.iter().step_by(stride(&y_ticks.marks, height, 16.0)) {
                        text.end x=(left - 7.0) y=(up(*share, height).round() + 4.0) { (minus(label)) }
                    }
                    @for (share, label) in &bar_ticks.marks {
                        text.start x=(bar + 19.0) y=(up(*share, bar_height).round() + 4.0) { (minus(label)) }
                    }
                    text.end x=(left + width) y=(bottom + 37.0) { (minus(&x_ticks.offset)) }
                    text.start x=(left) y=(TOP - 7.0) { (minus(&y_ticks.offset)) }
                    text.start x=(bar) y=(TOP - 9.0) { (minus(&bar_ticks.offset)) }
                    text.label x=(across(0.5)) y=(bottom + 37.0) { (shorten(&self.labels[0], 40)) }
                    text.label transform="rotate(-90)" x=(-up(0.5, height)) y="13" { (shorten(&self.labels[1], 20)) }
                    g.many[marks.len() > 150] { path.rim d=(dots.0) {} path.mark d=(dots.0) {} }
                }
                @if !marks.is_empty() {
                    ul.legend { li {
                        svg width="12" height="12" aria-hidden="true" { path.rim d="M6 6h0" {} path.mark d="M6 6h0" {} }
                        (visible(&self.mark_label))
                    } }
                }
            }
        }
    }

    fn image(&self) -> String {
        let [columns, rows] = pixels(self.ranges);
        let band = |pixel: usize| match self.values.get(pixel).map(|&value| self.scale.share(value)) {
            Some(share) if !share.is_nan() => BANDS.min(1 + (share * f64::from(BANDS)) as u8),
            _ => 0,
        };
        png([columns, rows], &(0..columns * rows).map(band).collect::<Vec<_>>())
    }
}

/// The data address of an image whose pixels are numbers of bands, with 0 for transparent.
fn png([columns, rows]: [usize; 2], bands: &[u8]) -> String {
    let colour = |band: u8| colorous::VIRIDIS.eval_continuous((f64::from(band) - 0.5) / f64::from(BANDS)).into_array();
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, columns as u32, rows as u32);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_palette((0..=BANDS).flat_map(colour).collect::<Vec<_>>());
    encoder.set_trns(vec![0]);
    encoder.set_filter(png::Filter::Up);
    // Writing to memory fails only if the sizes disagree, and then the image is left empty.
    let _ = encoder.write_header().and_then(|mut writer| writer.write_image_data(bands));
    format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(bytes))
}
